#pragma once

#include <fusewright/device.h>

namespace fusewright::runtime::gpu {

/// GPU memory for use on the current stream. It is freed in stream order, after the work queued so far both
/// on this stream and on the one that is current then.
std::shared_ptr<void> allocate(size_t bytes, Device device);

}  // namespace fusewright::runtime::gpu
