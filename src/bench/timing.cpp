#include "bench/timing.h"

#include <fusewright/device.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusewright::bench {
namespace {

// Long enough that reading the clock does not show, and short enough that most batches miss an interrupt.
constexpr double kMinBatchMicroseconds = 200;
// No processor keeps this much in its caches from one call to the next.
constexpr int64_t kUncachedBytes = int64_t{256} << 20;
// Few enough that the launches never wait for room in the GPU's queue.
constexpr int kMaxQueuedCalls = 32;
constexpr int kHostBatches = 7;

double microseconds_per_call(const Work& work, int calls) {
  const auto batch = [&] {
    for (int call = 0; call < calls; ++call) work(0);
  };
  return microseconds_of(batch) / calls;
}

Batch cpu_batch(const Work& work, const Rotation& rotation) {
  const bool cached = rotation.bytes < kUncachedBytes;
  work(0);
  int calls = 1;
  while (cached && microseconds_per_call(work, calls) * calls < kMinBatchMicroseconds) calls *= 2;
  return [&work, cached, calls]() -> Reading {
    // Takes the caches back from the contestant that ran last.
    if (cached) work(0);
    return [time = microseconds_per_call(work, calls)] { return time; };
  };
}

}  // namespace

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, values.size() - 1);
  return std::lerp(values[below], values[above], position - static_cast<double>(below));
}

std::vector<Result> time_interleaved(const std::vector<Work>& works, const Rotation& rotation, int repeat) {
  const auto make_batch = rotation.device.is_cuda() ? gpu_batch : cpu_batch;
  std::vector<Batch> batches;
  batches.reserve(works.size());
  for (const Work& work : works) batches.push_back(make_batch(work, rotation));

  // The order changes each round, so that none always inherits the cache that the same rival leaves.
  std::vector<size_t> order(works.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::vector<Reading>> readings(works.size());
  for (int round = 0; round < repeat; ++round) {
    for (size_t turn : order) readings[turn].push_back(batches[turn]());
    std::ranges::next_permutation(order);
  }

  std::vector<Result> results;
  for (const std::vector<Reading>& own : readings) {
    std::vector<double> times(own.size());
    std::ranges::transform(own, times.begin(), [](const Reading& reading) { return reading(); });
    results.push_back(
        {.time = quantile(times, 0.5), .p20 = quantile(times, 0.2), .p80 = quantile(times, 0.8)});
  }
  return results;
}

double host_time(const Work& work, const Rotation& rotation) {
  std::vector<double> times;
  for (int batch = 0; batch < kHostBatches; ++batch) {
    synchronize();
    // The first launch onto an idle stream is slower than the rest.
    work(0);
    times.push_back(microseconds_per_call(work, std::min(rotation.calls, kMaxQueuedCalls)));
  }
  synchronize();
  return quantile(times, 0.5);
}

}  // namespace fusewright::bench
