#pragma once

// Targets, from devices and from users' names.

#include <fusewright/spec.h>

#include <string_view>

#include "compiler/target.h"

namespace fusewright::runtime {

/// Throws, with the cause and the remedy, if kernels cannot run on the device.
Target target_of(Device device);

/// A CPU with such vectors, and the user's settings.
Target cpu_target(int vector_bytes);

/// A whole GPU of that generation.
Target gpu_target(int sm);

/// The target that users call "cpu", "avx2", "sm_90" and so on.
Target parse_target(std::string_view name);

}  // namespace fusewright::runtime
