#pragma once

// What tests can ask of the emulated driver, beyond the real one's interface.

#include "runtime/cuda/driver.h"

namespace emulator {

struct Counts {
  int allocations = 0;  ///< Live.
  int modules = 0;      ///< Loaded.
  int synchronizations = 0;
  int event_waits = 0;
  int refusals = 0;  ///< Calls that broke a rule, including those whose result nobody read.
};

extern "C" {
void emulator_counts(Counts* counts);
/// Makes the next `times` calls of the driver's `symbol` return `result`.
void emulator_inject(const char* symbol, fusewright::runtime::gpu::Result result, int times);
}

}  // namespace emulator
