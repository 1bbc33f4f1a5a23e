#include "runtime/cuda/driver.h"

#include <atomic>
#include <cstdlib>
#include <mutex>

#include "runtime/cuda/library.h"

namespace fusewright::runtime::gpu {
namespace {

std::string explain(const Driver& api, Result result) {
  const char* text = nullptr;
  api.get_error_string.unchecked(result, &text);
  return fmt::format("{} (error {})", text ? text : "unknown error", static_cast<int>(result));
}

Driver open_driver() {
  const char* chosen = std::getenv("FUSEWRIGHT_LIBCUDA");
  Driver api;
  try {
    Library library(chosen && *chosen ? chosen : "libcuda.so.1");
#define FUSEWRIGHT_BIND(name, ...) library.bind(api.name.unchecked, api.name.symbol);
    FUSEWRIGHT_DRIVER_FUNCTIONS(FUSEWRIGHT_BIND)
#undef FUSEWRIGHT_BIND
  } catch (const Error& error) {
    throw Error(
        "cuda: no usable NVIDIA driver ({}); install one for CUDA 12 or later, or set FUSEWRIGHT_LIBCUDA to "
        "its libcuda.so.1",
        error.what());
  }
  Result result = api.init.unchecked(0);
  if (result == Result::success) result = api.get_version.unchecked(&api.version);
  if (result == Result::success) result = api.device_count.unchecked(&api.devices);
  if (result != Result::success) {
    throw Error("cuda: the NVIDIA driver did not start: {}; check nvidia-smi and CUDA_VISIBLE_DEVICES",
                explain(api, result));
  }
  return api;
}

/// What is learnt of one GPU, each part on first use.
struct Gpu {
  std::mutex mutex;
  std::optional<Properties> properties;
  std::atomic<Context> context = nullptr;
};

/// Null until a GPU is asked for, and never freed.
std::atomic<Gpu*> gpus = nullptr;

Gpu& gpu_at(Device device) {
  int count = driver().devices;
  if (!device.is_cuda() || device.index < 0 || device.index >= count) {
    throw Error("cuda: there is no GPU {}; the driver sees {}", device, count);
  }
  static Gpu* const all = gpus = new Gpu[count];
  return all[device.index];
}

int handle_of(Device device) {
  int handle = 0;
  driver().device_get(&handle, device.index);
  return handle;
}

Properties query(int handle) {
  auto attribute = [&](Attribute which) {
    int value = 0;
    driver().device_attribute(&value, which, handle);
    return value;
  };
  char name[256] = {};
  driver().device_name(name, sizeof name - 1, handle);
  size_t memory_bytes = 0;
  driver().device_total_memory(&memory_bytes, handle);
  return {.name = name,
          .sm = attribute(Attribute::major) * 10 + attribute(Attribute::minor),
          .multiprocessors = attribute(Attribute::multiprocessors),
          .l2_bytes = attribute(Attribute::l2_bytes),
          .memory_bytes = memory_bytes,
          .has_memory_pools = attribute(Attribute::memory_pools) != 0};
}

Context primary_context(Device device) {
  Gpu& gpu = gpu_at(device);
  if (Context known = gpu.context) return known;
  // Threads that race here get the same context, which is never released.
  Context context = nullptr;
  driver().primary_context_retain(&context, handle_of(device));
  return gpu.context = context;
}

}  // namespace

void throw_driver_error(const char* symbol, Result result) {
  throw Error("cuda: {} failed: {}", symbol, explain(driver(), result));
}

const Driver& driver() {
  static const auto* const opened = new Opened(open_driver);
  return opened->get();
}

const Properties& properties(Device device) {
  Gpu& gpu = gpu_at(device);
  std::lock_guard lock(gpu.mutex);
  if (!gpu.properties) gpu.properties = query(handle_of(device));
  return *gpu.properties;
}

ContextGuard::ContextGuard(Device device) {
  Context wanted = primary_context(device);
  Context current = nullptr;
  driver().context_get_current(&current);
  pushed_ = current != wanted;
  if (pushed_) driver().context_push(wanted);
}

ContextGuard::~ContextGuard() {
  Context popped = nullptr;
  if (pushed_) driver().context_pop.unchecked(&popped);
}

std::vector<Device> devices_in_use() {
  std::vector<Device> devices;
  Gpu* all = gpus;
  for (int index = 0; all && index < driver().devices; ++index) {
    if (all[index].context) devices.push_back(cuda(index));
  }
  return devices;
}

}  // namespace fusewright::runtime::gpu
