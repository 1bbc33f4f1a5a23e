#pragma once

#include <functional>

#include "runtime/backend.h"

namespace fusewright::runtime {

/// About how many kernels stay loaded when no function holds them.
inline constexpr size_t kMaxCachedKernels = 4096;

/// The launch's kernel on the device, compiled only if neither the process nor the disk cache has its code.
std::shared_ptr<const Kernel> kernel_for(const Launch& launch, const Target& target, Device device);

/// Gives `load` the source's code, from the disk cache or else from the compiler. If it throws on what the
/// disk held, it gets fresh code.
void load_code(const std::string& source, const Target& target,
               const std::function<void(const std::string& code)>& load);

}  // namespace fusewright::runtime
