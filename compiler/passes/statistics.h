#pragma once

#include "compiler/ir/graph.h"

namespace fusewright::passes {

/// Marks each sum that is a variance's or a softmax's, whoever typed it. Such a sum waits for a mean or a
/// maximum, but a target that would have to read the row twice for that can take both in one pass.
ir::Graph mark_statistics(const ir::Graph& graph);

/// The subtraction beneath a marked sum: of x, and of its centre repeated.
const ir::Node& gap_of(const ir::Graph& graph, const ir::Node& statistic);

}  // namespace fusewright::passes
