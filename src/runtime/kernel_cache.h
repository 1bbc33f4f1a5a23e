#pragma once

#include "runtime/backend.h"

namespace fusewright::runtime {

/// The launch's kernel on the device, compiled only if no function in the process has the same source.
std::shared_ptr<const Kernel> kernel_for(const Launch& launch, const Target& target, Device device);

}  // namespace fusewright::runtime
