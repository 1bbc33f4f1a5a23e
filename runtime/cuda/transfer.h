#pragma once

// Runs of bytes to, from and on a GPU, in the order of the current stream.

#include <fusewright/spec.h>

#include <cstddef>

namespace fusewright::runtime::gpu {

/// These wait for the copy, so they are refused during capture.
void upload(void* to, const void* from, size_t bytes, Device device);
void download(void* to, const void* from, size_t bytes, Device device);

/// These only queue the work.
void copy(void* to, const void* from, size_t bytes, Device device);
void clear(void* to, size_t bytes, Device device);

}  // namespace fusewright::runtime::gpu
