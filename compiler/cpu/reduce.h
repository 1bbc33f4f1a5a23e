#pragma once

// The skeletons for bodies with reductions. They work in stages: a pass over the reduced axes for each
// phase, then the stores at every point, and last the stores for each row, which may overwrite what the
// others read. A split schedule launches its kernel once for each stage.

#include "compiler/cpu/loops.h"

namespace fusewright::cpugen {

Work work_of_stage(const fusion::Body& body, int stage);
inline int row_store_stage(const fusion::Body& body) { return body.phases() + 1; }

/// Writes all that `block` does. `stage` is read only if the schedule is split.
void write_reduction(Context& context, Printer& printer, Loops& loops, const Value& block,
                     const Value& stage);

}  // namespace fusewright::cpugen
