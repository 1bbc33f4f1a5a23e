#include "runtime/cpu/threads.h"

#include <fusewright/device.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "runtime/environment.h"

namespace fusewright {
namespace {

// OpenMP ends the process if it cannot start a thread, so absurd counts are refused.
constexpr int kMaxThreads = 1024;

std::atomic<int> chosen_threads = 0;

// OpenMP's workers do not survive a fork, and a child that waited for them would hang.
bool is_forked_child = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

int default_threads() {
  constexpr const char* kVariable = "FUSEWRIGHT_THREADS";
  const char* setting = std::getenv(kVariable);
  if (!setting || !*setting) return std::min(omp_get_num_procs(), kMaxThreads);
  return static_cast<int>(runtime::parse_count(kVariable, setting, 1, kMaxThreads));
}

}  // namespace

void set_threads(int count) {
  if (count < 1 || count > kMaxThreads)
    throw Error("set_threads: needs a count from 1 to {}, not {}", kMaxThreads, count);
  chosen_threads = count;
}

int threads() {
  if (is_forked_child) return 1;
  if (int unset = 0; chosen_threads == unset)
    chosen_threads.compare_exchange_strong(unset, default_threads());
  return chosen_threads;
}

void runtime::run_on_threads(CpuEntry entry, const Launch& launch, const int64_t* slots) {
  int count = std::min(launch.threads, threads());
  if (count == 1) return entry(slots, 0, launch.blocks);
  // The team is always whole: for a smaller one, OpenMP would end threads, and later start them again.
#pragma omp parallel for num_threads(threads()) schedule(static)
  for (int share = 0; share < count; ++share)
    entry(slots, launch.blocks * share / count, launch.blocks * (share + 1) / count);
}

}  // namespace fusewright
