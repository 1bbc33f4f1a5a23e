#pragma once

// One timing method for every contestant.

#include <fusewright/bench.h>

#include <chrono>
#include <functional>

namespace fusewright::bench {

/// Does the work once, on the given set of buffers.
using Work = std::function<void(int set)>;

/// Times one batch of calls. The answer, in microseconds a call, may have to wait for the device, so it is
/// asked for only once every batch is queued.
using Reading = std::function<double()>;
using Batch = std::function<Reading()>;

/// How the calls of one case are batched. All its contestants share it, so that they are equally warm.
struct Rotation {
  Device device;
  int64_t bytes;  ///< The traffic of one call.
  int sets = 1;   ///< Of buffers, used in turn.
  int calls = 1;  ///< GPU: in each graph; a multiple of `sets`.
};

/// Times each of `works` `repeat` times, taking turns, and fills in the quantiles.
std::vector<Result> time_interleaved(const std::vector<Work>& works, const Rotation& rotation, int repeat);

/// The median time for which a call keeps the host, when the device's queue has room.
double host_time(const Work& work, const Rotation& rotation);

/// Interpolates linearly between the sorted values.
double quantile(std::vector<double> values, double fraction);

template <class F>
double microseconds_of(const F& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace fusewright::bench
