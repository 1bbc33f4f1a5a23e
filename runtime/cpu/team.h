#pragma once

// The threads that help a caller with CPU work.

#include <cstdint>

namespace fusewright::runtime {

inline constexpr int kMaxThreads = 1024;

/// Pieces of work that may be done in any order, and that throw nothing.
struct Job {
  void (*run)(const void* context, int64_t piece);
  const void* context;
  int threads;
  int pieces_per_thread;  ///< They are numbered through the first thread's share, then the second's.
};

/// Returns once every piece is done. The caller does all those that no helper has started, so it never waits
/// for a helper that is asleep, busy with another caller, or left behind by a `fork`.
void share_out(const Job& job);

}  // namespace fusewright::runtime
