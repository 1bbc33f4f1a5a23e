#pragma once

#include "compiler/cuda/scan_schedule.h"
#include "compiler/launch.h"

namespace fusewright::cudagen {

/// The scratch memory through which the parts of a split scan talk. It must be zero when the kernel starts.
int64_t board_bytes(const fusion::Body& body, const fusion::Recurrence& scan, const ScanSchedule& schedule);

Launch write_scan_kernel(const fusion::Body& body, const fusion::Recurrence& scan,
                         const ScanSchedule& schedule, const std::string& name);

}  // namespace fusewright::cudagen
