#pragma once

#include <fusewright/plan.h>

#include "compiler/compile.h"

namespace fusewright::runtime {

Plan make_plan(const Program& program, std::string_view name, const Target& target);

/// The target that users call "cpu", "avx2", "sm_90" and so on.
Target parse_target(std::string_view name);

}  // namespace fusewright::runtime
