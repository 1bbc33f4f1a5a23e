#include <numeric>

#include "support/gpu.h"
#include "support/ops.h"

namespace fusewright::test {
namespace {

class ScatterSums : public OpsTest {
 protected:
  /// A third of them are `hot`, and a few lie just outside the extent.
  static Tensor crowded(const Shape& shape, int64_t extent, int64_t hot) {
    std::vector<Number> indices;
    for (int64_t i = 0; i < std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()); ++i)
      indices.emplace_back(i % 3 == 1 ? hot : i * i % 7919 % (extent + 2) - 1);
    return tensor(indices, shape, i32, device());
  }

  static Values add_rows(Value x, Value i, Value v) {
    return {index_add(x, 0, i, v, {.skip_invalid = true})};
  }

  static std::string last_schedule(const Plan& plan) { return plan.kernels().back().schedule(); }
};
ON_EVERY_DEVICE(ScatterSums);

TEST_P(ScatterSums, AgreeWithTheReferenceInEverySchedule) {
  struct Case {
    int64_t extent, count, cols;
    DType dtype;
    const char *on_cpu, *on_gpu;
  };
  for (auto [extent, count, cols, dtype, on_cpu, on_gpu] : {
           Case{7, 20, 3, f32, "running totals", "searches the indices"},
           Case{600, 2500, 1, i64, "running totals", "sums every row"},
           Case{9, 150, 512, bf16, "linked lists", "sums every row; a thread takes 2 of 1x8"},
           Case{1500, 130, 2, i64, "only the rows that are named", "the rows that are named"},
       }) {
    const std::vector<Argument> arguments = {
        sample({extent, cols}, dtype), crowded({count}, extent, extent - 1), sample({count, cols}, dtype)};
    Function function = define(add_rows);
    check(function, arguments);
    EXPECT_THAT(last_schedule(function.plan(arguments)),
                testing::HasSubstr(device().is_cuda() ? on_gpu : on_cpu));
  }
}

TEST_P(ScatterSums, TakeAnIndexForEachElementAlongAnyAxis) {
  run({sample({2, 5, 3}), crowded({2, 70, 3}, 5, 2), sample({2, 70, 3})},
      [](Value x, Value i, Value v) { return Values{scatter_add(x, 1, i, v, {.skip_invalid = true})}; });
}

TEST_P(ScatterSums, FuseWithWhatComesBeforeAndAfter) {
  Function messages = define([](Value x, Value from, Value to) {
    Value sent = tanh(index_select(x, 0, from, {.skip_invalid = true}));
    return Values{cast(relu(index_add(x * 2, 0, to, sent, {.skip_invalid = true})), bf16)};
  });
  const std::vector<Argument> arguments = {sample({10, 20}), crowded({90}, 10, 0), crowded({90}, 10, 4)};
  check(messages, arguments);
  for (const Plan::Kernel& kernel : messages.plan(arguments).kernels())
    EXPECT_THAT(kernel.schedule(), testing::StartsWith("scatter sum"));
}

TEST_P(ScatterSums, InPlaceVisitOnlyTheRowsThatAreNamed) {
  Tensor x = sample({1500, 1}, i64), i = crowded({130}, 1500, 8), v = sample({130, 1}, i64);
  Function function = define(add_rows);
  const Integers expected = integers(check(function, {x, i, v})[0]);
  function.into(x, x, i, v);
  EXPECT_EQ(integers(x), expected);
}

TEST_P(ScatterSums, ABaseMayBeDrawnFromASeedThatIsComputed) {
  for (int64_t count : {20, 130}) {
    run({sample({30, 8}), crowded({count}, 30, 8), sample({count, 8}), sample({}, u8)},
        [](const Values& in) { return add_rows(dropout(in[0], 0.5, in[3] + 1), in[1], in[2]); });
  }
}

TEST_P(ScatterSums, RepeatBitForBitOnAnyNumberOfThreads) {
  if (device().is_cuda() && emulator_settings())
    GTEST_SKIP() << "the emulator's threads always run in one order";
  const std::vector<Argument> arguments = {sample({300, 64}), crowded({5000}, 300, 150), sample({5000, 64})};
  Function function = define(add_rows);
  const Reals first = reals(check(function, arguments)[0]);
  const int before = threads();
  for (int count : {1, 3, 5}) {
    set_threads(count);
    EXPECT_TRUE(Exactly(function(arguments)[0], first));
  }
  set_threads(before);
}

TEST(ScatterSumLimits, AGpuRefusesMoreIndicesThanItCanSort) {
  Function count = jit([](Value x, Value i) { return scatter_add(x, 0, i, 1); });
  EXPECT_NO_THROW(count.plan_for("sm_90", Spec{{100}}, Spec{{1 << 30}, i32}));
  EXPECT_THAT([&] { count.plan_for("sm_90", Spec{{100}}, Spec{{(1 << 30) + 1}, i32}); },
              FailsWith("at most 2^30 indices"));
}

}  // namespace
}  // namespace fusewright::test
