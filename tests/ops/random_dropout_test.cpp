#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "compiler/reference/philox.h"
#include "support/gpu.h"
#include "support/ops.h"
#include "support/process.h"

namespace fusewright::test {
namespace {

using Mask = std::vector<bool>;

constexpr int64_t kSeed = 42;
// Sixteen bits misstate the second by 0.7%.
constexpr double kCoarseP = 0.3, kFineP = 0.001;

/// The mask by its definition, which every back end must match to the bit.
Mask defined_mask(int64_t count, double p, bool fine, int64_t seed = kSeed, int64_t salt = 0) {
  double kept = fine ? 1 - p : std::round((1 - p) * 65536) / 65536;
  auto bound = static_cast<int64_t>(std::ldexp(kept - 0.5, 32));
  Mask mask(count);
  for (int64_t i = 0; i < count; ++i) mask[i] = reference::random_bits(i, seed, salt, fine) < bound;
  return mask;
}

Mask mask_of(const Tensor& y) {
  Mask mask;
  for (double value : reals(y)) mask.push_back(value != 0);
  return mask;
}

Values drop(Value x, Value p, Value seed) { return {dropout(x, p, seed)}; }
Lambda drop_constant(double p) {
  return [p](Value x) { return drop(x, p, kSeed); };
}

class Dropout : public OpsTest {
 protected:
  static Tensor ones(const Shape& shape, DType dtype = f32) {
    int64_t count = 1;
    for (int64_t extent : shape) count *= extent;
    return tensor(Reals(count, 1), shape, dtype, device());
  }

  /// With p as a constant and as an argument.
  static void expect_defined_mask(const Tensor& x, double p, bool fine) {
    SCOPED_TRACE(
        fmt::format("p = {}, [{}] by [{}]", p, fmt::join(x.shape(), ","), fmt::join(x.strides(), ",")));
    Tensor y = run({x}, drop_constant(p))[0];
    Mask mask = mask_of(y);
    EXPECT_EQ(mask, defined_mask(std::ssize(mask), p, fine));
    EXPECT_EQ(reals(run({x, Number(p), Number(kSeed)}, drop)[0]), reals(y));
  }
};

TEST_P(Dropout, TheMaskIsTheSameInEveryType) {
  for (DType dtype : kFloatTypes) expect_defined_mask(ones({2053}, dtype), kCoarseP, false);
}

TEST_P(Dropout, TheMaskIsTheSameInEveryLayout) {
  for (const Tensor& x :
       {ones({}), ones({7}), ones({64, 72}).transpose(0, 1), ones({37, 131}).transpose(0, 1),
        ones({40, 140}).slice(1, 3, 134), ones({40, 140}).slice(1, 1, 129, 2), ones({900, 4}).slice(1, 0, 3),
        ones({1, 96}).expand({50, 96}), ones({2, 12, 9, 16}, bf16).channels_last()}) {
    expect_defined_mask(x, kCoarseP, false);
    expect_defined_mask(x, 1 - kFineP, true);
    run({x}, [](Value v) { return Values{v * uniform_like(v, kSeed)}; });
  }
}

TEST_P(Dropout, ViewsOfTheResultSeeTheSameMask) {
  for (bool fine : {false, true}) {
    run({sample({48, 200})}, [&](Value x) {
      Value y = fine ? x * uniform_like(x, kSeed) : dropout(x, kCoarseP, kSeed);
      return Values{flip(y, 1),
                    contiguous(transpose(y, 0, 1)),
                    slice(y, 1, 4, 196) * 2,
                    slice(y, 1, 3, 200) * 2,
                    slice(y, 1, 0, 200, 2) * 2,
                    pad(y, {5, 3, 1, 1}),
                    reshape(y, {96, 100}) + arange(100)};
    });
  }
}

TEST_P(Dropout, ReductionsSeeTheSameMask) {
  for (const Shape& shape : {Shape{9, 1024}, {33, 301}, {300, 5}, {1, 140001}}) {
    run({sample(shape)}, [](Value x) { return Values{layer_norm(x + dropout(x, kCoarseP, kSeed))}; });
    run({sample(shape)}, [](Value x) { return Values{sum(dropout(x, kFineP, kSeed), 0)}; });
  }
  run({sample({9, 520})}, [](Value x) { return Values{dropout(softmax(x, -1), kCoarseP, kSeed)}; });
  run({sample({40, 70})},
      [](Value x) { return Values{x * dropout(sum(x, -1, {.keepdim = true}), 0.5, kSeed)}; });
}

TEST_P(Dropout, DrawsAreFineOnlyWhereSixteenBitsWouldMisstateP) {
  Tensor x = ones({20000});
  for (double p : {0.5, 0.1, 0.01, 0.99, 0x1p-10}) expect_defined_mask(x, p, false);
  for (double p : {0.002 + 0x1p-18, kFineP, 1 - kFineP}) expect_defined_mask(x, p, true);
}

TEST_P(Dropout, KeptElementsAreScaled) {
  EXPECT_THAT(reals(run({ones({64})}, drop_constant(0.75))[0]), testing::Each(testing::AnyOf(0, 4)));
}

TEST_P(Dropout, ZeroIsTheIdentityAndOneGivesZeros) {
  Reals values = {1.5, -0.0, kInf, kNan, -3};
  values.resize(1 << 18, 2);  // Enough for some draw to be the greatest of all.
  Tensor x = tensor(values, {std::ssize(values)}, f32, device());
  for (int p : {0, 1}) {
    Reals expected = p ? Reals(values.size()) : values;
    EXPECT_TRUE(Exactly(define(drop_constant(p))(std::vector{x})[0], expected));
    EXPECT_TRUE(Exactly(define(drop)(x, p, kSeed)[0], expected));
  }
  EXPECT_THAT(define(drop_constant(0)).plan(x).kernels(), testing::IsEmpty());
}

TEST_P(Dropout, SeedsSaltsAndPMayBeTensorsOrComputed) {
  auto single = [](Number number, DType dtype) { return tensor(std::vector{number}, {}, dtype, device()); };
  Tensors y = run({ones({500}), single(0.25, f32), single(kSeed, i64), single(-7, i64), list({40, 2}, i64)},
                  [](const Values& in) {
                    return Values{dropout(in[0], in[1], in[2], {in[3]}), dropout(in[0], 1 - in[1], in[2] + 1),
                                  dropout(in[0], 0.5, sum(in[4]))};
                  });
  EXPECT_EQ(mask_of(y[0]), defined_mask(500, 0.25, false, kSeed, -7));
  EXPECT_EQ(mask_of(y[1]), defined_mask(500, 0.75, false, kSeed + 1));
  EXPECT_EQ(mask_of(y[2]), defined_mask(500, 0.5, false));
  Lambda seeded_by_itself = [](Value x) { return Values{dropout(x, 0.5, argmax(x))}; };
  run({sample({500})}, seeded_by_itself);
}

TEST_P(Dropout, ANewSeedOrPCompilesNothing) {
  Function f = define(drop);
  Tensor x = ones({100});
  f(x, 0.1, 1);
  int64_t before = stats().compilations;
  EXPECT_EQ(mask_of(f(x, 0.6, 2)[0]), defined_mask(100, 0.6, false, 2));
  EXPECT_EQ(stats().compilations, before);
}

TEST_P(Dropout, TheKeepRateIsRightAndMasksAreUncorrelated) {
  constexpr int64_t kRow = 512, kCount = 512 * kRow;
  Function f = define([](const Values& in) { return Values{dropout(in[0], in[1], in[2], {in[3]})}; });
  Tensor x = ones({kCount / kRow, kRow});
  for (double p : {0.5, 0.1, kFineP}) {
    auto draw = [&](int seed, int salt) { return mask_of(f(x, p, seed, salt)[0]); };
    const Mask mask = draw(7, 0);
    const double variance = p * (1 - p), margin = 5 / std::sqrt(kCount);  // Five standard errors.
    EXPECT_NEAR(double(std::ranges::count(mask, false)) / kCount, p, margin * std::sqrt(variance));
    if (p == kFineP) continue;  // Too few pairs are both dropped for a normal bound.
    auto correlation = [&](const Mask& other, int64_t lag) {
      double total = 0;
      for (int64_t i = 0; i < kCount; ++i) total += (!mask[i] - p) * (!other[(i + lag) % kCount] - p);
      return std::abs(total) / kCount / variance;
    };
    for (int64_t lag : {1, 2, 4, 8, 16, int(kRow)}) EXPECT_LT(correlation(mask, lag), margin) << lag;
    for (const Mask& other : {draw(8, 0), draw(7, 1), draw(6, 1), draw(0, 7)}) {
      for (int64_t lag : {0, 8}) EXPECT_LT(correlation(other, lag), margin);
    }
  }
}

TEST_P(Dropout, NoMaskIsInMemoryAndTheLayoutIsKept) {
  Tensor x = sample({64, 128}, f16).transpose(0, 1);
  Plan plan = define(drop).plan(x, 0.1, kSeed);
  ASSERT_EQ(plan.kernels().size(), 1) << plan;
  EXPECT_EQ(plan.kernels()[0].bytes(), 2 * 64 * 128 * 2);
  EXPECT_EQ(plan.scratch_bytes(), 0);
  EXPECT_EQ(define(drop)(x, 0.1, kSeed)[0].strides(), x.strides());
}

TEST_P(Dropout, TheBackwardDrawsTheSameMaskAndKeepsNothing) {
  Backward back = vjp(define(drop));
  for (const Tensor& x : {ones({4096}), ones({37, 131}, bf16).transpose(0, 1)}) {
    for (double p : {0.5, kFineP, 0.0, 1.0}) {
      const ArgumentList inputs = {x, Number(p), Number(kSeed)};
      Tensor y = back.forward()(x, p, kSeed)[0], dy = ones(x.shape(), x.dtype());
      EXPECT_TRUE(Exactly(back(inputs, {Tensor{}}, {dy})[0], reals(y))) << p;
      Plan plan = back.plan(inputs, {Tensor{}}, {dy});
      ASSERT_EQ(plan.kernels().size(), 1) << plan;
      EXPECT_EQ(plan.kernels()[0].bytes(), 2 * std::ssize(reals(y)) * size_of(x.dtype()));
      EXPECT_EQ(plan.scratch_bytes(), 0);
    }
  }
  Backward::Reads reads = back.reads(ones({8}), 0.5, kSeed);
  EXPECT_FALSE(reads.inputs[0]);
  EXPECT_THAT(reads.outputs, testing::ElementsAre(false));
  EXPECT_THAT([&] { back({ones({8}), Number(2.0), Number(1)}, {Tensor{}}, {ones({8})}); },
              FailsWith("got 2"));
}

TEST_P(Dropout, TheGradientOfABiasSumsWhatWasKept) {
  constexpr int64_t kRows = 150, kColumns = 264;
  Tensors gradients = run({ones({kRows, kColumns}), ones({kColumns})}, [](Value x, Value bias) {
    Value y = dropout_bias(x, 0.5, kSeed, {.bias = bias, .activation = Activation::smelu});
    return grad(y, Values{x, bias}, x);
  });
  Mask mask = defined_mask(kRows * kColumns, 0.5, false);
  Reals sums(kColumns);
  for (size_t i = 0; i < mask.size(); ++i) sums[i % kColumns] += 2 * mask[i];
  EXPECT_EQ(mask_of(gradients[0]), mask);
  EXPECT_TRUE(Exactly(gradients[1], sums));
}

TEST_P(Dropout, ANumberOutsideZeroToOneIsRefusedAtEveryCall) {
  Tensor x = sample({8}), y = sample({8});
  Function f = define(drop);
  f(x, 0.5, kSeed);
  for (double p : {-0.1, 1.5, kInf, kNan}) {
    std::string message = fmt::format("dropout: p must be between 0 and 1, got {}", Number(p));
    EXPECT_THAT([&] { run({x}, drop_constant(p)); }, FailsWith(message));
    EXPECT_THAT([&] { f(x, p, kSeed); }, FailsWith(message));
    EXPECT_THAT([&] { f.into(y, x, p, kSeed); }, FailsWith(message));
  }
  EXPECT_THAT([&] { f(x, 2, kSeed); }, FailsWith("got 2"));
  EXPECT_THAT([&] { f(x, x, kSeed); }, FailsWith("dropout: p must be a number or 0-d, got f32[8]"));
  EXPECT_THAT([&] { f(sample({8}, i32), 0.5, kSeed); }, FailsWith("dropout: needs a float type, got i32[8]"));
}

TEST_P(Dropout, AComputedPOutsideZeroToOneGivesNanEverywhere) {
  Function f = define([](Value x, Value kept) { return drop(x, 1 - kept, kSeed); });
  for (double kept : {-0.5, 1.5, kNan}) EXPECT_TRUE(Exactly(f(ones({20}), kept)[0], Reals(20, kNan)));
}

TEST_P(Dropout, DropoutBiasIsItsParts) {
  struct Form {
    Activation activation;
    Value (*apply)(Value);
    size_t eager_kernels;
  };
  const Form forms[] = {{Activation::none, [](Value x) { return x; }, 2},
                        {Activation::relu, relu, 3},
                        {Activation::leaky_relu, [](Value x) { return leaky_relu(x); }, 3},
                        {Activation::gelu, [](Value x) { return gelu(x); }, 3},
                        {Activation::squared_relu, squared_relu, 4},
                        {Activation::smelu, [](Value x) { return smelu(x); }, 3}};
  std::vector<Argument> arguments = {sample({3, 5, 72}, f16), sample({72}, f16)};
  for (const Form& form : forms) {
    Function whole = define([&](Value x, Value bias) {
      return Values{dropout_bias(x, 0.1, kSeed, {.bias = bias, .activation = form.activation, .salt = 3})};
    });
    Lambda parts = [&](Value x, Value bias) {
      return Values{dropout(form.apply(x + bias), 0.1, kSeed, {3})};
    };
    EXPECT_EQ(reals(check(whole, arguments)[0]), reals(run(arguments, parts)[0]));
    EXPECT_EQ(whole.plan(arguments).kernels().size(), is_eager() ? form.eager_kernels : 1);
  }
  Lambda bare = [](Value x) { return Values{dropout_bias(x, kCoarseP, kSeed)}; };
  EXPECT_EQ(mask_of(run({ones({99})}, bare)[0]), defined_mask(99, kCoarseP, false));
}

TEST_P(Dropout, SmeluJoinsReluSmoothlyAndNeedsAPositiveBeta) {
  Function f = define([](Value x, Value beta) { return Values{smelu(x, {beta})}; });
  EXPECT_TRUE(Exactly(f(list({-kInf, -1, 0, 1, kInf, kNan}), 1)[0], {0, 0, 0.25, 1, kInf, kNan}));
  Lambda slope = [](Value x) { return Values{grad(sum(smelu(x)), x)}; };
  EXPECT_TRUE(Near(run({list({-3, -2, 0, 1, 2, 3})}, slope)[0], {0, 0, 0.5, 0.75, 1, 1}));
  EXPECT_THAT([&] { f(list({1}), 0); }, FailsWith("smelu: beta must be positive and finite, got 0"));
}

ON_EVERY_BACKEND(Dropout);

class CpuDropout : public Dropout {};

TEST_P(CpuDropout, TheMaskIsTheSameWithAnyThreadCountAndVectorWidth) {
  const int thread_count = threads();
  Tensor rows = ones({131, 1000}).slice(1, 0, 997);
  for (int count : {1, 2, 4}) {
    set_threads(count);
    const ScopedVariable width("FUSEWRIGHT_VECTOR_BYTES", std::to_string(16 * count));
    for (const Tensor& x : {rows, rows.transpose(0, 1)}) {
      expect_defined_mask(x, kCoarseP, false);
      expect_defined_mask(x, kFineP, true);
    }
  }
  set_threads(thread_count);
}

INSTANTIATE_TEST_SUITE_P(, CpuDropout, testing::Values(Backend{cpu, false}), backend_name);

class CapturedDropout : public Dropout {};

TEST_P(CapturedDropout, EachReplayDrawsFromTheSeedTensorAsItIsThen) {
  Function f = define([](Value x, Value seed) { return Values{dropout(x, kCoarseP, seed)}; });
  Function advance = define([](Value seed) { return Values{seed + 1}; });
  Tensor x = ones({1000}), y = ones({1000}), seed = zeros({}, i64, device());
  auto step = [&] {
    f.into(y, x, seed);
    advance.into(seed, seed);
  };
  step();
  synchronize();
  CapturedGraph graph(step);
  for (int64_t replay = 1; replay <= 3; ++replay) {
    graph.replay();
    EXPECT_EQ(mask_of(y), defined_mask(1000, kCoarseP, false, replay));
  }
}

INSTANTIATE_TEST_SUITE_P(, CapturedDropout, testing::Values(Backend{cuda(), false}, Backend{cuda(), true}),
                         backend_name);

}  // namespace
}  // namespace fusewright::test
