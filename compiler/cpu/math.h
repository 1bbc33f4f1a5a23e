#pragma once

#include "compiler/cpu/code.h"
#include "compiler/ir/op_table.h"

namespace fusewright::cpugen {

/// One of `exp` to `erf` in the op table, within 4 ULP unless it may be `approximate`. Only the f64 `sin`,
/// `cos` and `erf` call the C library.
Value transcendental(ir::Fn fn, bool approximate, const Value& x);
Value power(const Value& base, const Value& exponent);
/// C's `fmod`, which is exact. Only a quotient too large to be held exactly calls the C library.
Value truncated_remainder(const Value& a, const Value& b);

}  // namespace fusewright::cpugen
