// Which graphs become which kernels, and why the others are cut.

#include <numeric>

#include "support/ops.h"

namespace fusewright::test {
namespace {

using testing::HasSubstr;

Value typed_layer_norm(Value x, Value weight) {
  Value centred = x - mean(x, -1, {.keepdim = true});
  return centred * rsqrt(mean(centred * centred, -1, {.keepdim = true}) + 1e-5) * weight;
}

class Fusion : public OpsTest {
 protected:
  /// Checks the results, and returns the plan that gave them.
  static Plan checked_plan(const std::vector<Argument>& arguments, const Lambda& lambda) {
    Function function = define(lambda);
    check(function, arguments);
    return function.plan(arguments);
  }

  static size_t kernels(const std::vector<Argument>& arguments, const Lambda& lambda) {
    return checked_plan(arguments, lambda).kernels().size();
  }
};
ON_EVERY_DEVICE(Fusion);

TEST_P(Fusion, ACopyOfAnOutputIsNotMadeBeforeThatOutput) {
  const Shape half = {8, 16};
  run({sample({8, 32}), sample(half), sample(half), sample(half), sample(half)}, [](const Values& v) {
    Value first = v[0] * 2, both = cat({v[1] * v[2], v[3] * v[4]}, 1);
    return Values{first, both, reshape(both, {-1})};
  });
}

TEST_P(Fusion, ASideSumThatIsAlsoUsedElsewhereIsAddedOnce) {
  Plan plan = checked_plan({sample({128, 256})},
                           [](Value x) { return Values{softmax(x, 1), cast(sum(x, 0), f16), -sum(x, 0)}; });
  EXPECT_THAT(to_string(plan), HasSubstr("several kernels read the reduction"));
}

TEST_P(Fusion, StagedSquaresAboutAGivenCentreKeepTheirDigits) {
  Tensor near = define([](Value x) { return Values{x * 0.01 + 1000.11}; })(sample({4096, 3, 4}));
  run({near, tensor({1000.1, 1000.1, 1000.1}, {1, 3, 1}, f32, device())},
      [](Value x, Value centre) { return Values{sum(square(x - centre), {0, 2})}; });
}

TEST_P(Fusion, ASideSumSkipsNoCastThatChangesIt) {
  for (DType narrow : {i32, f32}) {
    Tensors out = run({tensor({0.1, 0.2, 1.0, 2.0}, {2, 2}, f64, device())},
                      [=](Value x) { return Values{sum(x, 1), cast(cast(sum(x, 0), narrow), f64)}; });
    EXPECT_TRUE(Exactly(out[1], narrow == i32 ? Reals{1, 2} : Reals{1.1F, 2.2F}));
  }
}

class KernelCounts : public Fusion {};
ON_EVERY_BACKEND(KernelCounts);

class Launching : public OpsTest {};
ON_EVERY_BACKEND(Launching);

TEST_P(KernelCounts, AChainIsOneKernelFusedAndOneForEachOperationEager) {
  Tensor x = sample({5, 33});
  EXPECT_EQ(kernels({x}, [](Value x) { return Values{x * tanh(log1p(exp(x)))}; }), is_eager() ? 4 : 1);
  EXPECT_EQ(kernels({x}, [](Value x) { return Values{mish(x)}; }), 1);
  EXPECT_EQ(kernels({x}, [](Value x) { return Values{layer_norm(x)}; }), 1);
}

TEST_P(KernelCounts, ViewsBetweenOperationsAddNoKernel) {
  auto viewed = [](Value x) {
    return Values{exp(slice(transpose(reshape(exp(x), {6, 10}), 0, 1), 0, 1, 9, 2))};
  };
  EXPECT_EQ(kernels({sample({3, 20})}, viewed), is_eager() ? 2 : 1);
}

TEST_P(KernelCounts, PadCatAndContiguousJoinTheirConsumer) {
  auto joined = [](Value x, Value y) {
    return Values{exp(cat({pad(x, {1, 2}), contiguous(transpose(y, 0, 1))}, 0))};
  };
  EXPECT_EQ(kernels({sample({4, 6}), sample({9, 3})}, joined), is_eager() ? 4 : 1);
}

TEST_P(KernelCounts, ANormTypedOutIsOneKernel) {
  auto norm = [](Value x, Value weight) { return Values{typed_layer_norm(x, weight)}; };
  EXPECT_EQ(kernels({sample({7, 96}), sample({96})}, norm), is_eager() ? 8 : 1);
}

TEST_P(KernelCounts, AViewOfAnInputLaunchesNothingAndSharesItsMemory) {
  Tensor x = sample({4, 6});
  Function function = define([](Value x) {
    return Values{x,
                  transpose(x, 0, 1),
                  slice(x, 1, 2, 6, 2),
                  reshape(x, {2, 12}),
                  expand(x, {3, 4, 6}),
                  contiguous(x)};
  });
  int64_t launches = stats().launches;
  Tensors views = function(x);
  EXPECT_EQ(stats().launches, launches);
  for (size_t i = 0; i < views.size(); ++i) {
    EXPECT_EQ(views[i].data(), static_cast<float*>(x.data()) + (i == 2 ? 2 : 0)) << i;
  }
  check(function, {x});
  EXPECT_THAT(to_string(function.plan(x)), HasSubstr("output 1 is a view of argument 0"));
}

TEST_P(KernelCounts, WhatPyTorchWouldCopyIsCopied) {
  Tensor x = sample({4, 6}).transpose(0, 1);
  auto copies = [](Value x) { return Values{reshape(x, {24}), contiguous(x), flip(x, 0)}; };
  for (const Tensor& copy : run({x}, copies)) EXPECT_NE(copy.data(), x.data());
}

TEST_P(KernelCounts, AResultTakesTheLayoutOfItsOperands) {
  auto add = [](Value a, Value b) { return Values{a + b}; };
  EXPECT_EQ(run({sample({7, 5}).transpose(0, 1), sample({5, 7})}, add)[0].strides(), (Strides{1, 5}));
  auto shifted = [](Value x) { return Values{relu(x) + 1}; };
  EXPECT_EQ(run({sample({2, 3, 4, 5}).channels_last()}, shifted)[0].strides(), (Strides{60, 1, 15, 3}));
}

TEST_P(Fusion, PerHeadNormThenRotaryIsOneKernel) {
  auto block = [](Value x, Value cosines, Value sines) {
    Value y = rms_norm(reshape(x, {5, 3, 32}));
    auto [low, high] = chunk<2>(y, -1);
    return Values{y * cosines + cat({-high, low}, -1) * sines};
  };
  EXPECT_EQ(kernels({sample({5, 96}), sample({5, 1, 32}), sample({5, 1, 32})}, block), 1);
}

TEST_P(Fusion, SiblingsReadTheirInputOnce) {
  auto siblings = [](Value x) { return Values{exp(x), sum(x, -1), amax(x, -1)}; };
  Plan plan = checked_plan({sample({8, 40})}, siblings);
  ASSERT_EQ(plan.kernels().size(), 1);
  EXPECT_EQ(plan.kernels()[0].bytes(), 4 * (2 * 8 * 40 + 2 * 8));
}

TEST_P(Fusion, EachCutHasItsReason) {
  auto plan = [x = sample({36, 50})](const Lambda& lambda) { return to_string(checked_plan({x}, lambda)); };
  EXPECT_THAT(plan([](Value x) { return Values{x - sum(x, 0) - sum(x, 1, {.keepdim = true})}; }),
              HasSubstr("it is reduced over other axes than the rest of the kernel"));
  EXPECT_THAT(plan([](Value x) { return Values{slice(x, 1, 0, 3) - sum(x, 1, {.keepdim = true})}; }),
              HasSubstr("the reduction is read outside its own row"));
  EXPECT_THAT(plan([](Value x) { return Values{reshape(transpose(exp(x), 0, 1), {40, 45}) + 1}; }),
              HasSubstr("the reshape's axes have no common refinement"));

  EXPECT_THAT(plan([](Value x) {
                for (int i = 0; i < 300; ++i) x = abs(x) - 0.25;
                return Values{x};
              }),
              HasSubstr("the kernel would be too large"));
  Function stepwise = eager([](Value x) { return exp(exp(x)); });
  EXPECT_THAT(to_string(stepwise.plan(sample({6}))), HasSubstr("eager mode stores every operation's result"));
}

TEST_P(KernelCounts, SixHundredInputsAreSplitToFitTheParameterLimit) {
  std::vector<Argument> inputs;
  inputs.reserve(600);
  for (int i = 0; i < 600; ++i) inputs.emplace_back(list({i, i, i}));
  Function total =
      define([](const Values& x) { return Values{std::accumulate(x.begin() + 1, x.end(), x[0])}; });
  EXPECT_TRUE(Exactly(total(inputs), {179700, 179700, 179700}));
  EXPECT_LE(total.plan(inputs).kernels().size(), is_eager() ? 599 : 8);
}

TEST_P(Launching, AnyAxisMayBeLongerThanAGridIs) {
  auto mixed = [](Value a, Value b) { return Values{a + b, sum(a, 0)}; };
  run({sample({66'000, 2}), sample({2, 66'000}).transpose(0, 1)}, mixed);
  run({sample({2, 66'000}), sample({2, 1})}, mixed);
}

TEST_P(Launching, RowsMayStartAtAnyAlignment) {
  Tensor wide = sample({2, 1493});
  for (int start : {0, 1}) {
    run({sample({2, 1452}), wide.slice(1, start, start + 1452)},
        [](Value a, Value b) { return Values{relu(a) + b}; });
  }
}

TEST_P(KernelCounts, TwelveReversedAxesAddNoKernel) {
  Tensor ones = tensor(Reals(4096, 1), Shape(12, 2), f32, device());
  Function function =
      define([](Value x) { return Values{sum(x + permute(x, {11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0}))}; });
  EXPECT_TRUE(Exactly(function(ones), {8192}));
  EXPECT_EQ(function.plan(ones).kernels().size(), is_eager() ? 2 : 1);
}

TEST_P(Fusion, AnOuterProductIsSummedWithoutBeingStored) {
  Function function =
      define([](Value a, Value b) { return Values{sum(unsqueeze(a, 1) * unsqueeze(b, 0), 1)}; });
  Spec large{{100'000}, f32, device()};
  EXPECT_LE(function.plan(large, large).scratch_bytes(), 100'000 * 1024);
  check(function, {sample({300}), sample({300})});
}

}  // namespace
}  // namespace fusewright::test
