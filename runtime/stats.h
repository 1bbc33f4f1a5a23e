#pragma once

#include <cstdint>

namespace fusewright::runtime {

enum class Counter { compilations, launches, plan_cache_hits, kernel_cache_hits, disk_cache_hits };

void count(Counter counter, int64_t amount = 1);

}  // namespace fusewright::runtime
