#include <cmath>
#include <map>

#include "support/ops.h"

namespace fusewright::test {
namespace {

class NormTables : public OpsTest {};
ON_EVERY_DEVICE(NormTables);

class Norms : public OpsTest {};
ON_EVERY_BACKEND(Norms);

// Maps an element's row-major position to another index.
using IndexOf = std::function<size_t(size_t)>;

// Normalises each set of elements for which `set_of` agrees.
Reals normalise(Reals x, const IndexOf& set_of, bool centre = true, double eps = 1e-5) {
  struct Sums {
    double count = 0, values = 0, squares = 0;
  };
  std::map<size_t, Sums> sets;
  for (size_t i = 0; i < x.size(); ++i) {
    Sums& sums = sets[set_of(i)];
    sums = {sums.count + 1, sums.values + x[i], sums.squares + x[i] * x[i]};
  }
  for (size_t i = 0; i < x.size(); ++i) {
    const Sums& sums = sets[set_of(i)];
    double mean = centre ? sums.values / sums.count : 0;
    x[i] = (x[i] - mean) / std::sqrt(sums.squares / sums.count - mean * mean + eps);
  }
  return x;
}

Reals affine(Reals x, const Reals& weight, const Reals& bias, const IndexOf& index_of) {
  for (size_t i = 0; i < x.size(); ++i) x[i] = x[i] * weight[index_of(i)] + bias[index_of(i)];
  return x;
}

TEST_P(Norms, LayerAndRmsNormsFollowTheirDefinitions) {
  Tensor x = sample({3, 4, 10}), weight = sample({10}), bias = sample({10});
  Tensors y = run({x, weight, bias}, [](Value v, Value w, Value b) {
    return Values{layer_norm(v, {.weight = w, .bias = b}), rms_norm(v, {.weight = w, .eps = 0.5}),
                  layer_norm(v, {.axes = {-2, -1}})};
  });
  IndexOf row = [](size_t i) { return i / 10; }, column = [](size_t i) { return i % 10; };
  EXPECT_TRUE(Near(y[0], affine(normalise(reals(x), row), reals(weight), reals(bias), column)));
  EXPECT_TRUE(Near(y[1], affine(normalise(reals(x), row, false, 0.5), reals(weight), Reals(10), column)));
  EXPECT_TRUE(Near(y[2], normalise(reals(x), [](size_t i) { return i / 40; })));
}

TEST_P(Norms, ALargeMeanCancelsNothing) {
  Lambda norm = [](Value x) { return Values{layer_norm(x)}; };
  EXPECT_TRUE(Near(run({list({10000, 10001, 10002, 10003})}, norm)[0],
                   {-1.3416354, -0.4472118, 0.4472118, 1.3416354}));
  EXPECT_TRUE(Exactly(run({list(std::vector<Number>(1000, 1023))}, norm)[0], Reals(1000, 0)));
}

TEST_P(Norms, BatchNormReturnsTheStatisticsThatItUsed) {
  Tensors y = run({tensor({1, 10, 3, 30}, {2, 2}, bf16, device())}, [](Value x) {
    auto [normalised, mean, var] = batch_norm(x, {.eps = 0});
    return Values{normalised, mean, var, batch_norm(x, mean - 1, var * 4, {.eps = 0})};
  });
  EXPECT_EQ(y[1].dtype(), f32);
  EXPECT_TRUE(Exactly(y[0], {-1, -1, 1, 1}));
  EXPECT_TRUE(Exactly(y[1], {2, 20}));
  EXPECT_TRUE(Exactly(y[2], {1, 100}));
  EXPECT_TRUE(Near(y[3], {0, -0.45, 1, 0.55}, 0x1p-8));
}

TEST_P(Norms, TheGatedResidualIsReturnedAndNormalised) {
  Tensor residual = sample({2, 3, 8}), x = sample({2, 3, 8}), gate = sample({2, 1, 8});
  Tensors y = run({residual, x, gate}, [](Value r, Value v, Value g) {
    auto [normalised, sum] = scale_residual_norm_scale_shift(r, v, g, 0.5, 1, {.kind = NormKind::rms});
    return Values{normalised, sum};
  });
  Reals sum = reals(residual), values = reals(x), gates = reals(gate);
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += values[i] * gates[i / 24 * 8 + i % 8];
  EXPECT_TRUE(Near(y[1], sum));
  Reals normalised = normalise(sum, [](size_t i) { return i / 8; }, false);
  EXPECT_TRUE(Near(y[0], affine(normalised, {2}, {0.5}, [](size_t) { return 0; })));
}

TEST_P(NormTables, ChannelNormsFollowTheirDefinitionsAndKeepTheLayout) {
  Tensor plain = sample({2, 6, 3, 5}), weight = sample({6}), bias = sample({6});
  const IndexOf sets[] = {[](size_t i) { return i / 30; }, [](size_t i) { return i / 15; },
                          [](size_t i) { return i / 15 % 6; }};
  for (const Tensor& x : {plain, plain.channels_last()}) {
    Tensors y = run({x, weight, bias}, [](Value v, Value w, Value b) {
      ChannelNormOptions options = {.weight = w, .bias = b};
      return Values{group_norm(v, 3, options), instance_norm(v, options),
                    std::get<0>(batch_norm(v, options))};
    });
    for (size_t i = 0; i < y.size(); ++i) {
      EXPECT_TRUE(Near(y[i], affine(normalise(reals(x), sets[i]), reals(weight), reals(bias), sets[2]))) << i;
      EXPECT_EQ(y[i].strides(), x.strides()) << i;
    }
  }
}

TEST_P(NormTables, MatchTheReferenceInEveryFloatTypeWithF32Parameters) {
  for (DType dtype : kFloatTypes) {
    Tensors y =
        run({sample({3, 12, 12}, dtype), sample({12}), Number(1e-3)}, [](Value x, Value w, Value eps) {
          return Values{layer_norm(x, {w, w, eps}), rms_norm(x, {w}), group_norm(x, 4, {w, w, eps})};
        });
    for (const Tensor& output : y) EXPECT_EQ(output.dtype(), dtype);
  }
}

TEST_P(NormTables, ScaleAndShiftTakeEveryForm) {
  constexpr size_t kD = 8, kS = 6;
  Tensor x = sample({2, kS, kD});
  const std::pair<Shape, IndexOf> forms[] = {
      {{kD}, [](size_t i) { return i % kD; }},
      {{1, kD}, [](size_t i) { return i % kD; }},
      {{2, kD}, [](size_t i) { return i / (kS * kD) * kD + i % kD; }},
      {{2, 1, kD}, [](size_t i) { return i / (kS * kD) * kD + i % kD; }},
      {{2, kS, kD}, [](size_t i) { return i; }},
      {{2, 3, 1, kD}, [](size_t i) { return i / (2 * kD) * kD + i % kD; }},
      {{1, 2, 1, kD}, [](size_t i) { return i / (3 * kD) % 2 * kD + i % kD; }},
  };
  Reals normalised = normalise(reals(x), [](size_t i) { return i / kD; });
  Function function =
      define([](Value v, Value shift, Value scale) { return Values{norm_scale_shift(v, shift, scale)}; });
  for (const auto& [shape, index_of] : forms) {
    SCOPED_TRACE(testing::PrintToString(shape));
    Tensor shift = sample(shape), scale = sample(shape);
    Reals factors = reals(scale);
    for (double& factor : factors) factor += 1;
    EXPECT_TRUE(
        Near(check(function, {x, shift, scale})[0], affine(normalised, factors, reals(shift), index_of)));
    EXPECT_EQ(function.plan(x, shift, scale).kernels().size(), 1);
  }
}

}  // namespace
}  // namespace fusewright::test
