#pragma once

// Kernels that do not depend on each other can be one launch, whose blocks each look up their task in a
// table. That saves a few microseconds for each, which is most of the time of a list of small tensors.

#include <set>

#include "compiler/launch.h"
#include "compiler/target.h"

namespace fusewright::cudagen {

/// A launch, with the buffers that decide what it may run beside.
struct Task {
  Launch launch;
  std::set<int> reads, writes;     ///< Two tasks that write one buffer write different elements.
  int family = 0;                  ///< Only tasks of one family may share a launch.
  std::set<int> large_reads = {};  ///< Those that L2 would not keep until another launch.
};

/// The launches, with their sources, that do the tasks, which are in an order in which they could run one by
/// one.
std::vector<Launch> share_launches(std::vector<Task> tasks, const Target& target);

}  // namespace fusewright::cudagen
