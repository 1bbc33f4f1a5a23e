#pragma once

// Plans, for both targets, the passes that a body takes along its rows.

#include "compiler/fusion/body.h"

namespace fusewright::fusion {

/// What one pass along a row is for.
struct Pass {
  std::vector<StepId> reductions = {};  ///< The row reductions that it accumulates.
  std::vector<StepId> values = {};      ///< What those, or the scan, take at each point.
  std::vector<Store> stores = {};
  std::vector<Store> across = {};  ///< The stores of the reductions across rows that it accumulates.

  bool has_work() const { return !values.empty() || !stores.empty() || !across.empty(); }
  /// All that it needs at a point.
  std::vector<StepId> roots(const Body& body) const;
  /// Those of its loads, and then of its stores, if it starts from memory.
  std::vector<int> accesses(const Body& body) const;
};

/// One pass for each phase, and then two more: one for the stores at every point, and one for the stores
/// made once for each row, which come last since they may overwrite what the others read. Any may have no
/// work. A scan's first pass sums up a stretch of time, and its second takes the steps.
std::vector<Pass> plan_passes(const Body& body);

/// The pass in which the stores at every point are made. Those that do not wait for the last reductions are
/// made beside them, which saves a pass; any earlier, they could overwrite an input that is still to be read.
int store_phase(const Body& body);

/// The steps that a pass needs, each list in order.
struct Needs {
  std::vector<StepId> computed;
  std::vector<StepId> held;  ///< Taken from an earlier pass, so nothing beneath them is needed.
};

/// Goes down from `roots` to the first steps that are held. `is_held` is a target's answer to whether a step
/// is at hand and worth holding. Reductions and a scan's states count as computed, with nothing beneath them.
Needs needs_of(const Body& body, const std::vector<StepId>& roots,
               const std::function<bool(StepId)>& is_held = {});

}  // namespace fusewright::fusion
