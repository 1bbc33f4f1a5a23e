#pragma once

#include "compiler/ir/graph.h"

namespace fusewright::ir {

/// Whether the node's type and shape follow from its operands, which are in `graph`.
bool is_well_formed(const Graph& graph, const Node& node);

}  // namespace fusewright::ir
