#include "runtime/targets.h"

#include <charconv>

#include "runtime/backend.h"
#include "runtime/environment.h"

namespace fusewright::runtime {

Target target_of(Device device) { return backend_for(device.is_cuda()).target(device); }

static void read_bytes(const char* variable, int64_t& bytes) {
  if (std::string setting = setting_of(variable); !setting.empty())
    bytes = parse_count(variable, setting, 0, INT64_MAX);
}

Target cpu_target(int vector_bytes) {
  Target target{.vector_bytes = vector_bytes};
  read_bytes("FUSEWRIGHT_UNCACHED_BYTES", target.uncached_bytes);
  return target;
}

Target gpu_target(int sm) {
  // The most that a block may have, by the CUDA programming guide's table of compute capabilities.
  const int shared_kib = sm < 80 ? 64 : sm == 80 || sm == 87 ? 163 : sm < 90 || sm >= 120 ? 99 : 227;
  Target target{.kind = Target::Kind::cuda,
                .sm = sm,
                .has_clusters = sm == kClusterSm,
                .overlaps_launches = sm == kClusterSm,
                .grid_shared_bytes = shared_kib << 10};
  read_bytes("FUSEWRIGHT_TAILORED_BYTES", target.tailored_bytes);
  return target;
}

Target parse_target(std::string_view name) {
  if (name == "cpu") return target_of(cpu);
  if (name == "avx2" || name == "avx512") return cpu_target(name == "avx2" ? 32 : 64);
  int sm = 0;
  const char* end = name.data() + name.size();
  if (!name.starts_with("sm_") || std::from_chars(name.data() + 3, end, sm).ptr != end || sm < kOldestSm) {
    throw Error("plan_for: unknown target '{}'; use cpu, avx2, avx512, or a GPU from sm_{} on", name,
                kOldestSm);
  }
  return gpu_target(sm);
}

}  // namespace fusewright::runtime
