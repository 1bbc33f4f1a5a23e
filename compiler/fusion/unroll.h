#pragma once

// Unrolling makes several neighbouring points of the space into one, whose steps they share. The targets then
// never see an axis of 3, a select between two halves, or a tap of a stencil that is loaded four times.

#include "compiler/fusion/body.h"
#include "compiler/target.h"

namespace fusewright::fusion {

/// Unrolls each axis, wholly or in part, where that is clearly quicker or lets memory move in vectors.
Body unroll_axes(Body body, const Target& target);

/// What unrolling leaves of a short innermost axis: accesses that lie side by side in memory, and together
/// fill their stride along `axis`. Each list is in order of address. A target moves one as whole vectors.
/// With `takes_computed`, its loads may also have a guard or computed terms, if all have the same.
std::vector<std::vector<int>> find_bundles(const Body& body, int axis, bool takes_computed = false);

}  // namespace fusewright::fusion
