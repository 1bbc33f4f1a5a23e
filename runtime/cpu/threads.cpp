#include "runtime/cpu/threads.h"

#include <fusewright/device.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

#include "runtime/cpu/cores.h"
#include "runtime/cpu/team.h"
#include "runtime/environment.h"

namespace fusewright {
namespace {

using runtime::kMaxThreads;

// A thread that starts late, or shares its core, then delays the call by only a fraction of its share.
constexpr int kMaxPiecesPerThread = 8;

std::atomic<int> chosen_threads = 0;

// Forked workers usually come one for each core.
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { chosen_threads = 1; });

int default_threads() {
  constexpr const char* kVariable = "FUSEWRIGHT_THREADS";
  if (const char* ours = std::getenv(kVariable); ours && *ours)
    return static_cast<int>(runtime::parse_count(kVariable, ours, 1, kMaxThreads));
  // OpenMP's is a list, by depth of nesting. It is not ours to refuse.
  const long openmp = std::strtol(runtime::setting_of("OMP_NUM_THREADS").c_str(), nullptr, 10);
  return static_cast<int>(std::min<long>(openmp > 0 ? openmp : runtime::usable_cores(), kMaxThreads));
}

template <class Work>
void share_out(int threads, int pieces_per_thread, const Work& work) {
  auto run = [](const void* context, int64_t piece) { (*static_cast<const Work*>(context))(piece); };
  runtime::share_out({run, &work, threads, pieces_per_thread});
}

}  // namespace

void set_threads(int count) {
  if (count < 1 || count > kMaxThreads)
    throw Error("set_threads: needs a count from 1 to {}, not {}", kMaxThreads, count);
  chosen_threads = count;
}

int threads() {
  if (int unset = 0; chosen_threads == unset)
    chosen_threads.compare_exchange_strong(unset, default_threads());
  return chosen_threads;
}

void runtime::run_on_threads(CpuEntry entry, const Launch& launch, const int64_t* slots) {
  const int count = std::min(launch.threads, threads());
  const int each =
      count == 1 || launch.prefers_long_runs ? 1 : std::min(launch.threads / count, kMaxPiecesPerThread);
  fusewright::share_out(count, each,
                        [entry, slots, blocks = launch.blocks, pieces = count * each](int64_t piece) {
                          entry(slots, blocks * piece / pieces, blocks * (piece + 1) / pieces);
                        });
}

void runtime::for_each_on_threads(int threads, int64_t count, const std::function<void(int64_t)>& work) {
  threads = static_cast<int>(std::clamp<int64_t>(count, 1, threads));
  std::vector<std::exception_ptr> failures(count);
  fusewright::share_out(threads, static_cast<int>(ir::ceil_div(count, threads)), [&](int64_t number) {
    try {
      if (number < count) work(number);
    } catch (...) {
      failures[number] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace fusewright
