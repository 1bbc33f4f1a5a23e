#pragma once

#include <fusewright/device.h>

namespace fusewright::runtime {

/// Memory for use on the current stream, from the user's allocator or the device's own pool.
std::shared_ptr<void> allocate(size_t bytes, Device device);

}  // namespace fusewright::runtime
