#include "runtime/targets.h"

#include <charconv>

#include "runtime/backend.h"

namespace fusewright::runtime {

Target target_of(Device device) { return backend_for(device.is_cuda()).target(device); }

Target parse_target(std::string_view name) {
  if (name == "cpu") return target_of(cpu);
  if (name == "avx2" || name == "avx512") return {.vector_bytes = name == "avx2" ? 32 : 64};
  int sm = 0;
  const char* end = name.data() + name.size();
  if (!name.starts_with("sm_") || std::from_chars(name.data() + 3, end, sm).ptr != end || sm < kOldestSm) {
    throw Error("plan_for: unknown target '{}'; use cpu, avx2, avx512, or a GPU from sm_{} on", name,
                kOldestSm);
  }
  return {.kind = Target::Kind::cuda, .sm = sm, .has_clusters = sm == kClusterSm};
}

}  // namespace fusewright::runtime
