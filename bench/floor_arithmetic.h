#pragma once

// The second limit on a kernel's speed, beside the memory floor: the time that its arithmetic needs.

#include "compiler/ir/graph.h"

namespace fusewright::bench {

/// By the table of costs, in instructions on one f32 lane, with every node computed once. What a plan
/// computes again is its own fault.
double instructions_in(const ir::Graph& graph);

/// How many of those the CPU's threads do in a microsecond, by a timed loop of independent multiply-adds.
double cpu_instruction_rate();

}  // namespace fusewright::bench
