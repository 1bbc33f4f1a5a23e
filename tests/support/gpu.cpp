#include "support/gpu.h"
#include "runtime/cuda/nvrtc.h"

#include <dlfcn.h>

#include <cstdlib>

namespace fusewright::test {

using namespace runtime::gpu;

OwnedStream new_stream(unsigned flags, Device device) {
  ContextGuard context(device);
  Stream stream = nullptr;
  driver().stream_create(&stream, flags);
  return {stream, driver().stream_destroy.unchecked};
}

CapturedGraph::CapturedGraph(const std::function<void()>& work, unsigned stream_flags)
    : stream_(new_stream(stream_flags)) {
  synchronize();
  ContextGuard context(cuda());
  driver().begin_capture(stream_.get(), CaptureMode::global);
  try {
    StreamGuard guard(stream_.get());
    work();
  } catch (const Error& error) {
    ADD_FAILURE() << "during capture: " << error.what();
  }
  runtime::gpu::Graph graph = nullptr;
  driver().end_capture(stream_.get(), &graph);
  GraphExec instance = nullptr;
  driver().graph_instantiate(&instance, graph, 0);
  driver().graph_destroy(graph);
  instance_ = {instance, driver().graph_exec_destroy.unchecked};
}

void CapturedGraph::replay() const {
  synchronize();
  ContextGuard context(cuda());
  driver().graph_launch(instance_.get(), stream_.get());
  driver().stream_synchronize(stream_.get());
}

HandWritten::HandWritten(const std::string& source) {
  const runtime::Backend& backend = runtime::cuda_backend();
  kernel_ = backend.load(backend.compile(source, backend.target(cuda())), "kernel", cuda());
}

void HandWritten::operator()(int64_t blocks, int threads, const std::vector<Tensor>& tensors) const {
  Launch launch;
  launch.parameters.resize(tensors.size());
  launch.blocks = blocks;
  launch.threads = threads;
  std::vector<int64_t> slots;
  slots.reserve(tensors.size());
  for (const Tensor& tensor : tensors) slots.push_back(reinterpret_cast<int64_t>(tensor.data()));
  kernel_->run(launch, slots.data());
}

emulator::Settings* emulator_settings() {
  const char* path = std::getenv("FUSEWRIGHT_LIBCUDA");
  void* library = path ? dlopen(path, RTLD_NOW) : nullptr;
  void* function = library ? dlsym(library, "emulator_own_settings") : nullptr;
  return function ? reinterpret_cast<decltype(&emulator::emulator_own_settings)>(function)() : nullptr;
}

void OnEmulator::SetUp() {
  OnBackend::SetUp();
  if (IsSkipped() || HasFailure()) return;
  if (properties(device()).name != "emulator") GTEST_SKIP() << "needs the emulator";
  synchronize();  // Frees what earlier tests retired, so that counts start from rest.
}

emulator::Counts OnEmulator::counts() {
  emulator::Counts counts;
  reinterpret_cast<decltype(&emulator::emulator_counts)>(dlsym(RTLD_DEFAULT, "emulator_counts"))(&counts);
  return counts;
}

void OnEmulator::inject(const char* symbol, Result result, int times, int after) {
  auto* function =
      reinterpret_cast<decltype(&emulator::emulator_inject)>(dlsym(RTLD_DEFAULT, "emulator_inject"));
  function(symbol, result, times, after);
}

void RealNvrtc::SetUp() {
  try {
    if (nvrtc().path.find("emulator") != std::string::npos) GTEST_SKIP() << "NVRTC is emulated";
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
}

}  // namespace fusewright::test
