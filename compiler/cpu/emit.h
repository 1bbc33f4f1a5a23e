#pragma once

#include <string>

#include "compiler/fusion/body.h"
#include "compiler/launch.h"
#include "compiler/target.h"

namespace fusewright::cpugen {

/// Chooses a schedule for the body and writes it as LLVM IR. `name` is an identifier.
Launches emit(const fusion::Body& body, const Target& target, const std::string& name);

}  // namespace fusewright::cpugen
