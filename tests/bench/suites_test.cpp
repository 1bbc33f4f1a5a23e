#include <algorithm>
#include <map>
#include <set>

#include "bench/calls.h"
#include "bench/cli/cases.h"
#include "support/backends.h"

namespace fusewright::test {
namespace {

size_t kernels(const cli::Case& chosen, const std::vector<bench::Call>& calls, const std::string& target) {
  size_t count = 0;
  for (const Plan& plan : bench::plans_for(target, calls, specs_of(chosen, cpu)))
    count += plan.kernels().size();
  return count;
}

Spec input(const std::string& name, int position) {
  return std::get<Spec>(specs_of(cli::cases_named(name).front(), cpu)[position]);
}

class Suites : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(, Suites, testing::Values("avx2", "sm_90"),
                         [](const auto& info) { return info.param; });

TEST_P(Suites, EveryPointwiseCaseIsOneKernel) {
  for (const cli::Case& chosen : cli::pointwise_suite()) {
    EXPECT_EQ(kernels(chosen, chosen.workload.fused, GetParam()), 1) << chosen.name();
  }
}

TEST_P(Suites, EveryMicroCaseIsOneKernelButAViewAndASplitSum) {
  for (int variant = 0; variant < 4; ++variant) {
    for (const cli::Case& chosen : cli::micro_suite({{}, (variant & 1) != 0, (variant & 2) != 0})) {
      const size_t count = kernels(chosen, chosen.workload.fused, GetParam());
      if (chosen.op == "sum") {
        // A transposed operand adds a stage: tiles are summed along one axis, and their totals after that.
        EXPECT_THAT(count,
                    testing::AllOf(testing::Ge(1), testing::Le(chosen.shape.ends_with("_transpose") ? 3 : 2)))
            << chosen.name();
      } else {
        EXPECT_EQ(count, chosen.op == "view" ? 0 : 1) << chosen.name();
      }
    }
  }
}

TEST_P(Suites, EveryNormCaseIsOneKernelFusedAndSeveralEager) {
  for (const cli::Case& chosen : cli::norm_suite()) {
    if (chosen.op.ends_with("_bwd")) continue;
    EXPECT_EQ(kernels(chosen, chosen.workload.fused, GetParam()), 1) << chosen.name();
    EXPECT_GE(kernels(chosen, chosen.workload.eager, GetParam()), 4) << chosen.name();
  }
}

TEST_P(Suites, EveryModelIsOneKernelUnlessItsReductionIsSplit) {
  // These reduce along a slow axis to too few results to fill a device, so statistics come first.
  // Channels-last groups take two stages of them, and the CPU's threads a launch each for mean and variance.
  const bool is_gpu = std::string_view(GetParam()).starts_with("sm_");
  const std::map<std::string, size_t> split{{"group_norm_silu_channels_last", is_gpu ? 4 : 5},
                                            {"softmax_axis0", 3}};
  for (const cli::Case& chosen : cli::models_suite()) {
    if (chosen.op.ends_with("_bwd")) continue;
    const size_t count = kernels(chosen, chosen.workload.fused, GetParam());
    EXPECT_GE(count, 1) << chosen.name();
    EXPECT_LE(count, split.contains(chosen.op) ? split.at(chosen.op) : 1) << chosen.name();
  }
}

TEST(Cases, ABackwardIsOneKernelAndAtMostOneThatFinishesItsColumnSums) {
  for (const auto& suite : {cli::norm_suite(), cli::models_suite()}) {
    for (const cli::Case& chosen : suite) {
      if (!chosen.op.ends_with("_bwd")) continue;
      const std::vector<Plan> plans = bench::plans_for("sm_90", chosen.workload.fused, specs_of(chosen, cpu));
      EXPECT_EQ(plans.at(0).kernels().size(), 1) << chosen.name();
      const std::vector<Plan::Kernel>& backward = plans.at(1).kernels();
      EXPECT_LE(backward.size(), 2) << chosen.name();
      EXPECT_TRUE(backward.size() == 1 || backward[1].bytes() < backward[0].bytes() / 4) << chosen.name();
    }
  }
}

TEST_P(Suites, DropoutIsOneKernelEachWayButForItsSums) {
  for (const cli::Case& chosen : cli::dropout_suite()) {
    if (!chosen.shape.starts_with("2x4096x4096_f16")) continue;
    // Each sum takes a small kernel to finish.
    const bool trains = chosen.op.ends_with("_bwd"), has_loss = chosen.op.ends_with("_loss_bwd");
    const int for_bias = chosen.shape.ends_with("_no_bias") ? 0 : 1;
    EXPECT_LE(kernels(chosen, chosen.workload.fused, GetParam()), trains ? 2 + has_loss + for_bias : 1)
        << chosen.name();
  }
}

TEST_P(Suites, ScansOfManyChannelsAreOneKernelEachWay) {
  for (const cli::Case& chosen : cli::scan_suite()) {
    if (!chosen.shape.starts_with("16x4096x512") && !chosen.op.starts_with("time_last")) continue;
    // The CPU would not choose chunks here. Forced to, it sums them up in a launch of their own.
    if (chosen.op.starts_with("chunk") && !std::string_view(GetParam()).starts_with("sm_")) continue;
    EXPECT_EQ(kernels(chosen, chosen.workload.fused, GetParam()), chosen.op.ends_with("_bwd") ? 2 : 1)
        << chosen.name();
  }
}

TEST(Cases, LookupsAndServingFormulasAreOneLaunchOnAGpu) {
  for (const char* name :
       {"indexed/embedding_layer_norm", "indexed/expert_rows", "indexed/token_logprobs",
        "serving/add_rms_norm_fp8_rows/8192x7168_bf16", "serving/silu_mul_fp8_groups/8192x14336_bf16",
        "serving/int4_dequantize/8192x3584_u8", "serving/qk_norm_rotary_cache/32x32x128_bf16",
        "serving/sample/8192x32000_bf16", "serving/silu_mul_nvfp4/8192x14336_bf16",
        "serving/expert_router/8192x128_bf16", "serving/selective_scan/32x1x4096_bf16",
        "serving/add_rms_norm_fp8_groups/1x7168_bf16", "serving/merge_attention/8192x32x128_bf16",
        "serving/selective_scan/4x2048x4096_bf16", "serving/add_rms_norm_fp8_groups/8192x7168_bf16"}) {
    const cli::Case chosen = cli::cases_named(name).front();
    EXPECT_EQ(kernels(chosen, chosen.workload.fused, "sm_90"), 1) << name;
  }
}

TEST(Cases, TheFloorOfACacheWriteCountsOnlyTheRowsAddressed) {
  const auto write = [](Value cache, Value slots, Value k) { return index_copy(cache, 0, slots, k); };
  const bench::BoundCall call(bench::workload(write, {}, {0}).fused[0],
                              {zeros({1000, 64}), tensor({7, 2}, {2}, i32), zeros({2, 64})});
  EXPECT_EQ(call.traffic().read, 2 * 4 + 2 * 64 * 4);
  EXPECT_EQ(call.traffic().written, 2 * 64 * 4);
}

TEST(Cases, NamesAreUniqueAndEverySuiteHasQuickCases) {
  std::set<std::string> names, quick;
  std::map<std::string, int> counts;
  for (const cli::Case& chosen : cli::all_cases({})) {
    EXPECT_TRUE(names.insert(chosen.name()).second) << chosen.name();
    ++counts[chosen.suite];
    if (chosen.quick) quick.insert(chosen.suite);
  }
  EXPECT_EQ(quick.size(), counts.size());
  EXPECT_EQ(counts["dropout"], 7 * 36);
  EXPECT_EQ(counts["pointwise"], 15 * 16);
  EXPECT_EQ(counts["norm"], 8 * 10);
}

TEST(Cases, ANameSelectsItsSizeAndVariant) {
  EXPECT_EQ(input("micro/add/100_transpose", 0).strides, Strides{});
  EXPECT_EQ(input("micro/add/100_transpose", 1).strides, (Strides{1, 100}));
  EXPECT_EQ(input("micro/add/100_broadcast", 1).shape, (Shape{1, 100}));
  EXPECT_EQ(input("micro/add/100_transpose_broadcast", 1).shape, (Shape{100, 1}));
  EXPECT_THAT([] { cli::cases_named("micro/add/0"); }, FailsWith("unknown case 'micro/add/0'"));
}

TEST(Cases, InputsAreDistinctRepeatableAndInTheirRange) {
  const cli::Case chosen = cli::cases_named("pointwise/add/medium3d").front();
  const auto values = [&](int i) {
    return std::get<Tensor>(arguments_of(chosen, cpu)[i]).to_vector<float>();
  };
  const std::vector<float> first = values(0);
  EXPECT_EQ(first, values(0));
  EXPECT_NE(first, values(1));
  EXPECT_THAT(std::ranges::min(first), testing::AllOf(testing::Ge(1), testing::Lt(1.1)));
  EXPECT_THAT(std::ranges::max(first), testing::AllOf(testing::Gt(16.9), testing::Le(17)));
}

}  // namespace
}  // namespace fusewright::test
