#include "bench/timing.h"

#include <fusewright/device.h>

#include <algorithm>
#include <cmath>

#include "bench/gpu.h"
#include "compiler/ir/shape.h"

namespace fusewright::bench {
namespace {

// Long enough that reading the clock does not show, and short enough that most batches miss an interrupt.
constexpr double kMinBatchMicroseconds = 200;
// A last-level cache takes several calls to hand itself over from the contestant that ran last. After only
// one, eager and fused, which share their inputs, were a tenth faster than the floor.
constexpr int64_t kMaxWarmUpCalls = 4;
// Calls that move more than this find little of it cached, however often they run.
constexpr int64_t kMaxWarmUpBytes = int64_t{128} << 20;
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
  const int64_t warm_ups = std::min(kMaxWarmUpCalls, kMaxWarmUpBytes / std::max<int64_t>(rotation.bytes, 1));
  work(0);
  int calls = 1;
  while (warm_ups > 0 && microseconds_per_call(work, calls) * calls < kMinBatchMicroseconds) calls *= 2;
  return [&work, warm_ups, calls]() -> Reading {
    for (int64_t call = 0; call < warm_ups; ++call) work(0);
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
  std::vector<int> order = ir::sequence(0, works.size());
  std::vector<std::vector<Reading>> readings(works.size());
  for (int round = 0; round < repeat; ++round) {
    for (int turn : order) readings[turn].push_back(batches[turn]());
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
