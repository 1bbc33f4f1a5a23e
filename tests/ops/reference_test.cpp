// The reference interpreter on its own: what it computes, what it allows, and what it catches.

#include "compiler/reference/reference.h"

#include <cmath>
#include <numeric>

#include "compiler/reference/pointwise.h"
#include "ops/trace.h"
#include "support/ops.h"

namespace fusewright::test {
namespace {

using testing::HasSubstr;
using testing::Optional;

// A function of one tensor with one output.
class Traced {
 public:
  Traced(const Tensor& x, const Lambda& lambda)
      : x_(x),
        arguments_{{x.data(), x.strides()}},
        graph_(ops::trace({lambda.body, 1, "", false}, {{x.dtype(), x.shape()}})) {}

  Reals values() const {
    Reals result;
    for (Number number : reference::evaluate(graph_, arguments_, 0)) result.push_back(number.as<double>());
    return result;
  }

  std::optional<std::string> mismatch(const Reals& values,
                                      const reference::CheckOptions& options = {}) const {
    const ir::Node& node = graph_[graph_.outputs[0]];
    Tensor y = tensor(values, node.shape, node.dtype);
    return reference::find_mismatch(graph_, arguments_,
                                    std::vector<reference::Output>{{y.data(), y.strides()}}, options);
  }

  bool allows(const Reals& values, bool eager = false) const { return !mismatch(values, {.eager = eager}); }

 private:
  Tensor x_;
  std::vector<reference::Argument> arguments_;
  ir::Graph graph_;
};

float ulps_from(double x, int count) {
  auto result = static_cast<float>(x);
  for (int i = 0; i < std::abs(count); ++i) result = std::nextafter(result, count * INFINITY);
  return result;
}

TEST(Reference, FollowsViewsOfAStridedInput) {
  Tensor x = tensor({0, 1, 2, 3, 4, 5}, {3, 2}).transpose(0, 1);
  Traced f(x,
           [](Value v) { return Values{cat({flip(v, 1), pad(sum(v, 1, {.keepdim = true}), {1, 0})}, 1)}; });
  EXPECT_EQ(f.values(), (Reals{4, 2, 0, 0, 6, 5, 3, 1, 0, 9}));
}

TEST(Reference, ArithmeticMustRoundCorrectly) {
  Traced f(tensor({1}, {1}), [](Value x) { return Values{x / 3}; });
  EXPECT_TRUE(f.allows({1.0 / 3}));
  EXPECT_THAT(f.mismatch({ulps_from(1.0 / 3, 1)}), Optional(HasSubstr("output 0, f32[1], is 0.33333337")));
  EXPECT_FALSE(f.allows({kNan}));
}

TEST(Reference, FunctionsMayLoseFourUlpAndNoMore) {
  Traced f(tensor({1}, {1}), [](Value x) { return Values{exp(x)}; });
  for (int ulps : {-4, 0, 4}) EXPECT_TRUE(f.allows({ulps_from(std::exp(1.0), ulps)}));
  for (int ulps : {-5, 5}) EXPECT_FALSE(f.allows({ulps_from(std::exp(1.0), ulps)}));
}

TEST(Reference, AProductMayOrMayNotBecomeAnFma) {
  Traced f(tensor({1 + 0x1p-12}, {1}), [](Value x) { return Values{x * x - 1}; });
  EXPECT_TRUE(f.allows({0x1p-11}));
  EXPECT_TRUE(f.allows({0x1p-11 + 0x1p-24}));
  EXPECT_FALSE(f.allows({0x1p-11 + 0x1p-23}));
}

TEST(Reference, AValueBesideAJumpAllowsBothSides) {
  Traced f(tensor({3, 3.5}, {2}), [](Value x) { return Values{cast(exp(log(x)), i32) * 2}; });
  EXPECT_TRUE(f.allows({4, 6}));
  EXPECT_TRUE(f.allows({6, 6}));
  EXPECT_FALSE(f.allows({6, 4}));
}

TEST(Reference, ArgmaxAllowsNearTiesButNotLaterExactOnes) {
  Tensor x = tensor({1, 5, 5, 0}, {4});
  Traced exact(x, [](Value v) { return Values{argmax(v)}; });
  EXPECT_TRUE(exact.allows({1}));
  EXPECT_FALSE(exact.allows({2}));
  Traced near(x, [](Value v) { return Values{argmin(-exp(v))}; });
  EXPECT_TRUE(near.allows({1}) && near.allows({2}));
  EXPECT_FALSE(near.allows({0}) || near.allows({3}));
}

TEST(Reference, AnF32IntermediateOverflows) {
  Traced f(tensor({100}, {1}), [](Value x) { return Values{log1p(exp(x))}; });
  EXPECT_EQ(f.values(), Reals{kInf});
  EXPECT_TRUE(f.allows({kInf}));
  EXPECT_FALSE(f.allows({100}));
}

TEST(Reference, RsqrtOfBoundsFromMinusZeroAllowsItsOwnValue) {
  const reference::Run x = {{.real = {0x1p-148, -0.0, 0x1p-146}}};
  const reference::Real y = reference::apply_to_runs(ir::Fn::rsqrt, f32, std::array{&x})[0].real;
  EXPECT_EQ(y.value, 0x1p74);
  EXPECT_TRUE(y.allows(y.value));
}

TEST(Reference, OnlyEagerMayRoundBetweenOperations) {
  Traced f(tensor({256}, {1}, bf16), [](Value x) { return Values{x + 1 - x}; });
  EXPECT_TRUE(f.allows({1}));
  EXPECT_FALSE(f.allows({0}));
  EXPECT_TRUE(f.allows({0}, /*eager=*/true));
  EXPECT_FALSE(f.allows({2}, /*eager=*/true));
}

TEST(Reference, CatchesOneElementDroppedFromASum) {
  manual_seed(0);
  Tensor x = rand({20000});
  Reals elements = reals(x);
  double total = std::accumulate(elements.begin(), elements.end(), 0.0);
  Traced f(x, [](Value v) { return Values{sum(v)}; });
  EXPECT_TRUE(f.allows({total}));
  EXPECT_FALSE(f.allows({total - 0.1}));
}

TEST(Reference, FiniteTermsMayOverflowAgainstAnInfiniteOne) {
  auto total = [](Value v) { return Values{sum(v)}; };
  EXPECT_TRUE(Traced(tensor({-3e38, -3e38, kInf}, {3}), total).allows({kNan}));
  EXPECT_FALSE(Traced(tensor({3e38, 3e38, kInf}, {3}), total).allows({kNan}));
  EXPECT_FALSE(Traced(tensor({-3e38, 3e38, 1}, {3}), total).allows({kInf}));
}

TEST(Reference, ARemainderWhoseQuotientOverflowsMayLieAnywhereBelowTheDivisor) {
  Traced f(tensor({-2}, {1}, f64), [](Value x) { return Values{1.7e308 % exp(x)}; });
  EXPECT_TRUE(f.allows({0}) && f.allows({0.135}));
  EXPECT_FALSE(f.allows({0.136}));
}

TEST(Reference, AnF64ProductThatOverflowsMayBeFiniteInAnFma) {
  Traced f(tensor({0x1p1023}, {1}, f64), [](Value x) { return Values{x * 2.5 - x}; });
  EXPECT_TRUE(f.allows({0x1.8p1023}) && f.allows({kInf}));
  EXPECT_FALSE(f.allows({0}));
}

TEST(Reference, ATinyTermBreaksTheTieOfAnFma) {
  // The product lies halfway between two f32s, and alone rounds down.
  Traced f(tensor({1 + 0x1p-12}, {1}), [](Value x) { return Values{x * x + 0x1p-80}; });
  EXPECT_TRUE(f.allows({1 + 0x1p-11}) && f.allows({1 + 0x1p-11 + 0x1p-23}));
  EXPECT_FALSE(f.allows({1 + 0x1p-11 - 0x1p-23}));
}

TEST(Reference, SmallFactorsMayUnderflowAgainstAnInfiniteOne) {
  auto product = [](Value v) { return Values{prod(v)}; };
  EXPECT_TRUE(Traced(tensor({kInf, 1e-30, 1e-30}, {3}), product).allows({kNan}));
  EXPECT_FALSE(Traced(tensor({kInf, 1e-30, 1}, {3}), product).allows({kNan}));
}

TEST(Reference, ABaseThatMayBeOneMayHideANanExponent) {
  auto power = [](Value x) { return Values{pow(erf(x), kNan)}; };
  EXPECT_TRUE(Traced(tensor({9}, {1}), power).allows({1}));
  EXPECT_FALSE(Traced(tensor({1}, {1}), power).allows({1}));
}

TEST(Reference, AZeroHasEitherSignOnlyWhereNothingDecidesIt) {
  Traced tie(tensor({0.0, -0.0}, {2}), [](Value x) { return Values{1 / amax(x)}; });
  EXPECT_TRUE(tie.allows({kInf}) && tie.allows({-kInf}));
  Traced near(tensor({1}, {1}), [](Value x) { return Values{1 / trunc(exp(x) - exp(x * x))}; });
  EXPECT_TRUE(near.allows({kInf}) && near.allows({-kInf}));
  Traced scan(tensor({-0.0, -0.0}, {2}), [](Value x) { return Values{1 / linear_scan(-1, x, 0).last}; });
  EXPECT_TRUE(scan.allows({kInf}) && scan.allows({-kInf}));
  Traced scaled(tensor({0.0, -0.0}, {2}), [](Value x) { return Values{1 / -(amax(x) * 0.25)}; });
  EXPECT_TRUE(scaled.allows({kInf}) && scaled.allows({-kInf}));
  Traced total(tensor({-0.0, -0.0}, {2}), [](Value x) { return Values{1 / sum(x)}; });
  EXPECT_TRUE(total.allows({kInf}) && total.allows({-kInf}));
  EXPECT_FALSE(Traced(tensor({0.0, -0.0}, {2}), [](Value x) { return Values{1 / sum(x)}; }).allows({-kInf}));
  EXPECT_FALSE(Traced(tensor({-0.0, -0.0}, {2}), [](Value x) { return Values{1 / amax(x)}; }).allows({kInf}));
}

TEST(Reference, BoundsOfNegativeIntegersSwapInATypeWithoutASign) {
  Traced f(tensor({0}, {1}), [](Value x) { return Values{cast(cast(cast(exp(x) * -3, i8), f8_e8m0), i16)}; });
  EXPECT_TRUE(f.allows({2}) && f.allows({4}));
  EXPECT_FALSE(f.allows({8}));
}

TEST(Reference, CatchesASmallErrorInEveryElementOfANormOrASoftmax) {
  manual_seed(0);
  for (DType dtype : {f32, bf16}) {
    Tensor x = randn({2, 40}, dtype);
    for (const Traced& f : {Traced(x, [](Value v) { return Values{layer_norm(v)}; }),
                            Traced(x, [](Value v) { return Values{softmax(v, -1)}; })}) {
      Reals right = f.values();
      EXPECT_TRUE(f.allows(right));
      for (size_t i = 0; i < right.size(); ++i) {
        Reals wrong = right;
        wrong[i] += wrong[i] * (dtype == f32 ? 2e-5 : 0x1p-6) + std::copysign(1e-5, wrong[i]);
        EXPECT_FALSE(f.allows(wrong)) << dtype << " element " << i;
      }
    }
  }
}

TEST(Reference, SamplesIncludeBothEnds) {
  Traced f(zeros({50000}), [](Value x) { return Values{x + 1}; });
  for (size_t at : {0, 49999}) {
    Reals values(50000, 1);
    values[at] = 2;
    EXPECT_THAT(f.mismatch(values), Optional(HasSubstr(fmt::format("is 2 at [{}]", at))));
  }
}

TEST(Reference, EvaluatesLongChainsWithoutRecursion) {
  Traced f(tensor({0, 1}, {2}), [](Value x) {
    for (int i = 0; i < 10000; ++i) x = amax(expand(x + 1, {2}));
    return Values{x};
  });
  EXPECT_EQ(f.values(), Reals{10001});
}

TEST(Reference, SharesWorkBetweenPathsThroughViews) {
  Traced f(tensor({0, 1, 1, 0}, {2, 2}, f64), [](Value x) {
    for (int i = 0; i < 100; ++i) x += transpose(x, 0, 1);
    return Values{x};
  });
  EXPECT_EQ(f.values(), (Reals{0, 0x1p100, 0x1p100, 0}));
}

}  // namespace
}  // namespace fusewright::test
