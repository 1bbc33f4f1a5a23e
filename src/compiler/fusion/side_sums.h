#pragma once

// A side sum adds a value over the rows of a kernel that reduces along them, as a norm's weight gradient
// does. It is taken in the same pass over memory: each block sums its own rows, and a tiny body adds those.

#include <map>

#include "compiler/fusion/body.h"

namespace fusewright::fusion {

/// The `Access::buffer` that stands for the group's scratch memory.
inline constexpr int kScratchBuffer = -1;

bool has_side_sums(const Body& body);

/// Whether a block can keep the body's side sums, if it has any, beside its row.
bool side_sums_fit(const Body& body);

/// The pass in which the stores at every point are made. Those that do not wait for the last reductions are
/// made beside them, which saves a pass; any earlier, they could overwrite an input that is still to be read.
int store_phase(const Body& body);

/// The body that adds up the blocks' sums. `offsets` gives, for each side sum's place in `body.stores`, the
/// byte in scratch where its `parts` rows begin. Each is a dense row of the summed value's type.
Body finish_side_sums(const Body& body, int64_t parts, const std::map<int, int64_t>& offsets);

}  // namespace fusewright::fusion
