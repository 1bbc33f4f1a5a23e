#pragma once

// The skeletons for bodies with reductions. A split schedule launches its kernel once for each pass.

#include "compiler/cpu/loops.h"

namespace fusewright::cpugen {

/// Writes all that `block` does. `pass` is read only if the schedule is split.
void write_reduction(Context& context, Printer& printer, Loops& loops, const Value& block, const Value& pass);

}  // namespace fusewright::cpugen
