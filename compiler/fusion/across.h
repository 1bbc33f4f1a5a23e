#pragma once

// A side sum adds a value over the rows of a kernel that reduces along them, as a norm's weight gradient
// does. It is taken in the same pass over memory: each block sums its own rows, and a tiny body adds those.

#include "compiler/fusion/body.h"

namespace fusewright::fusion {

bool has_side_sums(const Body& body);

/// Whether a block can keep the body's side sums, if it has any, beside its row.
bool side_sums_fit(const Body& body);

/// Makes room for `parts` dense rows of each side sum, in the summed value's type.
PartialOffsets reserve_side_sums(Launches& launches, const Body& body, int64_t parts);

/// The body that adds up those rows.
Body finish_side_sums(const Body& body, int64_t parts, const PartialOffsets& offsets);

}  // namespace fusewright::fusion
