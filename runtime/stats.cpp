#include "runtime/stats.h"

#include <fusewright/device.h>

#include <array>
#include <atomic>

namespace fusewright {
namespace {

// Each thread counts in a cache line of its own, so that a warm call needs no locked instruction. Tallies
// are never freed: one whose thread has ended passes, with its counts, to the next new thread.
struct alignas(64) Tally {
  std::array<std::atomic<int64_t>, sizeof(Stats) / sizeof(int64_t)> counts = {};
  std::atomic<bool> is_taken = true;
  Tally* next = nullptr;
};

std::atomic<Tally*> tallies = nullptr;
thread_local Tally* own_tally = nullptr;

[[gnu::cold]] Tally* take_tally() {
  struct Release {
    ~Release() { own_tally->is_taken = false; }
  };
  Tally* tally = tallies;
  while (tally && tally->is_taken.exchange(true)) tally = tally->next;
  if (!tally) {
    tally = new Tally;
    while (!tallies.compare_exchange_weak(tally->next, tally)) {
    }
  }
  thread_local Release at_thread_exit;
  return own_tally = tally;
}

int64_t total(runtime::Counter counter) {
  int64_t sum = 0;
  for (const Tally* tally = tallies; tally; tally = tally->next)
    sum += tally->counts[static_cast<size_t>(counter)];
  return sum;
}

}  // namespace

void runtime::count(Counter counter, int64_t amount) {
  std::atomic<int64_t>& value = (own_tally ? own_tally : take_tally())->counts[static_cast<size_t>(counter)];
  value.store(value.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

Stats stats() {
  using enum runtime::Counter;
  return {total(compilations), total(launches), total(plan_cache_hits), total(kernel_cache_hits),
          total(disk_cache_hits)};
}

}  // namespace fusewright
