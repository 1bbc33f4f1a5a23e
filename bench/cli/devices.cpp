#include "bench/cli/devices.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "runtime/cuda/driver.h"
#include "runtime/targets.h"

namespace fusewright::cli {
namespace {

int64_t available_host_memory() {
  int64_t bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  std::ifstream meminfo("/proc/meminfo");
  for (std::string word; meminfo >> word;) {
    if (int64_t kib = 0; word == "MemAvailable:" && meminfo >> kib) bytes = kib << 10;
  }
  // A container may allow less than the machine has.
  if (int64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) bytes = std::min(bytes, limit);
  return bytes;
}

}  // namespace

std::vector<Device> usable_devices(const std::vector<std::string>& names) {
  std::vector<Device> devices;
  std::string causes;
  for (const auto& [name, device] : {std::pair{"cuda", cuda()}, std::pair{"cpu", cpu}}) {
    if (!names.empty() && std::ranges::find(names, name) == names.end()) continue;
    try {
      runtime::target_of(device);
      devices.push_back(device);
    } catch (const Error& error) {
      if (!names.empty()) throw Error("bench: cannot use -d {}: {}", name, error.what());
      causes += fmt::format("\n{}", error.what());
    }
  }
  if (devices.empty()) throw Error("bench: no device can run kernels:{}", causes);
  return devices;
}

std::string target_name(Device device) {
  return device.is_cuda() ? fmt::format("sm_{}", runtime::target_of(device).sm) : "cpu";
}

int64_t available_memory(Device device) {
  if (!device.is_cuda()) return available_host_memory();
  const runtime::gpu::ContextGuard context(device);
  size_t free = 0, total = 0;
  runtime::gpu::driver().mem_get_info(&free, &total);
  return static_cast<int64_t>(free);
}

}  // namespace fusewright::cli
