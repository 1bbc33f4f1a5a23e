#pragma once

#include <filesystem>

namespace fusewright::runtime {

/// How many threads the process can run at once, within its CPU affinity and its control groups' quotas.
int usable_cores();

/// The tightest quota, in whole cores, of the process's control group and of those above it; `most` if there
/// is none. /proc and /sys are sought under `root`.
int cores_within_quota(int most, const std::filesystem::path& root = "/");

}  // namespace fusewright::runtime
