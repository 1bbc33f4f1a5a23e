#pragma once

// What tests can ask of the emulated driver, beyond the real one's interface.

#include <functional>

#include "runtime/cuda/driver.h"

namespace emulator {

struct Counts {
  int allocations = 0;  ///< Live.
  int modules = 0;      ///< Loaded.
  int programs = 0;     ///< NVRTC's, not yet destroyed.
  int synchronizations = 0;
  int event_waits = 0;
  int refusals = 0;  ///< Calls that broke a rule, including those whose result nobody read.
};

struct Settings {
  fusewright::runtime::gpu::Result start = {};  ///< What `cuInit` returns.
  int driver_version = 13000;
  int nvrtc_major = 13;
  int nvrtc_minor = 0;
  int multiprocessors = 132;
  int largest_cluster = 0;  ///< It only answers queries, since blocks run one at a time.
  /// As on a GPU: the launch succeeds, and every later call fails. Otherwise only the launch fails.
  bool faults_are_fatal = false;
  /// May hold a compile up, and fails it by returning a log.
  std::function<std::string()> before_compile;
};

extern "C" {
/// To be changed only while no other thread is in the emulator.
Settings* emulator_own_settings();
void emulator_counts(Counts* counts);
/// Lets `after` calls of the driver's `symbol` pass, and makes the next `times` return `result`.
void emulator_inject(const char* symbol, fusewright::runtime::gpu::Result result, int times, int after);
}

}  // namespace emulator
