#pragma once

#include <cstdint>
#include <functional>

#include "compiler/launch.h"

namespace fusewright::runtime {

using CpuEntry = void (*)(const int64_t* slots, int64_t first_block, int64_t last_block);

/// Runs the launch's blocks, on as many threads as it and the user allow.
void run_on_threads(CpuEntry entry, const Launch& launch, const int64_t* slots);

/// Calls `work` with each number below `count`, on up to `threads` threads. If calls throw, so does this,
/// with the exception of the lowest number.
void for_each_on_threads(int threads, int64_t count, const std::function<void(int64_t)>& work);

}  // namespace fusewright::runtime
