#pragma once

// For tests of what only a GPU has: streams, graphs, hand-written kernels, and the emulator's controls.

#include <functional>

#include "emulator/control.h"
#include "runtime/backend.h"
#include "support/backends.h"

namespace fusewright::test {

#define ON_CUDA(Fixture) \
  INSTANTIATE_TEST_SUITE_P(, Fixture, testing::Values(Backend{cuda(), false}), backend_name)

using OwnedStream = std::shared_ptr<CUstream_st>;
OwnedStream new_stream(unsigned flags = runtime::gpu::kStreamNonBlocking, Device device = cuda());

/// A graph of what `work` queues, captured in the strictest mode on a stream of its own.
class CapturedGraph {
 public:
  explicit CapturedGraph(const std::function<void()>& work, unsigned stream_flags = 0);
  /// Runs it, and waits.
  void replay() const;

 private:
  OwnedStream stream_;
  std::shared_ptr<CUgraphExec_st> instance_;
};

/// CUDA C that defines `kernel`, whose parameters are pointers.
class HandWritten {
 public:
  explicit HandWritten(const std::string& source);
  void operator()(int64_t blocks, int threads, const std::vector<Tensor>& tensors) const;

 private:
  std::shared_ptr<const runtime::Kernel> kernel_;
};

/// Null unless the environment names the emulator. Asking does not start it.
emulator::Settings* emulator_settings();

/// Skips the test on a real GPU, which cannot be asked for counts or told to fail.
class OnEmulator : public OnBackend {
 protected:
  void SetUp() override;

  static emulator::Counts counts();
  /// Makes the driver's next `times` calls of `symbol` fail, once `after` more have passed.
  static void inject(const char* symbol, runtime::gpu::Result result, int times = 1, int after = 0);
};

/// Skips the test unless the real NVRTC is installed. It needs no GPU.
class RealNvrtc : public testing::Test {
 protected:
  void SetUp() override;
};

}  // namespace fusewright::test
