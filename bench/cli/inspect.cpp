#include "bench/calls.h"
#include "bench/cli/cases.h"
#include "bench/cli/commands.h"
#include "bench/cli/devices.h"
#include "runtime/backend.h"
#include "runtime/disk_cache.h"

namespace fusewright::cli {

namespace {

std::vector<Plan> plans_of(const DumpOptions& options) {
  const Case chosen = reshaped(cases_named(options.name), options.reshaping).front();
  const std::string target = options.target.empty() ? target_name(default_device()) : options.target;
  return bench::plans_for(target, options.eager ? chosen.workload.eager : chosen.workload.fused,
                          specs_of(chosen, cpu));
}

}  // namespace

void run_export(const DumpOptions& options) {
  for (const Plan& plan : plans_of(options)) plan.export_to(options.directory);
}

void run_dump(const DumpOptions& options) {
  const std::vector<Plan> plans = plans_of(options);
  for (size_t i = 0; i < plans.size(); ++i) {
    if (!options.directory.empty()) {
      plans[i].dump(plans.size() == 1 ? options.directory : fmt::format("{}/{}", options.directory, i));
      continue;
    }
    fmt::print("{}\n", plans[i]);
    for (const Plan::Kernel& kernel : plans[i].kernels()) fmt::print("{}\n", kernel.source());
  }
}

void run_info(std::string_view version) {
  fmt::print("fusewright {}\n", version);
  for (const runtime::Backend* backend : {&runtime::cpu_backend(), &runtime::cuda_backend()}) {
    for (const std::string& line : backend->describe()) fmt::print("{}\n", line);
  }
  const std::optional<runtime::DiskCache> cache = runtime::DiskCache::of_user();
  fmt::print("Cache: {}\n",
             cache ? cache->describe() : "off; set FUSEWRIGHT_CACHE_DIR to a folder to keep kernels on disk");
  fmt::print("Default device: {}\n", default_device());
}

}  // namespace fusewright::cli
