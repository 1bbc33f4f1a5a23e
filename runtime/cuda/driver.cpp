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

constexpr ContextId kNoContext = -1;

/// What is learnt of one GPU.
struct Gpu {
  Lazy<Properties> properties;
  std::atomic<Context> context = nullptr;  ///< The primary one, which is never released.
  std::atomic<ContextId> context_id = kNoContext;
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
  // MPS may give a process fewer multiprocessors than the GPU reports. Drivers before 12.3 do not tell of it.
  int is_shared = !setting_of("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").empty();
  if (!is_shared) driver().device_attribute.unchecked(&is_shared, Attribute::shared_by_mps, handle);
  const bool cooperates = !is_shared && attribute(Attribute::cooperative_launch) != 0;
  return {.name = name,
          .sm = attribute(Attribute::major) * 10 + attribute(Attribute::minor),
          .multiprocessors = attribute(Attribute::multiprocessors),
          .l2_bytes = attribute(Attribute::l2_bytes),
          .memory_bytes = memory_bytes,
          .has_memory_pools = attribute(Attribute::memory_pools) != 0,
          .has_clusters = attribute(Attribute::clusters) != 0,
          .grid_shared_bytes = cooperates ? attribute(Attribute::most_shared_bytes) : 0};
}

/// Also starts it afresh after a reset.
Context retain_primary_context(Device device) {
  Context context = nullptr;
  driver().primary_context_retain(&context, handle_of(device));
  return context;
}

/// Whether a kernel went wrong, after which the driver gives this result for every call in its context.
bool is_fatal(Result result) {
  return result == Result::illegal_address || result == Result::launch_timeout ||
         result == Result::failed_assert || result == Result::ecc_uncorrectable ||
         (result >= Result::hardware_stack_error && result <= Result::launch_failed);
}

}  // namespace

void throw_driver_error(const char* symbol, Result result) {
  std::string message = fmt::format("cuda: {} failed: {}", symbol, explain(driver(), result));
  if (!is_fatal(result)) throw Error("{}", message);
  throw Error(
      "{}; {}. That is fatal to the CUDA context, so the GPU cannot be used until the process restarts; the "
      "CPU "
      "still can",
      message,
      result == Result::failed_assert ? "an assert failed in an earlier kernel, perhaps another library's, "
                                        "and standard error has its text"
                                      : "a kernel faulted, perhaps on a bad pointer given to `view`");
}

const Driver& driver() { return opened_driver.get(open_driver); }

bool is_driver_inherited() { return driver_is_inherited; }

const Properties& properties(Device device) {
  return gpu_at(device).properties.get([&] { return query(handle_of(device)); });
}

ContextGuard::ContextGuard(Device device) {
  Gpu& gpu = gpu_at(device);
  const Driver& api = driver();
  auto is_known = [&](Context context) {
    return api.context_id.unchecked(context, &id_) == Result::success && id_ == gpu.context_id;
  };
  // To ask for the identity of no context is an error, which compute-sanitizer would report.
  Context current = nullptr;
  api.context_get_current.unchecked(&current);
  if (current && is_known(current)) return;
  Context context = gpu.context;
  if (!context || !is_known(context)) {
    context = retain_primary_context(device);
    api.context_id(context, &id_);
    gpu.context = context;
    gpu.context_id = id_;
  }
  api.context_push(context);
  pushed_ = true;
}

ContextGuard::~ContextGuard() {
  Context popped = nullptr;
  if (pushed_) driver().context_pop.unchecked(&popped);
}

bool is_live(Device device, ContextId id) { return gpu_at(device).context_id == id; }

std::vector<Device> devices_in_use() {
  std::vector<Device> devices;
  const std::vector<Gpu>* all = driver_is_inherited ? nullptr : gpus.peek();
  for (int index = 0; all && index < std::ssize(*all); ++index) {
    if ((*all)[index].context) devices.push_back(cuda(index));
  }
  return devices;
}

}  // namespace fusewright::runtime::gpu
