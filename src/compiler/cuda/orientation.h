#pragma once

#include "compiler/cuda/schedule.h"

namespace fusewright::cudagen {

/// The first half of a schedule, which follows from the operands' layouts: which axes are the rows, and along
/// which side the vectors lie.
Schedule choose_orientation(const fusion::Body& body);

}  // namespace fusewright::cudagen
