// The emulator compiles kernels as host code, so only the real NVRTC shows that they are CUDA for each GPU
// generation. scripts/test_nvrtc.sh runs these tests with its oldest and its newest version.

#include <filesystem>
#include <map>
#include <set>

#include "fuzz/coverage.h"
#include "fuzz/tracer.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/targets.h"
#include "support/files.h"
#include "support/gpu.h"

namespace fusewright::test {
namespace {

using Features = std::set<std::string>;

/// The kernel's lines of inline PTX, which one version or generation may have and another lack.
Features ptx_of(const Launch& launch) {
  Features features;
  const std::string& source = launch.source;
  for (size_t at = 0; (at = source.find(" asm", at)) != source.npos; ++at)
    features.insert(source.substr(at, source.find('\n', at) - at));

  return features;
}

Features ptx_and_schedule_of(const Launch& launch) {
  Features features = ptx_of(launch);
  for (const fuzz::ScheduleKind& kind : fuzz::schedule_kinds(/*is_cuda=*/true)) {
    for (std::string_view phrase : kind.phrases) {
      if (launch.schedule.find(phrase) != std::string::npos) features.emplace(phrase);
    }
  }
  return features;
}

/// A few short sources that, between them, have every feature of the trials' kernels. Planning a graph costs
/// a hundredth of compiling it.
std::vector<std::string> covering_sources(const std::vector<fuzz::Trial>& trials, const Target& target,
                                          Features (*features_of)(const Launch&)) {
  std::map<Features, std::string> shortest;
  for (const fuzz::Trial& trial : trials) {
    for (const Launch& launch : fuzz::launches_of(trial, target)) {
      std::string& source = shortest[features_of(launch)];
      if (source.empty() || launch.source.size() < source.size()) source = launch.source;
    }
  }
  Features covered;
  auto gain = [&](const auto& candidate) {
    const auto& [features, source] = candidate;
    return std::ranges::count_if(features, [&](auto& feature) { return !covered.contains(feature); }) /
           static_cast<double>(source.size());
  };
  std::vector<std::string> sources;
  for (auto best = shortest.begin(); gain(*(best = std::ranges::max_element(shortest, {}, gain))) > 0;) {
    covered.insert(best->first.begin(), best->first.end());
    sources.push_back(best->second);
  }

  return sources;
}

class GeneratedCuda : public RealNvrtc {
 protected:
  static void expect_compiled(const std::string& source, int sm) {
    try {
      EXPECT_THAT(runtime::gpu::compile_to_binary(source, sm),
                  testing::HasSubstr(runtime::gpu::makes_cubins_for(sm) ? "\177ELF" : ".entry"));
    } catch (const Error& error) {
      ADD_FAILURE() << error.what() << source;
    }
  }
};

TEST_F(GeneratedCuda, TheGoldenKernelsCompile) {
  const std::filesystem::path folder = GOLDEN_DIRECTORY;
  if (!exists(folder)) GTEST_SKIP() << "the source tree is not at " << folder;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
    if (path.extension() == ".cu") expect_compiled(read_file(path), 90);
  }
}

TEST_F(GeneratedCuda, FuzzedKernelsCompileToCubinsForEachGeneration) {
  constexpr int kGraphs = 300, kGraphsPerHugeOne = 3;
  constexpr int64_t kHugeElements = 1 << 25;  // Some schedules are only for operands past a GPU's cache.
  std::vector<fuzz::Trial> trials;
  for (int seed = 0; seed < kGraphs; ++seed) {
    const bool is_huge = seed % kGraphsPerHugeOne == 0;
    trials.push_back(
        fuzz::prepare(is_huge ? fuzz::draw_large_recipe(seed, "", kHugeElements) : fuzz::draw_recipe(seed))
            .trial);
  }
  const int newest = runtime::gpu::makes_cubins_for(kClusterSm) ? kClusterSm : 89;
  for (const std::string& source : covering_sources(trials, runtime::gpu_target(newest), ptx_and_schedule_of))
    expect_compiled(source, newest);
  // The other generations have no schedules of their own, but take other branches of the helpers.
  for (const std::string& source : covering_sources(trials, runtime::gpu_target(kOldestSm), ptx_of)) {
    for (int sm : {75, 80, 89, 100, 120}) {
      if (sm != newest && runtime::gpu::makes_cubins_for(sm)) expect_compiled(source, sm);
    }
  }
}

}  // namespace
}  // namespace fusewright::test
