#pragma once

#include "compiler/cuda/schedule.h"

namespace fusewright::cudagen {

/// The first half of a schedule, which follows from the operands' layouts: which axes are the rows, and along
/// which side the vectors lie.
Schedule choose_orientation(const fusion::Body& body);

/// Whether rows are shifted, and those that lie `col_width` apart are shifted alike.
bool has_regular_shifts(const fusion::Body& body, const Schedule& schedule);

}  // namespace fusewright::cudagen
