#pragma once

#include "runtime/cuda/driver.h"

namespace fusewright::bench {

/// Whether the device is the tests' stand-in for a GPU.
bool is_emulated(Device device);

/// While it lives, the GPU's context is current, and so is a new stream, which unlike the default one can
/// be captured. Work queued before and after it is ordered with the work on that stream.
class PrivateStream {
 public:
  explicit PrivateStream(Device device);
  ~PrivateStream();
  PrivateStream(const PrivateStream&) = delete;
  PrivateStream& operator=(const PrivateStream&) = delete;

 private:
  runtime::gpu::ContextGuard context_;
  Stream stream_;
  StreamGuard current_;
};

}  // namespace fusewright::bench
