#pragma once

#include "compiler/cuda/passes.h"

namespace fusewright::cudagen {

/// The one CUDA skeleton: a thread finds its place, and then takes passes `first` to `last` along its
/// columns. `partials` places the states of a split reduction, or else the blocks' side sums.
Launch write_kernel(const fusion::Body& body, const Schedule& schedule, const Passes& passes,
                    const PartialOffsets& partials, const std::string& name, int first, int last);

}  // namespace fusewright::cudagen
