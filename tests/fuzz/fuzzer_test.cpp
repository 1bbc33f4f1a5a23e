// The fuzzer is only worth its checks, so these plant faults for it to find.

#include <cmath>

#include "fuzz/agreement.h"
#include "fuzz/tracer.h"
#include "support/backends.h"

namespace fusewright::fuzz {
namespace {

using test::Backend, test::backend_name;
using testing::HasSubstr, testing::Optional;

Value without_last(Value x) {
  int64_t count = 1;
  for (int64_t extent : x.shape()) count *= extent;
  return where(reshape(arange(count), x.shape()) == count - 1, 0, x);
}

class Fuzzer : public test::OnBackend {};
ON_EVERY_DEVICE(Fuzzer);

TEST_P(Fuzzer, CatchesOneElementDroppedFromASum) {
  Function right = jit([](Value x) { return sum(x); });
  Function wrong = jit([](Value x) { return sum(without_last(x)); });
  for (int64_t count : {3, 1000, 131'073}) {
    Trial trial{right, {Placement{{count}, f32, {1}, 0, Fill::positive, 1}}};
    EXPECT_EQ(find_fault(trial, device()), std::nullopt);
    trial.model = std::exchange(trial.function, wrong);
    EXPECT_THAT(find_fault(trial, device()), Optional(HasSubstr("but should be"))) << count;
  }
}

TEST(Agreement, HoldsACopyOfASumToTheLastBit) {
  Function twice = jit([](Value x) { return std::tuple{-sum(x), reshape(sum(x), {1})}; });
  Tensor x = tensor({1, 2, 3}, {3});
  auto outputs = [](float first, float second) {
    return std::vector{tensor({first}, {}), tensor({second}, {1})};
  };
  float near = std::nextafter(6.0f, 7.0f);
  EXPECT_EQ(find_disagreement(twice, {x}, outputs(-near, near)), std::nullopt);
  EXPECT_THAT(find_disagreement(twice, {x}, outputs(-6, near)), Optional(HasSubstr("output 0")));
}

TEST_P(Fuzzer, AllowsTheExactMeanOfEqualValuesBesideTheirRoundedSum) {
  Trial trial;
  trial.function = jit([](const std::vector<Value>& arguments) {
    const Value& x = arguments[0];
    return std::vector<Value>{sum(x, {0}, {true}), layer_norm(x, {.axes = {0}}), mean(x, {0}, {true})};
  });
  trial.inputs = {Placement{{5, 1}, f32, {0, 2}, 0, Fill::positive, 181}};
  EXPECT_EQ(find_fault(trial, device()), std::nullopt);
}

TEST_P(Fuzzer, NoticesAWriteBesideATensor) {
  for (int64_t stray : {-1, 2, 5}) {
    Guarded memory({{2, 2}, f32, {3, 1}}, device());
    memory.tensor().copy_from(zeros({2, 2}));
    EXPECT_TRUE(memory.is_intact(/*is_output=*/true));
    EXPECT_FALSE(memory.is_intact(/*is_output=*/false));
    view(static_cast<float*>(memory.tensor().data()) + stray, {}, {}, f32, device()).copy_from(zeros({}));
    EXPECT_FALSE(memory.is_intact(/*is_output=*/true)) << stray;
  }
}

TEST_P(Fuzzer, NoticesAWritePastATemporary) {
  GuardedAllocations allocations;
  Tensor temporary = empty({4}, f32, device());
  view(static_cast<float*>(temporary.data()) + 4, {}, {}, f32, device()).copy_from(zeros({}));
  EXPECT_FALSE(allocations.are_intact());
}

const Operation* operation_named(std::string_view text) {
  return &*std::ranges::find(operations(), text, &Operation::text);
}

TEST_P(Fuzzer, ShrinksAFailureToTheStepAtFault) {
  if (device().is_cuda()) GTEST_SKIP() << "shrinking is the same on every device";
  const Operation* right = operation_named("sum(x, axes, {flag})");
  const Operation wrong = FUZZ_OPERATION(0, kAnything, sum(without_last(x), axes, {flag}));
  auto fails = [&](Recipe recipe) {
    Function model = prepare(recipe).trial.function;
    for (Step& step : recipe.steps)
      if (step.operation == right) step.operation = &wrong;
    Trial trial = prepare(recipe).trial;
    trial.model = model;
    return find_fault(trial, device()).has_value();
  };
  Recipe recipe{{{.input = Spec{{7, 33, 5}, f64}},
                 {.operation = operation_named("permute(x, order)"), .operand = 0},
                 {.operation = operation_named("sigmoid(x)"), .operand = 1},
                 {.operation = right, .operand = 2},
                 {.operation = operation_named("-x"), .operand = 3}},
                /*outputs=*/{4, 1}};
  recipe.into = true;
  ASSERT_TRUE(fails(recipe));
  EXPECT_THAT(
      to_cpp(prepare(shrink(recipe, fails, /*seconds=*/600)), "shrunk"),
      testing::AllOf(HasSubstr("Value v1 = sum(v0, {}, "), HasSubstr("return std::vector<Value>{v1};"),
                     HasSubstr("Placement{{}, f32"), testing::Not(HasSubstr("trial.outputs"))));
}

}  // namespace
}  // namespace fusewright::fuzz
