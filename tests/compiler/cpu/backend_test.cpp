#include "runtime/backend.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "support/ops.h"
#include "support/process.h"

namespace fusewright::test {
namespace {

using runtime::cpu_backend;
using testing::HasSubstr;

class CpuBackend : public OpsTest {
 protected:
  /// A kernel named `answer` that writes `value` into its first slot.
  static std::shared_ptr<const runtime::Kernel> answering(int value) {
    std::string source = fmt::format(
        "define void @answer(ptr %slots, i64 %first, i64 %last) {{\n store i64 {}, ptr %slots\n ret void\n}}",
        value);
    return cpu_backend().load(cpu_backend().compile(source, cpu_backend().target(cpu)), "answer", cpu);
  }

  static int64_t answer_of(const runtime::Kernel& kernel) {
    int64_t slot = 0;
    kernel.run({}, &slot);
    return slot;
  }
};

TEST_P(CpuBackend, KernelsOfOneNameCoexistAndAreFreedApart) {
  auto first = answering(1), second = answering(2);
  EXPECT_EQ(answer_of(*first), 1);
  first.reset();
  EXPECT_EQ(answer_of(*second), 2);
}

TEST_P(CpuBackend, BadCodeIsAnError) {
  Target target = cpu_backend().target(cpu);
  EXPECT_THAT([&] { cpu_backend().compile("define nonsense", target); },
              FailsWith("compile: invalid LLVM IR"));
  EXPECT_THAT([&] { cpu_backend().load("not an object file", "answer", cpu); }, FailsWith("load: "));
  EXPECT_THAT([&] { cpu_backend().load(cpu_backend().compile("", target), "absent", cpu); },
              FailsWith("absent"));
}

TEST_P(CpuBackend, ListingsUseTheWidthAskedForOnAnyHost) {
#ifndef __x86_64__
  GTEST_SKIP() << "the registers are x86's";
#endif
  Function function = define([](Value x) { return Values{x * x}; });
  for (auto [name, bytes, registers] : {std::tuple{"avx2", 32, "ymm"}, std::tuple{"avx512", 64, "zmm"}}) {
    std::string source = function.plan_for(name, Spec{{100}}).kernels()[0].source();
    EXPECT_THAT(*cpu_backend().listing(source, {.vector_bytes = bytes}), HasSubstr(registers));
  }
}

TEST_P(CpuBackend, TailsUseMaskedInstructions) {
#ifndef __x86_64__
  GTEST_SKIP() << "the instructions are x86's";
#endif
  Plan plan = define([](Value x) { return Values{x * x}; }).plan_for("avx2", Spec{{100}});
  EXPECT_THAT(*cpu_backend().listing(plan.kernels()[0].source(), {.vector_bytes = 32}),
              HasSubstr("vmaskmovps"));
}

TEST_P(CpuBackend, ThreadCountsOutOfRangeAreRefused) {
  for (int count : {0, -1, 1 << 20})
    EXPECT_THAT([&] { set_threads(count); }, FailsWith("set_threads: needs a count"));
}

TEST_P(CpuBackend, AForkedChildCompilesAndRunsOnOneThread) {
  if (is_sanitized()) GTEST_SKIP() << "the sanitizer's own allocator may be locked in the child";
  constexpr int kSecondsUntilHung = 60;
  Function increment = define([](Value x) { return Values{x + 1}; });
  Tensor x = zeros({1 << 20});
  int original = threads();
  set_threads(2);
  increment.into(x, x);

  std::atomic<bool> done = false;
  std::thread compiler([&] {
    while (!done) answering(0);
  });
  for (int round = 0; round < 5; ++round) {
    pid_t child = fork();
    if (child == 0) {
      alarm(kSecondsUntilHung);
      increment.into(x, x);
      _exit(threads() == 1 && reals(x.slice(0, -1, x.numel()))[0] == 2 && answer_of(*answering(7)) == 7 ? 0
                                                                                                        : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  done = true;
  compiler.join();
  set_threads(original);
}

INSTANTIATE_TEST_SUITE_P(, CpuBackend, testing::Values(Backend{cpu, false}), backend_name);

}  // namespace
}  // namespace fusewright::test
