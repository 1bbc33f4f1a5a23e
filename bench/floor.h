#pragma once

// The floor: hand-written kernels that move a given number of bytes and do nothing else.

#include <cstddef>

#include "bench/timing.h"
#include "bench/traffic.h"

namespace fusewright::bench {

/// Reads all of `source` and writes all of `target`, each rounded up to `kFloorUnitBytes`. What it writes
/// is the exclusive or of what it read, so no load can be dropped.
using Mover = std::function<void(const std::byte* source, std::byte* target)>;

/// A warp's widest access, and a whole number of the CPU loop's steps.
inline constexpr int64_t kFloorUnitBytes = 512;

/// The shapes to choose from. `target` starts a cache line, and has room for one unit even if nothing is to
/// be written.
std::vector<Mover> cpu_movers(Traffic traffic);
std::vector<Mover> gpu_movers(Traffic traffic, Device device);

/// The fastest mover, on buffers of its own that come from the same allocator as the contestants'.
Work best_floor(Traffic traffic, const Rotation& rotation);

}  // namespace fusewright::bench
