#pragma once

#include "compiler/ir/graph.h"

namespace fusewright::passes {

/// Turns a scatter with only a few indices along its axis into comparisons and selects, which fuse with
/// anything, as the gradient of a label's logit must. The sum of a row that gets one element is then that
/// element. It leaves one whose base may already be in place, since that touches only the elements addressed.
ir::Graph select_small_scatters(ir::Graph graph);

}  // namespace fusewright::passes
