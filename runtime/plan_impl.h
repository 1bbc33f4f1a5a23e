#pragma once

#include <fusewright/plan.h>

#include "compiler/compile.h"

namespace fusewright::runtime {

Plan make_plan(const Program& program, std::string_view name, const Target& target);

}  // namespace fusewright::runtime
