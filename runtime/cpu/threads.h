#pragma once

#include <cstdint>

#include "compiler/launch.h"

namespace fusewright::runtime {

using CpuEntry = void (*)(const int64_t* slots, int64_t first_block, int64_t last_block);

/// Gives each thread an equal share of the launch's blocks, and waits for them.
void run_on_threads(CpuEntry entry, const Launch& launch, const int64_t* slots);

}  // namespace fusewright::runtime
