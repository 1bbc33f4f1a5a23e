#pragma once

#include "compiler/ir/graph.h"

namespace fusewright::passes {

/// Marks each sum that is a variance's or a softmax's, whoever typed it. Such a sum waits for a mean or a
/// maximum, but a target that would have to read the row twice for that can take both in one pass.
/// The mean of a variance goes through `exact_if_level`.
ir::Graph mark_statistics(const ir::Graph& graph);

/// The mean of a row of equal values is that value, but their sum over their count may round to another. This
/// mends `mean`, which is of `element` over `axes`, so that such a row centres to exactly zero.
ir::NodeId exact_if_level(ir::Graph& graph, ir::NodeId mean, ir::NodeId element,
                          const std::vector<int>& axes);

/// The subtraction beneath a marked sum: of x, and of its centre repeated.
const ir::Node& gap_of(const ir::Graph& graph, const ir::Node& statistic);

}  // namespace fusewright::passes
