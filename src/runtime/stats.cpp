#include "runtime/stats.h"

#include <fusewright/device.h>

#include <array>
#include <atomic>

namespace fusewright {
namespace {

std::array<std::atomic<int64_t>, 4> counters;

std::atomic<int64_t>& at(runtime::Counter counter) { return counters[static_cast<size_t>(counter)]; }

}  // namespace

void runtime::count(Counter counter, int64_t amount) {
  at(counter).fetch_add(amount, std::memory_order_relaxed);
}

Stats stats() {
  using enum runtime::Counter;
  return {at(compilations), at(launches), at(plan_cache_hits), at(kernel_cache_hits)};
}

}  // namespace fusewright
