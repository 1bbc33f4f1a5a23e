// Running into the caller's memory: in place, far apart, and what is refused.

#include <algorithm>

#include "support/ops.h"

namespace fusewright::test {
namespace {

class Into : public OpsTest {
 protected:
  static Tensor square_of(const Reals& values) { return tensor(values, {2, 2}, f32, device()); }
};
ON_EVERY_BACKEND(Into);

TEST_P(Into, AnOutputMayBeItsOwnInput) {
  Tensor x = list({1, 2, 3});
  define([](Value x) { return Values{x * x + x}; }).into(x, x);
  EXPECT_TRUE(Exactly(x, {2, 6, 12}));
}

TEST_P(Into, IsPlannedAndPreparedForWhereItsOutputsLie) {
  Function turn = define([](Value x) { return Values{transpose(x, 0, 1)}; });
  Tensor x = sample({9, 9}), y = empty({9, 9}, f32, device());
  EXPECT_TRUE(turn.plan(x).kernels().empty());
  EXPECT_EQ(turn.plan_into(y.spec(), x.spec()).scratch_bytes(), 0);
  EXPECT_EQ(turn.plan_into({x}, x).scratch_bytes(), 9 * 9 * 4);
  turn.prepare_into(x, x);
  turn.prepare_into(y.spec(), x.spec());
  const Stats before = stats();
  turn.into(x, x);
  turn.into(y, x);
  EXPECT_EQ(stats().plan_cache_hits, before.plan_cache_hits + 2);
  EXPECT_THAT([&] { turn.plan_into_for("sm_90", Spec{{9, 9}, f32, cpu, {0, 1}}, x); }, FailsWith("overlap"));
}

TEST_P(Into, AnInputMayBeOverwrittenWithItsTranspose) {
  Tensor x = sample({70, 70});
  Reals expected = reals(x.transpose(0, 1));
  define([](Value x) { return Values{transpose(x, 0, 1)}; }).into(x, x);
  EXPECT_TRUE(Exactly(x, expected));
}

TEST_P(Into, TwoInputsMayChangePlaces) {
  Tensor a = list({1, 2}), b = list({3, 4});
  define([](Value a, Value b) { return Values{b, a}; }).into({a, b}, a, b);
  EXPECT_TRUE(Exactly(a, {3, 4}));
  EXPECT_TRUE(Exactly(b, {1, 2}));
}

TEST_P(Into, ARowStatisticMayReplaceOneThatTheRowReads) {
  Tensor x = square_of({1, 2, 3, 4}), total = list({10, 20});
  define([](Value x, Value total) {
    return Values{x + unsqueeze(total, 1), sum(x, 1)};
  }).into({x, total}, x, total);
  EXPECT_TRUE(Exactly(x, {11, 12, 23, 24}));
  EXPECT_TRUE(Exactly(total, {3, 7}));
}

TEST_P(Into, DisjointSlicesOfOneBufferMayInterleave) {
  Tensor x = list({1, 0, 2, 0, 3, 0});
  define([](Value x) { return Values{-x}; }).into(x.slice(0, 1, 6, 2), x.slice(0, 0, 6, 2));
  EXPECT_TRUE(Exactly(x, {1, -1, 2, -2, 3, -3}));
}

TEST_P(Into, APlanForSeparateTensorsIsNotReusedForOverlappingOnes) {
  Function reverse = define([](Value x) { return Values{flip(x, 0)}; });
  Tensor buffer = sample({4000}), x = buffer.slice(0, 0, 2000);
  reverse.into(buffer.slice(0, 2000, 4000), x);
  reverse.into(x, x);
  EXPECT_TRUE(Exactly(x, reals(buffer.slice(0, 2000, 4000))));
  EXPECT_THAT([&] { reverse.into(buffer.slice(0, 4, 2004), x); },
              FailsWith("output 0 overlaps argument 0 without being the very same view"));
}

TEST_P(Into, RefusesOutputsThatCannotHoldTheResult) {
  Function negate = define([](Value x) { return Values{-x}; });
  Tensor x = square_of({1, 2, 3, 4}), y = square_of({0, 0, 0, 0});
  negate.into(y, x);
  auto into = [&](const Tensors& outputs) { return [&negate, &x, outputs] { negate.into(outputs, x); }; };
  EXPECT_THAT(into({sample({4})}), FailsWith("output 0 is f32[4], but the function returns f32[2,2]"));
  EXPECT_THAT(into({sample({2, 2}, f16)}), FailsWith("output 0 is f16[2,2], but"));
  EXPECT_THAT(into({sample({2}).expand({2, 2})}), FailsWith("has strides [0,1], so its elements overlap"));
  EXPECT_THAT(into({x.transpose(0, 1)}), FailsWith("overlaps argument 0"));
  EXPECT_THAT(into({view(static_cast<const void*>(y.data()), {2, 2}, {2, 1}, f32, device())}),
              FailsWith("output 0 is read-only"));
  EXPECT_THAT(into({Tensor{}}), FailsWith("output 0 is an undefined tensor"));
  EXPECT_THAT(into({}), FailsWith("was given 0 outputs, but the function returns 1"));
  EXPECT_THAT(into({y, sample({2, 2})}), FailsWith("was given 2 outputs"));
  EXPECT_TRUE(Exactly(x, {1, 2, 3, 4}));

  Function both = define([](Value x) { return Values{-x, x + 1}; });
  EXPECT_THAT([&] { both.into({y, y}, x); }, FailsWith("output 1 overlaps output 0"));
}

/// Counts the bytes of the tensors and temporaries that are made while it lives.
class Meter {
 public:
  explicit Meter(const Tensor& arena) {
    set_allocator([this, arena](size_t bytes, Device, Stream) {
      void* memory = static_cast<char*>(arena.data()) + used_;
      used_ += (bytes + 255) / 256 * 256;
      if (used_ > static_cast<size_t>(arena.numel())) throw Error("the arena is full");
      held += static_cast<int64_t>(bytes);
      peak = std::max(peak, held);
      return std::shared_ptr<void>(memory, [this, bytes](void*) { held -= static_cast<int64_t>(bytes); });
    });
  }
  ~Meter() { set_allocator({}); }
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;

  int64_t held = 0;
  int64_t peak = 0;

 private:
  size_t used_ = 0;
};

TEST_P(Into, TemporariesAreFreedAsThePlanGoes) {
  Function function = define([](Value x) {
    for (int i = 0; i < 6; ++i) x = reshape(transpose(exp(-x), 0, 1), {6, 10});
    return Values{x + 1};
  });
  Tensor x = sample({6, 10}), y = sample({6, 10}), arena = empty({1 << 16}, u8, device());
  Plan plan = function.plan(x);
  ASSERT_GE(plan.kernels().size(), 4);
  EXPECT_EQ(plan.scratch_bytes(), 2 * 6 * 10 * 4);
  Reals expected = reals(check(function, {x})[0]);
  {
    Meter meter(arena);
    function.into(y, x);
    EXPECT_EQ(meter.peak, plan.scratch_bytes());
    EXPECT_EQ(meter.held, 0);
  }
  EXPECT_TRUE(Exactly(y, expected));
}

class WideIndices : public OpsTest {};
ON_EVERY_BACKEND(WideIndices);

TEST_P(WideIndices, TheSpanPicksTheIndexWidthAndNotTheCount) {
  constexpr int64_t kStride = int64_t{1} << 31;
  // Only the pages that are touched become real.
  Tensor far = empty_strided({{2, 2}, f16, device(), {kStride, 1}});
  Function twice = define([](Value x) { return Values{x + x}; });
  twice.into(far, tensor({1, 2, 3, 4}, {2, 2}, f16, device()));
  EXPECT_TRUE(Exactly(far.slice(0, 1, 2), {6, 8}));
  EXPECT_TRUE(Exactly(twice(far), {4, 8, 12, 16}));
  EXPECT_TRUE(Exactly(define([](Value x) { return Values{sum(x, 0)}; })(far), {8, 12}));
}

}  // namespace
}  // namespace fusewright::test
