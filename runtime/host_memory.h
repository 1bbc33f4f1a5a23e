#pragma once

#include <cstddef>
#include <memory>

namespace fusewright::runtime {

/// Host memory that starts on a cache line. Large blocks are reused, since fresh pages are slow to fault in.
std::shared_ptr<void> allocate_on_host(size_t bytes);

}  // namespace fusewright::runtime
