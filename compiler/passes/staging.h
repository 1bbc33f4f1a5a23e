#pragma once

#include "compiler/passes/layouts.h"
#include "compiler/target.h"

namespace fusewright::passes {

/// Splits a large reduction over several axes in two, where no single order of those axes reads memory well:
/// when a short reduced axis is fastest and a kept one comes next, as in a channels-last group norm, or, on
/// a GPU, when two operands disagree on the fastest axis. The first stage then has a column or
/// a tiled schedule, and the second is tiny. It does the same where the first stage can share the pass of a
/// reduction over fewer axes.
ir::Graph stage_reductions(ir::Graph graph, std::span<const Strides> arguments, const Target& target);

/// Stores each reduction that reads no argument of the greatest rank, as the norm of a weight does. Whether
/// it shared a kernel with the rows of a batch would otherwise depend on how many there are.
ir::Graph store_batchless_reductions(const ir::Graph& graph);

}  // namespace fusewright::passes
