#pragma once

// Memory may outlive the streams that used it, which are only known to exist while a `StreamGuard` holds
// them. So a stream's last guard leaves an event behind for whoever frees that memory later.

#include "runtime/cuda/driver.h"

namespace fusewright::runtime::gpu {

/// Whether a `StreamGuard` holds the stream, on any thread.
bool is_guarded(Stream stream);

/// The streams that have used one block of memory.
class BlockUsers {
 public:
  /// The block is allocated on the current stream.
  explicit BlockUsers(Device device);

  Device device() const { return device_; }
  /// Any thread that holds the block may call this.
  void add_current();
  /// Orders the current stream after them all, so that the block can be freed on it. Returns false if a
  /// capture is in the way, and must then be called again later. Needs a `ContextGuard`.
  bool hand_over();

 private:
  Device device_;
  Stream latest_;  ///< Spares most calls the lock.
  bool has_legacy_;
  std::vector<Stream> others_;
};

}  // namespace fusewright::runtime::gpu
