#pragma once

#include <fusewright/spec.h>

#include <string>
#include <vector>

namespace fusewright::cli {

/// The devices called "cpu" and "cuda"; one that cannot run kernels throws, with the cause and the remedy.
/// With no names, those that can.
std::vector<Device> usable_devices(const std::vector<std::string>& names);

/// "cpu", or an architecture such as "sm_90".
std::string target_name(Device device);

/// The bytes that can be allocated now. On the CPU, taking more may get the process killed.
int64_t available_memory(Device device);

}  // namespace fusewright::cli
