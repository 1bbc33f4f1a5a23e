#include "bench/floor_arithmetic.h"
#include "bench/gpu.h"
#include "runtime/call.h"
#include "runtime/check.h"
#include "support/backends.h"

namespace fusewright::test {
namespace {

class Compare : public OnBackend {};
ON_EVERY_DEVICE(Compare);

Value scaled_relu(Value x, Value bias, Value scale) { return relu(x + bias) * scale; }
Value doubled(Value x) { return x + x; }
Value product(Value a, Value b) { return a * b; }
Value transposed(Value x) { return transpose(x, 0, 1); }

TEST_P(Compare, CountsKernelsAndBytesAndPrints) {
  const bench::Comparison result = bench::compare(&scaled_relu, sample({8, 32}), sample({32}), 0.5);
  EXPECT_EQ(result.device, device());
  EXPECT_EQ(result.timed, !bench::is_emulated(device()));
  EXPECT_EQ(result.bytes, (256 + 32 + 256) * 4);
  EXPECT_EQ(result.eager.kernels, 3);
  EXPECT_EQ(result.fused.kernels, 1);
  EXPECT_EQ(result.arithmetic_time > 0, !device().is_cuda());
  ASSERT_TRUE(result.floor);
  for (const bench::Result& contestant : {result.eager, result.fused, *result.floor}) {
    EXPECT_LE(contestant.p20, contestant.time);
    EXPECT_LE(contestant.time, contestant.p80);
  }
  EXPECT_THAT(fmt::format("{}", result), testing::HasSubstr(result.timed ? "floor" : "emulator"));
}

TEST(Arithmetic, CountsEachLiveNodeOnceAtItsOwnShape) {
  const Function function = jit([](Value x, Value row) {
    sin(x);
    Value y = x + exp(row);
    return std::tuple{y, sum(y)};
  });
  const Spec x{{8, 32}}, row{{32}};
  EXPECT_EQ(bench::instructions_in(runtime::trace({function.definition(), detail::borrow(x, row)})),
            32 * 15 + 256 + 256);
}

TEST_P(Compare, AViewLaunchesNothingAndHasNoFloor) {
  const Tensor x = sample({4, 8});
  const std::vector<float> before = x.to_vector<float>();
  const bench::Comparison result = bench::compare(&transposed, std::vector{x});
  EXPECT_EQ(result.fused.kernels, 0);
  EXPECT_FALSE(result.floor);
  EXPECT_EQ(x.to_vector<float>(), before);
}

TEST_P(Compare, ACallInPlaceLeavesTheCallersInputsAlone) {
  const Tensor x = sample({100});
  const std::vector<float> before = x.to_vector<float>();
  EXPECT_EQ(bench::measure(bench::workload(&doubled, {}, {0}), {x}, {.repeat = 2}).bytes, 800);
  EXPECT_EQ(x.to_vector<float>(), before);
}

TEST_P(Compare, ASecondCallTakesTheFirstsOutputAndAddsItsFloor) {
  const bench::Workload workload{.fused = {{jit(&doubled), {0}}, {jit(&product), {2, 1}}},
                                 .eager = {{eager(&doubled), {0}}, {eager(&product), {2, 1}}}};
  const bench::Comparison result = bench::measure(workload, {sample({100}), sample({100})}, {.repeat = 2});
  EXPECT_EQ(result.bytes, 800 + 1200);
  EXPECT_EQ(result.fused.kernels, 2);
  EXPECT_EQ(result.floor->kernels, 2);
}

TEST_P(Compare, AMismatchIsAnError) {
  // An impure lambda gives the reference another graph than the kernel.
  int traces = 0;
  const auto drifting = [&](Value x) { return x + ++traces; };
  EXPECT_THAT([&] { bench::compare(drifting, sample({16})); }, FailsWith("fused differs from the reference"));
}

TEST_P(Compare, TheCheckFindsTheSameOnSeveralThreads) {
  const Function spread =
      jit([](Value x) { return sum(x * amax(x - mean(x, 1, {.keepdim = true}), 1, {.keepdim = true}), 0); });
  for (const Shape& shape : {Shape{9, 2500}, Shape{2500, 9}}) {
    const Tensor x = sample(shape), y = spread(x);
    EXPECT_EQ(runtime::find_mismatch(spread, {x}, {y}, y.numel(), 3), std::nullopt);
    y.slice(0, -1, y.numel()).copy_from(zeros({1}));
    const auto on_one = runtime::find_mismatch(spread, {x}, {y}, y.numel(), 1);
    EXPECT_TRUE(on_one);
    EXPECT_EQ(runtime::find_mismatch(spread, {x}, {y}, y.numel(), 3), on_one);
  }
}

TEST_P(Compare, TakesAFunctionAsItDoesALambda) {
  const bench::Comparison result = bench::compare(jit([](Value x) { return x * x + x; }), sample({16}));
  EXPECT_EQ(std::pair(result.eager.kernels, result.fused.kernels), std::pair(2, 1));
}

TEST(Check, SaysWhatItLeftUncheckedOrGaveUp) {
  // The gap is anything within a sum's error, so its reciprocal has no bounds.
  const Function function = jit([](Value x, Value all) { return std::tuple{x, 1 / (sum(x) - 6), sum(all)}; });
  const Tensor x = tensor({1, 2, 3}, {3}), ones = tensor({1}, {1}).expand({1 << 24}), zero = zeros({});
  std::vector<reference::Coverage> seen;
  EXPECT_EQ(runtime::find_mismatch(function, {x, ones}, {x, zero, zero}, 3, 1, &seen, true), std::nullopt);
  ASSERT_EQ(seen.size(), 3);
  EXPECT_EQ(seen[0].unchecked, 0);
  EXPECT_EQ(seen[1].unchecked, seen[1].compared);
  EXPECT_EQ(std::pair(seen[1].was_given_up, seen[2].was_given_up), std::pair(false, true));
}

TEST_P(Compare, TheReferenceDecidesALargeSumOnWhichFusedAndEagerDisagree) {
  if (device().is_cuda()) GTEST_SKIP() << "the check is the same on every device";
  int traces = 0;
  const auto drifting = [&](Value x) { return sum(x) * ++traces; };
  const Tensor ones = tensor({1}, {1}).expand({(1 << 23) + 1});
  EXPECT_THAT([&] { bench::compare(drifting, ones); }, FailsWith("fused differs from the reference"));
}

TEST_P(Compare, BadRequestsNameTheirCause) {
  const bench::Workload once = bench::workload(&doubled);
  const Tensor x = sample({4});
  EXPECT_THAT([&] { bench::measure(once, {x}, {.repeat = 0}); }, FailsWith("repeat must be at least 1"));
  EXPECT_THAT([&] { bench::measure(once, {Number(1)}); }, FailsWith("needs at least one tensor"));
  EXPECT_THAT([&] { bench::measure({}, {x}); }, FailsWith("no fused call"));
  EXPECT_THAT([&] { bench::measure(bench::workload(&doubled, {}, {3}), {x}); }, FailsWith("position 3"));
}

}  // namespace
}  // namespace fusewright::test
