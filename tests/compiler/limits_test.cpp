// Graphs far larger than a kernel, and what is refused for its size.

#include <pthread.h>

#include "runtime/backend.h"
#include "support/ops.h"
#include "support/process.h"

namespace fusewright::test {
namespace {

// Lowering recurses only within one kernel. The sanitizer makes each frame several times larger.
size_t small_stack() { return is_sanitized() ? 8 << 20 : 1 << 20; }

void on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, small_stack());
  auto start = [](void* function) -> void* {
    EXPECT_NO_THROW((*static_cast<std::function<void()>*>(function))());
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

using Level = Value (*)(Value);

Lambda repeated(int levels, Level level, bool with_gradient = false) {
  return [=](Value x) {
    Value y = x;
    for (int i = 0; i < levels; ++i) y = level(y);
    return Values{with_gradient ? grad(y, x, x) : y};
  };
}

class LargeGraphs : public OpsTest {
 protected:
  static size_t kernels_of(const Lambda& lambda, const Tensor& x) {
    return define(lambda).plan(x).kernels().size();
  }
};
ON_EVERY_BACKEND(LargeGraphs);

TEST_P(LargeGraphs, TenThousandOperationsAndTheirGradientNeedLittleStack) {
  constexpr int kLevels = 5'000;
  on_small_stack([] {
    Tensor x = list({1, -2, 3});
    Level level = [](Value x) { return 1 - -x; };
    EXPECT_TRUE(Exactly(run({x}, repeated(kLevels, level))[0], {kLevels + 1, kLevels - 2, kLevels + 3}));
    EXPECT_TRUE(Exactly(run({x}, repeated(kLevels, level, true))[0], {1, -2, 3}));
  });
}

TEST_P(LargeGraphs, AValueUsedTwiceAtEachOfSixtyLevelsIsComputedOnce) {
  Tensor x = list({1, 2, 3});
  Level level = [](Value x) { return x + flip(x, 0); };
  EXPECT_TRUE(Exactly(run({x}, repeated(60, level))[0], Reals(3, 0x1p61)));
  EXPECT_TRUE(Exactly(run({x}, repeated(60, level, true))[0], Reals(3, 0x1p61)));
  EXPECT_EQ(kernels_of(repeated(60, level), x), is_eager() ? 120 : 1);
}

TEST_P(LargeGraphs, ALongChainOfViewsKeepsItsPositions) {
  constexpr int kLength = 600;
  Reals values(kLength);
  for (int i = 0; i < kLength; ++i) values[i] = i;
  Tensors y = run({tensor(values, {kLength}, f32, device())}, repeated(1, [](Value x) {
                    for (int i = 0; i < kLength - 2; ++i) x = slice(x, 0, 1, kLength);
                    return x + 1;
                  }));
  EXPECT_TRUE(Exactly(y[0], {kLength - 1, kLength}));
}

TEST_P(LargeGraphs, TheGradientOfAChainOfNormsIsThatOfOne) {
  Tensor x = sample({3, 16}, f64);
  // Without eps, a norm changes nothing that is already normalised.
  auto gradient = [&](int levels) -> Tensor {
    return define([=](Value x) {
      Value y = x;
      for (int i = 0; i < levels; ++i) y = layer_norm(y, {.eps = 0});
      return Values{grad(y, x, x * x)};
    })(x);
  };
  EXPECT_TRUE(Near(gradient(24), reals(gradient(1)), 1e-10, 1e-10));
}

TEST(Limits, AGraphIsRefusedWhileItIsTraced) {
  if (is_sanitized()) GTEST_SKIP() << "tracing a million nodes is slow under a sanitizer";
  int traced = 0;
  Function endless = jit([&](Value x) {
    for (;; ++traced) x = -x;
    return x;
  });
  EXPECT_THAT([&] { endless.plan_for("sm_90", Spec{{4}}); },
              FailsWith("neg: the graph is past the limit of 1048576 nodes"));
  EXPECT_GT(traced, 500'000);
}

TEST(Limits, CostlyStatesAreNotUnrolledIntoAKernelThatIsSlowToCompile) {
  auto four = [](Value x) {
    Value wide = cast(x, f64);
    return argmax(wide, 0) + argmax(wide * 3, 0) + argmax(wide + 1, 0) + argmax(-wide, 0);
  };
  const Plan plan = jit(four).plan_for("sm_90", Spec{{2048, 4096}, f16});
  const auto ptx =
      runtime::cuda_backend().listing(plan.kernels()[0].source(), {.kind = Target::Kind::cuda, .sm = 90});
  if (!ptx) GTEST_SKIP() << "NVRTC is not installed";
  // The assembler's time follows the length, which does not depend on the machine's load.
  EXPECT_LT(std::ranges::count(*ptx, '\n'), 15'000);
}

TEST(Limits, NoOperationYieldsAShapePastThem) {
  auto tracing = [](const Shape& shape, Level level) {
    return [=] { jit(level).plan_for("sm_90", Spec{shape}); };
  };
  const Shape deepest(16, 2), largest = {int64_t{1} << 48};
  EXPECT_NO_THROW(tracing(deepest, [](Value x) { return layer_norm(x); })());
  EXPECT_THAT(tracing(Shape(17, 1), exp), FailsWith("rank 17 is past the limit of 16"));
  EXPECT_THAT(tracing(deepest, [](Value x) { return unsqueeze(x, 0); }),
              FailsWith("unsqueeze: rank 17 is past the limit of 16"));
  EXPECT_THAT(tracing(largest, [](Value x) { return cat({x, x}, 0); }),
              FailsWith("cat: shape [562949953421312] is past the limit of 2^48 elements"));
  EXPECT_THAT(tracing(largest, [](Value x) { return x + unsqueeze(x, 1); }),
              FailsWith("add: shape [281474976710656,281474976710656] is past the limit of 2^48 elements"));
}

}  // namespace
}  // namespace fusewright::test
