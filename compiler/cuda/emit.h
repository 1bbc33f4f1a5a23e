#pragma once

#include <string>

#include "compiler/fusion/body.h"
#include "compiler/launch.h"
#include "compiler/target.h"

namespace fusewright::cudagen {

/// Chooses a schedule for the body and writes it as CUDA C. `name` is an identifier.
Launches emit(const fusion::Body& body, const Target& target, const std::string& name);

}  // namespace fusewright::cudagen
