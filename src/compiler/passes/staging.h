#pragma once

#include "compiler/passes/layouts.h"

namespace fusewright::passes {

/// Splits a large reduction over several axes in two, where no single order of those axes reads memory well:
/// when two operands disagree on the fastest axis, or when a short reduced axis is fastest and a kept one
/// comes next, as in a channels-last group norm. The first stage then has a tiled or a column schedule, and
/// the second is tiny.
ir::Graph stage_reductions(ir::Graph graph, std::span<const Strides> arguments);

}  // namespace fusewright::passes
