#pragma once

#include <array>
#include <cstdint>

namespace fusewright::reference {

/// Philox4x32-10, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key);

/// What `ir::Random` gives the element at this row-major position.
int32_t random_bits(int64_t position, int64_t seed, int64_t salt, bool fine);

}  // namespace fusewright::reference
