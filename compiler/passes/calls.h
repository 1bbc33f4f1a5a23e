#pragma once

// The one difference between fused and eager mode: what becomes of calls, and so where 16-bit values round.

#include "compiler/ir/graph.h"
#include "compiler/passes/layouts.h"

namespace fusewright::passes {

/// Fused mode: drops the calls, and rounds each returned 16-bit value for all of its users.
ir::Graph erase_calls(const ir::Graph& graph);

/// Eager mode: rounds and stores the result of every outermost call that is not just a view.
ir::Graph store_calls(const ir::Graph& graph, const std::vector<Layout>& layouts);

}  // namespace fusewright::passes
