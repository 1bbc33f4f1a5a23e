#include "runtime/cpu/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "compiler/ir/shape.h"
#include "runtime/locks.h"

namespace fusewright::runtime {
namespace {

/// Version 2 keeps both numbers in one file, and version 1 in two. No quota reads as "max" or as -1.
int within_quota_of(const std::filesystem::path& group, int most) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>(std::min<int64_t>(most, ir::ceil_div(quota, period)))
                                 : most;
}

}  // namespace

int cores_within_quota(int most, const std::filesystem::path& root) {
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is like "4:cpu,cpuacct:/a/b", or in version 2 "0::/a/b".
  for (std::string number, controllers, path;
       getline(groups, number, ':') && getline(groups, controllers, ':') && getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    most = within_quota_of(group, most);
    for (const std::filesystem::path& name : std::filesystem::path(path).relative_path())
      most = within_quota_of(group /= name, most);
  }
  return most;
}

int usable_cores() {
  static Lazy<int> quota;
  cpu_set_t allowed;
  // The call fails only on a machine with more cores than a set holds.
  int cores = sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  return std::min(cores, quota.get([] { return cores_within_quota(CPU_SETSIZE); }));
}

}  // namespace fusewright::runtime
