#pragma once

// The emulated GPU: its memory, and the running of one kernel. One thread uses it at a time.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/cuda/driver.h"

namespace emulator {

using fusewright::runtime::gpu::Result;

/// Thrown inside the emulator, and returned as a result at its boundary.
struct Failure {
  Result result;
  std::string cause;
};

/// What a compiled kernel exports; prelude.cuh has the same struct.
struct Entry {
  void (*call)(const uint64_t* slots);
  const int* parameter_sizes;  ///< Ends with a zero.
  int max_threads;
  char* image;   ///< Where the kernel's library starts.
  char* shared;  ///< Its uninitialised data, which is the `__shared__` arrays, and runs to `end`.
  char* end;
};

/// The live allocations: each one's size, by its address.
std::map<uintptr_t, size_t>& allocations();
bool is_allocated(uintptr_t address, size_t bytes);

/// Runs the blocks one after another, and each block's threads as fibers. A fault throws a `Failure`.
void run_kernel(const Entry& entry, unsigned blocks, unsigned threads, const std::vector<uint64_t>& slots);

}  // namespace emulator
