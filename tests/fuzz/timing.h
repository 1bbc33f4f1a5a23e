#pragma once

// The fuzzer's timed mode, which looks for graphs that run far slower than they should.

#include "fuzz/tracer.h"

namespace fusewright::fuzz {

/// Compiles the kernels that timing the trial will need. An error is left for the timing to report.
void compile_for_timing(const Trial& trial, Device device);

class Timings {
 public:
  Timings(Device device, bool checks) : device_(device), checks_(checks) {}

  /// Checks and times the graph, and prints its line; for a cliff, also its source and its schedules.
  void add(uint64_t seed, const Experiment& experiment);
  /// Prints the shares of graphs within each limit, and returns whether all gave right results.
  bool summarize() const;

 private:
  /// The fused time over each yardstick.
  struct Ratios {
    uint64_t seed;
    double to_eager, to_planned, to_floor;
    bool is_bound_by_arithmetic;
  };

  Device device_;
  bool checks_;
  std::vector<Ratios> ratios_;
  int failures_ = 0;
};

}  // namespace fusewright::fuzz
