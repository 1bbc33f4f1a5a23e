#pragma once

#include "compiler/cpu/code.h"
#include "compiler/ir/op_table.h"

namespace fusewright::cpugen {

/// One of `exp` to `erf` in the op table. An f32 is computed inline, within 4 ULP unless it may be
/// `approximate`, and an f64 by the C library.
Value transcendental(ir::Fn fn, bool approximate, const Value& x);

/// Calls the C library on each lane. `name` is that of the f64 function.
Value library_function(std::string_view name, Operands operands);

}  // namespace fusewright::cpugen
