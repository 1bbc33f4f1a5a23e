#pragma once

// An output may be the very same view as an input, with the result as if it were not.

#include "compiler/fusion/partition.h"

namespace fusewright::fusion {

/// Whether writing buffer `output` over buffer `input` could change what any group reads.
bool would_clobber(const std::vector<Group>& groups, int output, int input);

/// The group that copies a non-empty tensor of `shape` from one place to another.
Group copy_group(const Shape& shape, const Placement& from, const Placement& to);

}  // namespace fusewright::fusion
