#pragma once

#include <functional>

#include "runtime/backend.h"
#include "runtime/digest.h"

namespace fusewright::runtime {

/// About how many kernels stay loaded when no function holds them. CUDA's driver takes 50 KB for each, and
/// loads a new one more slowly for each that it has; the disk cache brings one back in under a millisecond.
inline constexpr size_t kMaxCachedKernels = 1024;

/// A loaded kernel for each launch. Those whose code neither the process nor the disk cache has are compiled
/// side by side.
std::vector<std::shared_ptr<const Kernel>> kernels_for(std::span<const Launch> launches, const Target& target,
                                                       Device device);

/// Gives `load` the source's code, from the disk cache or else from the compiler. If it throws on what the
/// disk held, it gets fresh code.
void load_code(const std::string& source, const Target& target,
               const std::function<void(const std::string& code)>& load);

}  // namespace fusewright::runtime
