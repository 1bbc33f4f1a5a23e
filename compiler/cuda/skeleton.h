#pragma once

#include "compiler/cuda/registers.h"
#include "compiler/cuda/schedule.h"

namespace fusewright::cudagen {

/// The skeleton of maps and reductions: a thread finds its place, and then takes passes `first` to `last`
/// along its columns. `partials` places the states of a split reduction, or else the blocks' side reductions.
Launch write_kernel(const fusion::Body& body, const Schedule& schedule, const RegisterPlan& passes,
                    const PartialOffsets& partials, const std::string& name, int first, int last);

/// Merges the states that the parts of a split have left in that pass.
Launch write_condensing_kernel(const fusion::Body& body, const Schedule& split, const RegisterPlan& passes,
                               const PartialOffsets& partials, const std::string& name, int phase);

/// The scratch memory through which the parts of a split scan talk. It must be zero when the kernel starts.
int64_t board_bytes(const fusion::Body& body, const fusion::Recurrence& scan, const ScanSchedule& schedule);

Launch write_scan_kernel(const fusion::Body& body, const fusion::Recurrence& scan,
                         const ScanSchedule& schedule, const std::string& name);

/// The launches of a body that has a `ScatterSum`.
Launches write_scatter_sum(const fusion::Body& body, const Target& target, const std::string& name);

}  // namespace fusewright::cudagen
