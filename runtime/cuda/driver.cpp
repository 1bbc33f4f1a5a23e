#include "runtime/cuda/driver.h"

#include <pthread.h>

#include "runtime/cuda/library.h"
#include "runtime/environment.h"
#include "runtime/locks.h"

namespace fusewright::runtime::gpu {
namespace {

std::string explain(const Driver& api, Result result) {
  const char* text = nullptr;
  api.get_error_string.unchecked(result, &text);
  return fmt::format("{} (error {})", text ? text : "unknown error", static_cast<int>(result));
}

Driver open_driver() {
  std::string chosen = setting_of("FUSEWRIGHT_LIBCUDA");
  Driver api;
  try {
    Library library(chosen.empty() ? "libcuda.so.1" : chosen);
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
  if (api.version / 1000 < kOldestCudaMajor) {
    throw Error("cuda: the NVIDIA driver is for CUDA {}.{}; install one for CUDA {} or later",
                api.version / 1000, api.version % 1000 / 10, kOldestCudaMajor);
  }
  return api;
}

Lazy<Driver> opened_driver;

bool driver_is_inherited = false;
[[maybe_unused]] const int kDriverAtFork =
    pthread_atfork(nullptr, nullptr, [] { driver_is_inherited = opened_driver.peek() != nullptr; });

/// What is learnt of one GPU.
struct Gpu {
  Lazy<Properties> properties;
  Lazy<Context> context;  ///< The primary one, which is never released.
};

Lazy<std::vector<Gpu>> gpus;

Gpu& gpu_at(Device device) {
  if (driver_is_inherited) {
    throw Error(
        "cuda: a GPU cannot be used in a process that was forked after CUDA started; fork earlier, or start "
        "a new program");
  }
  int count = driver().devices;
  if (!device.is_cuda() || device.index < 0 || device.index >= count) {
    throw Error("cuda: there is no GPU {}; the driver sees {}", device, count);
  }
  return gpus.get([&] { return std::vector<Gpu>(count); })[device.index];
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
          .has_memory_pools = attribute(Attribute::memory_pools) != 0,
          .has_clusters = attribute(Attribute::clusters) != 0};
}

Context primary_context(Device device) {
  return gpu_at(device).context.get([&] {
    Context context = nullptr;
    driver().primary_context_retain(&context, handle_of(device));
    return context;
  });
}

/// Whether a kernel went wrong, after which the driver gives this result for every call in its context.
bool is_fatal(Result result) {
  return result == Result::illegal_address || result == Result::launch_timeout ||
         (result >= Result::hardware_stack_error && result <= Result::launch_failed);
}

}  // namespace

void throw_driver_error(const char* symbol, Result result) {
  constexpr std::string_view kFatal =
      "; a kernel faulted, perhaps on a bad pointer given to `view`. That is fatal to the CUDA context, so "
      "the GPU cannot be used until the process restarts; the CPU still can";
  throw Error("cuda: {} failed: {}{}", symbol, explain(driver(), result), is_fatal(result) ? kFatal : "");
}

const Driver& driver() { return opened_driver.get(open_driver); }

bool is_driver_inherited() { return driver_is_inherited; }

const Properties& properties(Device device) {
  return gpu_at(device).properties.get([&] { return query(handle_of(device)); });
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
  const std::vector<Gpu>* all = driver_is_inherited ? nullptr : gpus.peek();
  for (int index = 0; all && index < std::ssize(*all); ++index) {
    if ((*all)[index].context.peek()) devices.push_back(cuda(index));
  }
  return devices;
}

}  // namespace fusewright::runtime::gpu
