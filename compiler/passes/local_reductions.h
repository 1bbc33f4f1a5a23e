#pragma once

#include <span>

#include "compiler/ir/graph.h"

namespace fusewright::passes {

/// Rewrites each reduction or scan over a few elements as arithmetic on slices of its operand. It then
/// happens inside one thread, and any number of them share a kernel with each other and with a longer
/// reduction or a scan. With `at_any_size`, the choice does not depend on how many rows there are.
ir::Graph unroll_local_reductions(ir::Graph graph, std::span<const Strides> arguments, bool at_any_size);

}  // namespace fusewright::passes
