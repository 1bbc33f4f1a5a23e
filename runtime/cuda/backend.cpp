// Compiling, loading and launching CUDA kernels.

#include "runtime/backend.h"

#include <atomic>

#include "runtime/cuda/capture.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/locks.h"

namespace fusewright {
namespace runtime::gpu {
namespace {

class CudaKernel final : public Kernel {
 public:
  CudaKernel(const std::string& code, const std::string& name, Device device) : device_(device) {
    ContextGuard context(device);
    RelaxedCapture relaxed;
    driver().module_load(&module_, code.c_str());
    Result result = driver().module_get_function.unchecked(&function_, module_, name.c_str());
    if (result != Result::success) unload();
    driver().module_get_function.check(result);
  }

  ~CudaKernel() override {
    if (!captured_) unload();
  }

  void run(const Launch& launch, int64_t* slots) const override {
    if (launch.blocks == 0) return;
    void* parameters[kMaxParameters];
    for (size_t i = 0; i < launch.parameters.size(); ++i) parameters[i] = slots + i;

    ContextGuard context(device_);
    Stream stream = current_stream();
    // The legacy stream cannot be captured.
    if (stream && !captured_ && is_capturing(stream)) captured_ = true;
    driver().launch_kernel(function_, launch.blocks, 1, 1, launch.threads, 1, 1, 0, stream, parameters,
                           nullptr);
  }

 private:
  void unload() const {
    retire(device_, [module = module_] { driver().module_unload(module); });
    release_retired();
  }

  Device device_;
  Module module_ = nullptr;
  Func function_ = nullptr;
  mutable std::atomic<bool> captured_ = false;  ///< A graph may replay it at any time, so it stays loaded.
};

void check_supported(Device device) {
  const Properties& gpu = properties(device);
  if (gpu.sm < kOldestSm) {
    throw Error("cuda: {} ({}) is sm_{}, and sm_{} or later is needed", device, gpu.name, gpu.sm, kOldestSm);
  }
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
    return {.kind = Target::Kind::cuda,
            .sm = gpu.sm,
            .multiprocessors = gpu.multiprocessors,
            .has_clusters = gpu.sm == kClusterSm && gpu.has_clusters};
  }

  std::string compile(const std::string& source, const Target& target) const override {
    return compile_to_binary(source, target.sm);
  }

  std::string recipe(const Target& target) const override { return binary_recipe(target.sm); }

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
