#pragma once

// Timing on a GPU.

#include "bench/timing.h"
#include "runtime/cuda/driver.h"

namespace fusewright::bench {

/// Whether the device is the tests' stand-in for a GPU.
bool is_emulated(Device device);

/// While it lives, the GPU's context is current, and so is a new stream, which unlike the default one can
/// be captured. Work queued before and after it is ordered with the work on that stream.
class PrivateStream {
 public:
  explicit PrivateStream(Device device);

 private:
  runtime::gpu::ContextGuard context_;
  std::shared_ptr<std::remove_pointer_t<Stream>> stream_;  // Outlives the guard, which uses it as it ends.
  StreamGuard current_;
};

/// `set_bytes` is the memory that one more set of buffers costs.
Rotation gpu_rotation(Device device, int64_t bytes, int64_t set_bytes);
/// Captures the calls as a graph on the current stream, whose replays are timed between events.
Batch gpu_batch(const Work& work, const Rotation& rotation);

}  // namespace fusewright::bench
