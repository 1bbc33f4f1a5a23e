// A few whole kernels are kept in golden/, so that a change in generated code shows in the diff.
// After a deliberate change, run the tests once with FUSEWRIGHT_UPDATE_GOLDEN=1.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/ops.h"

namespace fusewright::test {
namespace {

void expect_golden(const std::string& file, const Plan& plan, size_t kernels = 1) {
  std::filesystem::path folder = std::filesystem::path(GOLDEN_DIRECTORY);
  if (!exists(folder)) GTEST_SKIP() << "the source tree is not at " << folder;
  ASSERT_EQ(plan.kernels().size(), kernels);
  if (std::getenv("FUSEWRIGHT_UPDATE_GOLDEN")) std::ofstream(folder / file) << plan.kernels()[0].source();
  std::stringstream golden;
  golden << std::ifstream(folder / file).rdbuf();
  EXPECT_EQ(plan.kernels()[0].source(), golden.str());
}

TEST(GoldenKernels, BiasedActivation) {
  Function function =
      jit([](Value x, Value bias) { return hardswish(x + bias); }, {.name = "bias_hardswish"});
  std::vector<Spec> arguments = {{{512, 768}}, {{768}}};
  expect_golden("bias_hardswish.cu", function.plan_for("sm_90", arguments));
  expect_golden("bias_hardswish.ll", function.plan_for("avx2", arguments));
}

TEST(GoldenKernels, TransposedAdd) {
  Function function =
      jit([](Value a, Value b) { return a + transpose(b, 0, 1); }, {.name = "transposed_add"});
  expect_golden("transposed_add.cu", function.plan_for("sm_90", Spec{{512, 768}}, Spec{{768, 512}}));
}

TEST(GoldenKernels, RmsNorm) {
  Function function =
      jit([](Value x, Value weight) { return rms_norm(x, {.weight = weight}); }, {.name = "rms_norm"});
  expect_golden("rms_norm.cu", function.plan_for("sm_90", Spec{{512, 4096}, bf16}, Spec{{4096}, bf16}));
}

TEST(GoldenKernels, Scan) {
  Function function = jit([](Value x) { return cumsum(x, 1); }, {.name = "running_sum"});
  expect_golden("running_sum.cu", function.plan_for("sm_90", Spec{{64, 2048, 512}}));
}

TEST(GoldenKernels, FirstPassOfASplit) {
  Function function = jit([](Value x) { return sum(x * x, 0); }, {.name = "split_sum"});
  expect_golden("split_sum.cu", function.plan_for("sm_90", Spec{{1 << 24}}), 2);
}

TEST(GoldenKernels, SideSum) {
  Function function = jit([](Value x) { return std::tuple{x - sum(x, 1, {.keepdim = true}), sum(x, 0)}; },
                          {.name = "side_sum"});
  expect_golden("side_sum.cu", function.plan_for("sm_90", Spec{{4096, 1024}}), 2);
}

}  // namespace
}  // namespace fusewright::test
