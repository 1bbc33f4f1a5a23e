#include <cmath>

#include "support/ops.h"

namespace fusewright::test {
namespace {

// Longer than any back end keeps resident.
constexpr int64_t kLongRow = 150000;

class ReductionTables : public OpsTest {};
ON_EVERY_DEVICE(ReductionTables);

class Reductions : public OpsTest {};
ON_EVERY_BACKEND(Reductions);

Values every_reduction(Value x, const Axes& axes) {
  Values y = {sum(x, axes),    prod(x, axes),   amax(x, axes), amin(x, axes),
              argmax(x, axes), argmin(x, axes), any(x, axes),  all(x, axes)};
  if (is_floating(x.dtype()))
    y.insert(y.end(), {mean(x, axes), var(x, axes), norm(x, axes), logsumexp(x, axes)});
  return y;
}

TEST_P(ReductionTables, MatchTheReferenceInEveryType) {
  for (DType dtype : kAllTypes) {
    SCOPED_TRACE(dtype);
    run({sample({5, 37}, dtype)}, [](Value x) { return every_reduction(x, -1); });
  }
}

TEST_P(ReductionTables, MatchTheReferenceOverAnySetOfAxes) {
  Tensor x = sample({3, 6, 20});
  for (const Axes& axes : {Axes{}, Axes{0}, Axes{1}, Axes{0, 1}, Axes{2, 0}, Axes{1, 2}}) {
    SCOPED_TRACE(testing::PrintToString(axes.list()));
    for (const Tensor& input : {x, x.permute({2, 0, 1})}) {
      run({input}, [&](Value v) { return every_reduction(v, axes); });
    }
  }
}

TEST_P(ReductionTables, SoftmaxMatchesTheReferenceInEveryFloatType) {
  for (DType dtype : kFloatTypes) {
    for (int axis : {0, 1}) {
      run({sample({21, 70}, dtype)}, [&](Value x) { return Values{softmax(x, axis), log_softmax(x, axis)}; });
    }
  }
}

TEST_P(ReductionTables, GiveTheValuesOfTheirDefinitions) {
  Tensors y = run({list({2, -1, 4, 4, -1})}, [](Value x) {
    Values all = every_reduction(x, 0);
    all.insert(all.end(), {var(x, 0, {.correction = 0}), var(x, 0, {.correction = 7})});
    return all;
  });
  double total = std::exp(2) + 2 * std::exp(-1) + 2 * std::exp(4);
  const Reals expected = {8, 32, 4, -1, 2, 1, 1, 1, 1.6, 6.3, std::sqrt(38), std::log(total), 5.04, kInf};
  for (size_t i = 0; i < y.size(); ++i) EXPECT_TRUE(Near(y[i], {expected[i]})) << "output " << i;
}

TEST_P(ReductionTables, OfOneElementAreThatElement) {
  Tensors y = run({tensor({-3}, {1, 1}, f32, device())}, [](Value x) { return every_reduction(x, 1); });
  const Reals expected = {-3, -3, -3, -3, 0, 0, 1, 1, -3, kNan, 3, -3};
  for (size_t i = 0; i < y.size(); ++i) EXPECT_TRUE(Near(y[i], {expected[i]})) << "output " << i;
}

TEST_P(Reductions, OfNoElementsAreTheirIdentities) {
  Tensors y = run({sample({5, 0}, bf16)}, [](Value x) {
    return Values{sum(x, 1),  prod(x, 1),      any(x, 1), all(x, 1),
                  mean(x, 1), logsumexp(x, 1), sum(x, 0), softmax(x, 1)};
  });
  const Reals expected = {0, 1, 0, 1, kNan, -kInf};
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(Exactly(y[i], Reals(5, expected[i]))) << "output " << i;
  EXPECT_EQ(y[6].shape(), Shape{0});
  EXPECT_EQ(y[7].shape(), (Shape{5, 0}));
}

TEST_P(Reductions, ALongSumKeepsCounting) {
  Tensor ones = list({1}).expand({1 << 25});
  Tensor total = define([](Value x) { return Values{sum(x)}; })(ones);
  EXPECT_TRUE(Exactly(total, {33554432}));
}

TEST_P(ReductionTables, ALongSumOfInexactTermsStaysAccurate) {
  Tensors y = run({list(std::vector<Number>(kLongRow, 0.1))}, [](Value x) { return Values{sum(x)}; });
  EXPECT_TRUE(Near(y[0], {0.1 * kLongRow}));
}

TEST_P(ReductionTables, LogsumexpIsRightForInfiniteRows) {
  for (int64_t length : {int64_t{3}, kLongRow}) {
    Reals rows(4 * length, -kInf);
    rows[length + 1] = kInf;
    rows[3 * length - 1] = 1000;
    rows[3 * length + 1] = kNan;
    Tensors y =
        run({tensor(rows, {4, length}, f32, device())}, [](Value x) { return Values{logsumexp(x, 1)}; });
    EXPECT_TRUE(Exactly(y[0], {-kInf, kInf, 1000, kNan})) << length;
  }
}

TEST_P(Reductions, ExtremesPropagateNan) {
  for (Number last : {3.0, kNan}) {
    Tensors y = run({list({1, kNan, -2, last}, f16)},
                    [](Value x) { return Values{amax(x), amin(x), argmax(x), argmin(x)}; });
    EXPECT_TRUE(Exactly(y[0], {kNan}) && Exactly(y[1], {kNan}));
    EXPECT_TRUE(Exactly(y[2], {1}) && Exactly(y[3], {1}));
  }
}

TEST_P(Reductions, HalvesAreAccumulatedInF32) {
  Tensors y = run({list(std::vector<Number>(1000, 1), bf16)}, [](Value x) { return Values{sum(x)}; });
  EXPECT_TRUE(Exactly(y[0], {1000}));
}

TEST_P(Reductions, SoftmaxGivesTheValuesOfItsDefinition) {
  Tensors y = run({list({0, std::log(3), std::log(4)})},
                  [](Value x) { return Values{softmax(x, 0), log_softmax(x, 0)}; });
  EXPECT_TRUE(Near(y[0], {0.125, 0.375, 0.5}));
  EXPECT_TRUE(Near(y[1], {std::log(0.125), std::log(0.375), std::log(0.5)}));
}

TEST_P(Reductions, NoFmaReachesAcrossTheMaximumOfASoftmax) {
  for (int64_t length : {int64_t{3}, kLongRow}) {
    std::vector<Number> row = {0.1, 0.7, 0.3};
    row.resize(length, 0);
    Reals expected(length, 0);
    expected[1] = 1;
    Tensors y = run({list(row)}, [](Value x) { return Values{softmax(x * 1.7e14, 0)}; });
    EXPECT_TRUE(Exactly(y[0], expected)) << length;
  }
}

TEST_P(Reductions, SoftmaxOfALongRowThatStartsMaskedHasNoNan) {
  std::vector<Number> row(kLongRow / 2, -kInf);
  row.resize(kLongRow, 3);
  Reals expected(kLongRow / 2, 0);
  expected.resize(kLongRow, 2.0 / kLongRow);
  Tensors y = run({list(row)}, [](Value x) { return Values{softmax(x, 0)}; });
  EXPECT_TRUE(Near(y[0], expected, 1e-5, 0));
}

}  // namespace
}  // namespace fusewright::test
