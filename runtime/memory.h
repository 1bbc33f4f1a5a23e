#pragma once

#include <fusewright/device.h>

namespace fusewright::runtime {

/// Memory for use on the current stream, from the user's allocator or the device's own pool.
std::shared_ptr<void> allocate(size_t bytes, Device device);
/// The same from this allocator, whose answer is checked.
std::shared_ptr<void> allocate_from(const Allocator& allocator, size_t bytes, Device device);

}  // namespace fusewright::runtime
