#pragma once

#include <fusewright/device.h>

namespace fusewright::runtime::gpu {

/// GPU memory for use on the current stream. It is freed in stream order, after the work queued so far on
/// this stream, on those that were noted to use it, and on the one that is current then.
std::shared_ptr<void> allocate(size_t bytes, Device device);

/// Notes that the current stream uses the memory, if it came from `allocate`.
void note_use(const std::shared_ptr<const void>& memory);

}  // namespace fusewright::runtime::gpu
