// Compiling, loading and launching CUDA kernels.

#include "runtime/backend.h"

#include <atomic>
#include <list>

#include "runtime/cuda/capture.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/environment.h"
#include "runtime/kernel_cache.h"
#include "runtime/locks.h"
#include "runtime/targets.h"

namespace fusewright {
namespace runtime::gpu {
namespace {

/// The blocks of the largest cluster that the compiler may ask for.
constexpr int kClusterBlocks = 8;
// Above this a GPU is a whole one, whose groups of multiprocessors each hold such a cluster.
constexpr int kMostMultiprocessorsToProbe = 100;

/// A kernel's code in one context.
class LoadedCode {
 public:
  LoadedCode(const std::string& code, const std::string& name, Device device) : device_(device) {
    ContextGuard context(device);
    RelaxedCapture relaxed;
    context_ = context.id();
    driver().module_load(&module_, code.c_str());
    Result result = driver().module_get_function.unchecked(&function_, module_, name.c_str());
    if (result != Result::success) unload();
    driver().module_get_function.check(result);
  }
  ~LoadedCode() {
    if (!is_captured) unload();
  }
  LoadedCode(const LoadedCode&) = delete;
  LoadedCode& operator=(const LoadedCode&) = delete;

  ContextId context() const { return context_; }
  Func function() const { return function_; }

  /// A kernel must ask before it takes much dynamic shared memory.
  void allow_shared_bytes(int bytes) {
    if (bytes <= allowed_shared_bytes_) return;
    std::lock_guard lock(mutex_);
    if (bytes <= allowed_shared_bytes_) return;
    driver().function_set_attribute(function_, FunctionAttribute::most_dynamic_shared_bytes, bytes);
    allowed_shared_bytes_ = bytes;
  }

  std::atomic<bool> is_captured = false;  ///< A graph may replay it at any time, so it stays loaded.

 private:
  void unload() const {
    retire(device_, [device = device_, context = context_, module = module_] {
      if (is_live(device, context)) driver().module_unload(module);
    });
    release_retired();
  }

  Device device_;
  ContextId context_ = 0;
  Module module_ = nullptr;
  Func function_ = nullptr;
  Mutex mutex_;
  std::atomic<int> allowed_shared_bytes_ = 0;
};

class CudaKernel final : public Kernel {
 public:
  CudaKernel(std::string code, std::string name, Device device)
      : code_(std::move(code)), name_(std::move(name)), device_(device) {
    load_in(ContextGuard(device));
  }

  void run(const Launch& launch, int64_t* slots) const override {
    if (launch.blocks == 0) return;
    void* parameters[kMaxParameters];
    for (size_t i = 0; i < launch.parameters.size(); ++i) parameters[i] = slots + i;

    ContextGuard context(device_);
    LoadedCode* loaded = latest_.load(std::memory_order_acquire);
    if (loaded->context() != context.id()) loaded = load_in(context);
    Stream stream = current_stream();
    // The legacy stream cannot be captured.
    if (stream && !loaded->is_captured && is_capturing(stream)) loaded->is_captured = true;
    loaded->allow_shared_bytes(launch.shared_bytes);
    if (launch.cooperative) {
      driver().launch_cooperative(loaded->function(), launch.blocks, 1, 1, launch.threads, 1, 1,
                                  launch.shared_bytes, stream, parameters);
    } else if (launch.starts_early) {
      EarlyStart attribute;
      const LaunchConfig config{{static_cast<unsigned>(launch.blocks), 1, 1},
                                {static_cast<unsigned>(launch.threads), 1, 1},
                                static_cast<unsigned>(launch.shared_bytes),
                                stream,
                                &attribute,
                                1};
      driver().launch_with_attributes(&config, loaded->function(), parameters, nullptr);
    } else {
      driver().launch_kernel(loaded->function(), launch.blocks, 1, 1, launch.threads, 1, 1,
                             launch.shared_bytes, stream, parameters, nullptr);
    }
  }

 private:
  /// A reset of the GPU unloads all code.
  [[gnu::cold]] LoadedCode* load_in(const ContextGuard& context) const {
    ForkDelay delay;
    std::lock_guard lock(mutex_);
    if (!latest_ || latest_.load()->context() != context.id())
      latest_ = &loads_.emplace_back(code_, name_, device_);
    return latest_;
  }

  std::string code_, name_;
  Device device_;
  mutable std::mutex mutex_;
  mutable std::list<LoadedCode> loads_;  ///< Another thread may still be looking at an earlier one.
  mutable std::atomic<LoadedCode*> latest_ = nullptr;
};

/// A slice of a GPU may have too few multiprocessors side by side. The driver answers only for a kernel.
int largest_cluster(Device device, const Target& target) {
  int blocks = 0;
  load_code(R"(extern "C" __global__ void probe() {})", target, [&](const std::string& code) {
    const ContextGuard context(device);
    const LoadedCode probe(code, "probe", device);
    const LaunchConfig config{.grid = {kClusterBlocks, 1, 1}, .block = {1024, 1, 1}};
    driver().max_cluster_size(&blocks, probe.function(), &config);
  });
  return blocks;
}

bool runs_our_clusters(Device device, const Target& target) {
  const Properties& gpu = properties(device);
  // They exchange states by `st.async`, which came with CUDA 12.1.
  if (target.sm != kClusterSm || !gpu.has_clusters ||
      std::pair(nvrtc().major, nvrtc().minor) < std::pair(12, 1))
    return false;
  if (gpu.multiprocessors > kMostMultiprocessorsToProbe) return true;
  static Lazy<std::vector<Lazy<int>>> probed;
  Lazy<int>& blocks = probed.get([] { return std::vector<Lazy<int>>(driver().devices); })[device.index];
  return blocks.get([&] { return largest_cluster(device, target); }) >= kClusterBlocks;
}

void check_supported(Device device) {
  const Properties& gpu = properties(device);
  if (gpu.sm < kOldestSm) {
    throw Error("cuda: {} ({}) is sm_{}, and sm_{} or later is needed", device, gpu.name, gpu.sm, kOldestSm);
  }
}

/// The older generation that tests want every GPU to behave as, or 0.
int pretended_sm() {
  constexpr const char* kVariable = "FUSEWRIGHT_PRETEND_SM";
  const std::string setting = setting_of(kVariable);
  return setting.empty() ? 0 : static_cast<int>(parse_count(kVariable, setting, kOldestSm, 999));
}

/// A cooperative launch needs every multiprocessor, so it would wait for a collective on another stream to
/// end. Launchers of distributed jobs set `WORLD_SIZE`.
bool may_take_whole_gpu() {
  constexpr const char* kVariable = "FUSEWRIGHT_COOPERATIVE";
  if (const std::string setting = setting_of(kVariable); !setting.empty())
    return parse_count(kVariable, setting, 0, 1) == 1;
  return std::strtol(setting_of("WORLD_SIZE").c_str(), nullptr, 10) <= 1;
}

void describe_gpus(std::vector<std::string>& lines) {
  lines.push_back(fmt::format("CUDA driver: {}.{}", driver().version / 1000, driver().version % 1000 / 10));
  for (int index = 0; index < driver().devices; ++index) {
    const Properties& gpu = properties(cuda(index));
    lines.push_back(
        fmt::format("{}: {}, sm_{}, {} multiprocessors, {} MiB of L2, {} MiB of memory{}", cuda(index),
                    gpu.name, gpu.sm, gpu.multiprocessors, gpu.l2_bytes >> 20, gpu.memory_bytes >> 20,
                    gpu.sm < kOldestSm ? fmt::format("; too old, sm_{} is needed", kOldestSm) : ""));
  }
}

void describe_nvrtc(std::vector<std::string>& lines) {
  lines.push_back(fmt::format("NVRTC: {}.{} ({})", nvrtc().major, nvrtc().minor, nvrtc().path));
}

class CudaBackend final : public Backend {
 public:
  Target target(Device device) const override {
    check_supported(device);
    nvrtc();
    const Properties& gpu = properties(device);
    const int pretended = pretended_sm();
    if (pretended > gpu.sm)
      throw Error("FUSEWRIGHT_PRETEND_SM: {} is sm_{}, and cannot run code for sm_{}", device, gpu.sm,
                  pretended);
    Target target = gpu_target(pretended != 0 ? pretended : gpu.sm);
    target.multiprocessors = gpu.multiprocessors;
    target.grid_shared_bytes =
        may_take_whole_gpu() ? std::min(gpu.grid_shared_bytes, target.grid_shared_bytes) : 0;
    target.has_clusters = runs_our_clusters(device, target);
    // Such launches can be captured from CUDA 12.3 on.
    target.overlaps_launches = target.sm == kClusterSm && gpu.has_clusters && driver().version >= 12030;
    return target;
  }

  std::string compile(const std::string& source, const Target& target) const override {
    // A cubin runs only on its own generation, but the driver compiles older PTX.
    return target.sm == pretended_sm() ? compile_to_ptx(source, target.sm)
                                       : compile_to_binary(source, target.sm);
  }

  std::string recipe(const Target& target) const override {
    return binary_recipe(target.sm) + (target.sm == pretended_sm() ? " as PTX" : "");
  }

  std::shared_ptr<const Kernel> load(const std::string& code, const std::string& name,
                                     Device device) const override {
    return std::make_shared<CudaKernel>(code, name, device);
  }

  std::optional<std::string> listing(const std::string& source, const Target& target) const override {
    try {
      nvrtc();
    } catch (const Error&) {
      return std::nullopt;
    }
    return compile_to_ptx(source, target.sm);
  }

  std::vector<std::string> describe() const override {
    std::vector<std::string> lines;
    for (auto* describe_part : {describe_gpus, describe_nvrtc}) {
      try {
        describe_part(lines);
      } catch (const Error& error) {
        lines.emplace_back(error.what());
      }
    }
    return lines;
  }
};

}  // namespace
}  // namespace runtime::gpu

const runtime::Backend& runtime::cuda_backend() {
  static Lazy<gpu::CudaBackend> backend;
  return backend.get();
}

Device default_device() {
  if (runtime::gpu::is_driver_inherited()) return cpu;
  static runtime::Lazy<Device> device;
  return device.get([] {
    try {
      runtime::cuda_backend().target(cuda());
      return cuda();
    } catch (const Error&) {
      return cpu;
    }
  });
}

}  // namespace fusewright
