// Functions as users hold them: their caches, plans, dumps and errors.

#include <fusewright/prepared.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "support/files.h"
#include "support/ops.h"
#include "support/process.h"

namespace fusewright::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kLengths = 1000;
constexpr int kMaxCompilations = 8;

class Functions : public OpsTest {};
ON_EVERY_DEVICE(Functions);

TEST_P(Functions, NameThemselvesInErrors) {
  auto inner = jit([](Value x, Value y, Value p) { return dropout(x + y, p, 1); }, {.name = "inner"});
  auto outer = jit([&](Value x, Value y) { return inner(x, y, Value(0.5)); }, {.name = "outer"});
  Tensor two = list({1, 2}), three = list({1, 2, 3});
  EXPECT_THAT([&] { outer(two, three); }, FailsWith("(in inner) (in outer)"));
  EXPECT_THAT([&] { inner.into(two, two, two, 1.5); }, FailsWith("(in inner)"));
  EXPECT_THAT([&] { outer(std::vector<float>(5)); },
              FailsWith("outer: the function takes 2 arguments, got 5 numbers"));
}

TEST_P(Functions, ReturnAStructOfValuesAsATuple) {
  auto [h, last] = jit([](Value x) { return linear_scan(2, x, 0); })(list({1, 1, 1}));
  EXPECT_TRUE(Exactly(h, {1, 3, 7}));
  EXPECT_EQ(last.item(), 7);
}

TEST_P(Functions, TakeAnyUnsignedSeedAndNoOtherNumberPastI64) {
  auto drop = jit([](Value x, Value seed) { return dropout(x, 0.5, seed); });
  auto add = jit([](Value x, Value n) { return x + n; });
  Tensor x = sample({64});
  EXPECT_EQ(reals(drop(x, ~uint64_t{0})), reals(drop(x, -1)));
  add(x, uint64_t{1});
  EXPECT_THAT([&] { add(x, ~uint64_t{0}); }, FailsWith("does not fit in i64"));
}

TEST_P(Functions, CanBeInterruptedBetweenKernelsAndKeepThoseThatAreDone) {
  struct Interrupt {};
  static int checks_left = 0;
  auto lambda = [](Value x) { return std::tuple{sum(x), cumsum(slice(x, 0, 0, 3), 0)}; };
  auto function = jit(lambda, {.name = "interrupted"});
  Tensor x = list({1, 2, 3, 4});
  const int64_t before = stats().compilations;
  checks_left = 1;
  set_interrupt_check([] {
    if (checks_left-- == 0) throw Interrupt();
  });
  EXPECT_THROW(function(x), Interrupt);
  set_interrupt_check(nullptr);
  EXPECT_EQ(std::get<0>(function(x)).item(), 10);
  EXPECT_EQ(stats().compilations - before, std::ssize(function.plan(x).kernels()));
}

class CacheKeys : public OpsTest {};
ON_EVERY_BACKEND(CacheKeys);

TEST_P(CacheKeys, EachLayoutAndAliasingOfTheArgumentsGetsItsOwnPlan) {
  Function function = define([](Value a, Value b) { return Values{a - 2 * b}; });
  Tensor a = sample({8, 8}), b = sample({8, 8});
  check(function, {a, b});
  check(function, {a, sample({1, 1}).expand({8, 8})});
  check(function, {a, a});
  check(function, {a, b.transpose(0, 1)});
  check(function, {a, sample({8, 8}, bf16)});
  check(function, {a, sample({9, 8}).slice(0, 1, 9)});
  check(function, {a, b});
}

TEST_P(Functions, ANumberAtTheCallCompilesNothingUnlessItsKindChanges) {
  Function scale = define([](Value x, Value by) { return Values{x * by}; });
  Tensor x = list({1, 2}, i32);
  EXPECT_EQ(Tensor(scale(x, 2)).dtype(), i32);
  EXPECT_TRUE(Exactly(scale(x, 0.5), {0.5, 1}));
  Stats before = stats();
  EXPECT_TRUE(Exactly(scale(x, 7), {7, 14}));
  EXPECT_TRUE(Exactly(scale(x, -1.5), {-1.5, -3}));
  EXPECT_EQ(stats().compilations, before.compilations);
  EXPECT_EQ(stats().plan_cache_hits, before.plan_cache_hits + 2);
  EXPECT_EQ(stats().launches, before.launches + 2);
}

TEST_P(Functions, AThousandLengthsCauseFewCompilations) {
  Function function = jit([](Value x) { return tanh(x) * 3; }, {.name = "lengths"});
  Tensor x = sample({kLengths});
  int64_t before = stats().compilations;
  for (int length = 1; length <= kLengths; ++length) check(function, {x.slice(0, 0, length)});
  EXPECT_LE(stats().compilations - before, kMaxCompilations);
}

TEST(Plans, AThousandLengthsShareFewSources) {
  std::vector<Function> functions = {jit([](Value x) { return gelu(x) + 1; }, {.name = "pointwise"}),
                                     jit([](Value x) { return softmax(x, -1); }, {.name = "softmax"}),
                                     jit([](Value x) { return layer_norm(x); }, {.name = "layer_norm"})};
  for (const Function& function : functions) {
    for (const char* target : {"sm_90", "avx2", "avx512"}) {
      std::set<std::string> sources;
      for (int length = 1; length <= kLengths; ++length) {
        for (const Plan::Kernel& kernel : function.plan_for(target, Spec{{64, length}}).kernels()) {
          sources.insert(kernel.source());
        }
      }
      EXPECT_LE(sources.size(), kMaxCompilations) << function.definition().name << " for " << target;
    }
  }
}

TEST_P(Functions, PrepareCompilesWithoutRunning) {
  // No other test has this kernel, even when the tests are repeated.
  static int serial = 0;
  Function function = jit([](Value x) { return x + 1; }, {.name = fmt::format("prepared{}", serial++)});
  Tensor x = sample({40});
  Stats before = stats();
  function.prepare(x.spec());
  EXPECT_EQ(stats().compilations, before.compilations + 1);
  EXPECT_EQ(stats().launches, before.launches);
  function(x);
  EXPECT_EQ(stats().compilations, before.compilations + 1);
  EXPECT_EQ(stats().plan_cache_hits, before.plan_cache_hits + 1);
}

TEST_P(Functions, CanBeAMemberAndOutliveTheOriginal) {
  struct Layer {
    Function forward;
  } layer;
  EXPECT_THAT([&] { layer.forward(1); }, FailsWith("this Function is empty"));
  layer = Layer{jit([bias = 3](Value x) { return x + bias; })};
  Layer copy = layer;
  layer = {};
  EXPECT_TRUE(Exactly(copy.forward(list({1, 2})), {4, 5}));
}

TEST_P(Functions, AreInlinedWhenCalledWithValues) {
  auto inner = jit([](Value x, Value y) { return std::tuple{x + y, x * y}; });
  auto outer = jit([&](Value x) {
    auto [total, product] = inner(x, 3);
    return total - product;
  });
  EXPECT_TRUE(Exactly(outer(list({1, 2})), {1, -1}));
  EXPECT_EQ(outer.plan(list({1, 2})).kernels().size(), 1);
}

TEST_P(Functions, TakeAndReturnVectorsOfAnyLength) {
  auto negate = jit([](Values values) {
    for (Value& value : values) value = -value;
    return values;
  });
  EXPECT_EQ(negate(Tensors{list({1})}).size(), 1);
  Tensors results = negate(std::vector<Argument>{list({1, 2}), list({3}), Number(4)});
  ASSERT_EQ(results.size(), 3);
  EXPECT_TRUE(Exactly(results[0], {-1, -2}));
  EXPECT_TRUE(Exactly(results[1], {-3}));
  EXPECT_TRUE(Exactly(results[2], {-4}));
}

TEST_P(Functions, RepeatBitForBitOnAnyNumberOfThreads) {
  Function function = define([](Value x) { return Values{sum(x), sum(x, 0), var(x, 1)}; });
  Tensor x = sample({300, 1001});
  int usual = threads();
  set_threads(1);
  Tensors first = function(x);
  for (int count : {1, 2, 3}) {
    set_threads(count);
    Tensors again = function(x);
    for (size_t i = 0; i < first.size(); ++i) EXPECT_TRUE(Exactly(again[i], reals(first[i])));
  }
  set_threads(usual);
}

TEST_P(Functions, ServeManyThreadsAndCountEveryLaunch) {
  // More shapes than a function keeps plans for, so that some are dropped while others run.
  constexpr int kThreads = 3, kShapes = 1200;
  Function next = define([](Value x) { return Values{x + 1}; });
  Tensor x = zeros({kShapes}, f32, device());
  std::atomic<int> wrong = 0;
  int64_t before = stats().launches;
  auto work = [&] {
    for (int length = 1; length <= kShapes; ++length) {
      wrong += reals(next(x.slice(0, 0, length))) != Reals(length, 1);
    }
  };
  {
    std::vector<std::jthread> workers(kThreads);
    for (std::jthread& worker : workers) worker = std::jthread(work);
  }
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(stats().launches - before, kThreads * kShapes);
}

TEST_P(Functions, NameTheCauseOfAnErrorAndStayUsable) {
  Function add = jit([](Value a, Value b) { return a + b; }, {.name = "total"});
  Tensor x = sample({4, 3});
  EXPECT_THAT([&] { add(x, sample({5})); }, FailsWith("add: cannot broadcast f32[4,3] with f32[5]"));
  EXPECT_THAT([&] { add(x); }, FailsWith("total: the function takes 2 arguments, got 1"));
  EXPECT_THAT([&] { add(x, Tensor{}); }, FailsWith("total: argument 1 is an undefined tensor"));
  add.prepare(x, x.spec());
  EXPECT_THAT([&] { add(x, x.spec()); }, FailsWith("total: argument 1 is a Spec"));
  EXPECT_THAT([&] { add.into(x, x, x.spec()); }, FailsWith("total: argument 1 is a Spec"));
  if (device().is_cuda()) {
    EXPECT_THAT([&] { add(x, x.to(cpu)); }, FailsWith("argument 1 is on cpu, but argument 0 is on cuda:0"));
    EXPECT_THAT([&] { add.into(x.to(cpu), x, x); }, FailsWith("output 0 is on cpu"));
  }
  Value kept;
  jit([&](Value x) { return kept = x; })(x);
  EXPECT_THAT([&] { jit([&](Value x) { return x + kept; })(x); }, FailsWith("a Value from another trace"));
  check(add, {x, x});
}

TEST(Plans, NeedNoDeviceAndRefuseUnknownTargets) {
  Function function = jit([](Value x) { return exp(x); }, {.name = "growth"});
  Plan plan = function.plan_for("sm_90", Spec{{1000}, bf16});
  ASSERT_EQ(plan.kernels().size(), 1);
  EXPECT_EQ(plan.kernels()[0].name(), "growth_kernel");
  EXPECT_EQ(plan.kernels()[0].bytes(), 4000);
  EXPECT_THAT(plan.kernels()[0].source(), HasSubstr("__global__"));
  EXPECT_THAT(fmt::format("{}", plan), HasSubstr("growth for sm_90: 1 kernel, 0 bytes of scratch"));
  for (const char* target : {"", "gpu", "sm_", "sm_70", "sm_90x", "sm_99999999999"}) {
    EXPECT_THAT([&] { function.plan_for(target, Spec{{4}}); }, FailsWith("plan_for: unknown target"));
  }
  EXPECT_THAT([&] { function.plan_for("avx2", Spec{{-4}}); }, FailsWith("negative extent"));
}

TEST(Plans, SetTheirBytesBesideTheFloorsAndCountBusyLanes) {
  const Plan stepwise = eager([](Value x) { return exp(-x); }).plan_for("avx2", Spec{{1024}});
  EXPECT_EQ(stepwise.bytes_over_floor(), 2);
  EXPECT_EQ(stepwise.kernels()[0].busy_lanes(), 1);
  EXPECT_THAT(to_string(stepwise), HasSubstr("2.00 times the floor's bytes"));
  for (const char* target : {"avx2", "sm_90"})
    EXPECT_LT(jit([](Value x) { return -x; }).plan_for(target, Spec{{3}}).kernels()[0].busy_lanes(), 0.5);
}

class Dumps : public OpsTest {
 protected:
  ~Dumps() override { fs::remove_all(folder); }

  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file()) names.insert(entry.path().lexically_relative(folder));
    }
    return names;
  }

  fs::path folder = fs::path(testing::TempDir()) / fmt::format("fusewright_dumps_{}", getpid());
};
ON_EVERY_DEVICE(Dumps);

TEST_P(Dumps, HoldThePlanAndEachKernelsSourceAndListing) {
  Plan plan = jit([](Value x) { return exp(x); }, {.name = "growth"}).plan(sample({9}));
  plan.dump(folder);
  std::string source = device().is_cuda() ? "0_growth_kernel.cu" : "0_growth_kernel.ll";
  std::string listing = device().is_cuda() ? "0_growth_kernel.ptx" : "0_growth_kernel.s";
  EXPECT_THAT(files(), ElementsAre(source, listing, "plan.txt"));
  EXPECT_EQ(read_file(folder / "plan.txt"), to_string(plan));
  EXPECT_EQ(read_file(folder / source), plan.kernels()[0].source());
}

TEST_P(Dumps, AnOddNameStaysOutOfPathsAndSource) {
  Function function = jit([](Value x) { return -x; }, {.name = "../9 a/{}*/\n\"\xc3\xa9"});
  Tensor x = sample({9});
  check(function, {x});
  function.plan(x).dump(folder);
  EXPECT_THAT(files(), testing::Each(testing::MatchesRegex("0_a_+kernel\\.[a-z]+|plan\\.txt")));
  EXPECT_EQ(files().size(), 3);
}

TEST_P(Dumps, TheEnvironmentsStayInTheirFolderWhateverTheName) {
  Tensor x = sample({9});
  const ScopedVariable dumps("FUSEWRIGHT_DUMP", folder / "inner");
  for (const std::string& name : {std::string(".."), std::string("/up/../..\\\n#error"),
                                  std::string("a\0b", 3), std::string("llvm.trap"), std::string(5000, 'n')}) {
    Function function = jit([](Value x) { return -x; }, {.name = name});
    check(function, {x});
    EXPECT_TRUE(Exactly(vjp(function)({x}, {Tensor{}}, {x}), reals(function(x))));
  }
  EXPECT_THAT(files(), testing::Each(testing::MatchesRegex("inner/[a-z0-9_]+/[a-z0-9_]+\\.[a-z]+")));
  EXPECT_THAT(files(), testing::Contains(testing::EndsWith("plan.txt")).Times(10));
}

TEST_P(Dumps, AFolderThatCannotBeWrittenIsAnError) {
  Plan plan = jit([](Value x) { return -x; }).plan(sample({9}));
  fs::create_directories(folder / "taken" / "plan.txt");
  std::ofstream(folder / "file") << "in the way";
  EXPECT_THAT([&] { plan.dump(folder / "file" / "below"); }, FailsWith("dump: cannot write to"));
  EXPECT_THAT([&] { plan.dump(folder / "taken"); }, FailsWith("dump: cannot write to"));
}

TEST_P(Dumps, TheEnvironmentAsksForOneOfEachPlanWithNewKernels) {
  Function function = jit([](Value x) { return -x; }, {.name = "negate"});
  const ScopedVariable dumps("FUSEWRIGHT_DUMP", folder);
  for (int length : {9, 9, 11}) function(sample({length}));
  function(sample({9}, f64));
  EXPECT_THAT(files(), testing::Contains(testing::MatchesRegex("negate_[0-9_]+/plan\\.txt")).Times(2));
}

}  // namespace
}  // namespace fusewright::test
