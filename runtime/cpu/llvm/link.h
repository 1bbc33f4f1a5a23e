#pragma once

#include "runtime/backend.h"

namespace fusewright::runtime {

/// Links an object file into this process. Each kernel has a session of its own, so names cannot clash,
/// and nothing is shared that would need a lock or an order of destruction.
std::shared_ptr<const Kernel> link_kernel(const std::string& object, const std::string& name);

}  // namespace fusewright::runtime
