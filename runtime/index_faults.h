#pragma once

// How an index that is out of range gets from a kernel to the caller. The kernel leaves it in the place that
// it is given for that check, and carries on. On the CPU the call then throws. A GPU's places are in pinned
// host memory, where the next wait for the device finds them at no cost to it.

#include <fusewright/prepared.h>

#include "compiler/compile.h"

namespace fusewright::runtime {

/// The places for one run of a program.
class IndexFaults {
 public:
  IndexFaults(std::span<const IndexCheck> checks, Device device, Prepared::BadIndex on_gpu)
      : checks_(checks), device_(device), on_gpu_(on_gpu), found_(device.is_cuda() ? 0 : checks.size()) {}

  /// What a kernel gets for the address that lies `offset` bytes into `kFaultBuffer`.
  void* place(int64_t offset);
  /// Throws if a kernel has run on the CPU and found one.
  void throw_if_any() const;

 private:
  std::span<const IndexCheck> checks_;
  Device device_;
  Prepared::BadIndex on_gpu_;
  std::vector<int64_t> found_;
};

/// Throws one that the GPU's kernels have found, and forgets them all. It leaves those of a stream that
/// another `StreamGuard` holds for whoever waits for that stream.
void throw_index_faults(Device device);

}  // namespace fusewright::runtime
