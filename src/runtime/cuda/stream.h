#pragma once

// Memory may outlive the stream it was allocated on, which is only known to exist while a `StreamGuard`
// holds it. So the last guard leaves an event behind for whoever frees that memory later.

#include "runtime/cuda/driver.h"

namespace fusewright::runtime::gpu {

/// Notes that a block was allocated on the current stream.
void add_block(Device device);

/// Orders the current stream after `stream`, so that a block from there can be freed on it, and forgets the
/// block. Returns false, having done nothing, if either stream is capturing. Needs a `ContextGuard`.
bool take_over_block(Stream stream);

}  // namespace fusewright::runtime::gpu
