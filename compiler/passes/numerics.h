#pragma once

#include "compiler/ir/graph.h"

namespace fusewright::passes {

/// Decides which multiplies become FMAs and which 16-bit operations may be approximate. Deciding on the
/// whole graph, before it is cut, gives a value the same bits in every kernel that recomputes it.
ir::Graph fix_numerics(const ir::Graph& graph);

}  // namespace fusewright::passes
