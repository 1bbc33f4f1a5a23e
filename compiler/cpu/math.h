#pragma once

#include "compiler/cpu/code.h"
#include "compiler/ir/op_table.h"

namespace fusewright::cpugen {

/// A primitive on floats that takes more than a few instructions, within 4 ULP unless it may be
/// `approximate`. It is written inline, except where its cost in the op table says that an f64 calls the C
/// library.
Value math_function(ir::Fn fn, bool approximate, Operands operands);
/// C's `fmod`, which is exact. Only a quotient too large to be held exactly calls the C library.
Value truncated_remainder(const Value& a, const Value& b);

}  // namespace fusewright::cpugen
