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

}  // namespace fusewright::passes
