// Stores that pass the cache by.

#include "support/ops.h"
#include "support/process.h"
#include "widths.h"

namespace fusewright::test {
namespace {

using testing::HasSubstr;

class UncachedStores : public OpsTest {
 protected:
  static constexpr const char* kSetting = "FUSEWRIGHT_UNCACHED_BYTES";

  static Values twice(Value x) { return {x * 2}; }

  static bool are_chosen(const Plan& plan) {
    return plan.kernels().front().schedule().find("uncached") != std::string::npos;
  }
};

TEST_P(UncachedStores, AreForLargeOutputsInWholeLines) {
  auto are_chosen_for = [](const Shape& shape) {
    Function function = define([](Value x) { return Values{softmax(x, 1)}; });
    return are_chosen(function.plan(Spec{shape}));
  };
  EXPECT_TRUE(are_chosen_for({4096, 1024}));
  EXPECT_FALSE(are_chosen_for({4095, 1024}));
  EXPECT_FALSE(are_chosen_for({8192, 1000}));
}

TEST_P(UncachedStores, ServeEverySkeletonAndType) {
  const ScopedVariable any_size(kSetting, "0");
  auto expect = [](const std::vector<Argument>& arguments, const Lambda& lambda) {
    at_each_width([&] {
      Function function = define(lambda);
      check(function, arguments);
      EXPECT_TRUE(are_chosen(function.plan(arguments))) << function.plan(arguments);
    });
  };
  for (DType dtype : {u8, bf16, f32, f64}) expect({sample({16384 + 77}, dtype)}, twice);
  auto add = [](Value a, Value b) { return Values{a + b}; };
  expect({sample({6001, 3}), sample({3})}, add);
  expect({sample({67, 272}), sample({272, 67}).transpose(0, 1)}, add);
  for (int axis : {0, 1}) {
    expect({sample({37, 208})}, [=](Value x) { return Values{softmax(x, axis)}; });
    expect({sample({37, 208})}, [=](Value x) { return Values{cumsum(x, axis)}; });
  }
}

TEST_P(UncachedStores, AnOutputMayBeginAnywhereInALine) {
  const ScopedVariable any_size(kSetting, "0");
  constexpr int64_t kLength = 1024, kLine = 16;
  Tensor x = sample({kLength});
  Reals values = reals(x);
  Function function = define(twice);
  for (int64_t begin = 0; begin < kLine; ++begin) {
    Tensor whole = zeros({kLength + kLine});
    function.into(whole.slice(0, begin, begin + kLength), x);
    Reals expected(kLength + kLine);
    for (int64_t i = 0; i < kLength; ++i) expected[begin + i] = values[i] * 2;
    EXPECT_TRUE(Exactly(whole, expected)) << begin;
  }
}

TEST_P(UncachedStores, AreFencedBeforeTheKernelReturns) {
  Plan plan = define(twice).plan_for("avx512", Spec{{1 << 22}});
  std::string source = plan.kernels().front().source();
  EXPECT_THAT(source.substr(source.find("!nontemporal")), HasSubstr("fence"));
}

TEST_P(UncachedStores, ASettingThatIsNoCountIsRefused) {
  for (const char* setting : {"-1", "16M", "many", "99999999999999999999"}) {
    const ScopedVariable size(kSetting, setting);
    EXPECT_THAT([] { define(twice)(zeros({4})); }, FailsWith("FUSEWRIGHT_UNCACHED_BYTES: needs a count"));
  }
}

INSTANTIATE_TEST_SUITE_P(, UncachedStores, testing::Values(Backend{cpu, false}), backend_name);

}  // namespace
}  // namespace fusewright::test
