#pragma once

// A side reduction merges a value across the rows of a kernel that reduces along them, as a norm's weight
// gradient does. It is taken in the same pass over memory: each block merges its own rows, and a tiny body
// merges the blocks' results. It may keep some of the kept axes, as a sum for each sample does. Those divide
// the rows into sets, and a block stays within one set.

#include <bit>

#include "compiler/fusion/body.h"
#include "compiler/target.h"

namespace fusewright::fusion {

/// The axes that every side reduction merges across, or none if the body has no such reduction. In an
/// arranged body they are the last of the kept axes.
AxisSet across_axes(const Body& body);
inline bool has_side_reductions(const Body& body) { return across_axes(body) != 0; }
/// How many of the kept axes come before those.
inline int set_axes(const Body& body) {
  return has_side_reductions(body) ? std::countr_zero(across_axes(body)) : 0;
}

/// Whether a block can hold the body's side reductions, if it has any, beside its row.
bool side_reductions_fit(const Body& body, const Target& target);

/// Makes room for a dense row of each side reduction's type for each of the blocks.
PartialOffsets reserve_side_reductions(Launches& launches, const Body& body, int64_t blocks);

/// The bodies that merge those rows, which come set by set.
std::vector<Body> finish_side_reductions(const Body& body, int64_t blocks, const PartialOffsets& offsets);

}  // namespace fusewright::fusion
