#pragma once

#include "compiler/cpu/code.h"
#include "compiler/ir/op_table.h"

namespace fusewright::cpugen {

/// What a function may leave out.
struct Shortcuts {
  bool is_rough = false;  ///< The result need only be good enough for 16 bits. No other changes any bit.
  bool is_never_negative = false, is_never_positive = false, is_at_most_one = false;  ///< Of the operand.
  bool is_added_to_one = false;                                                       ///< Of the result.
};

/// Whether `math_function` writes it inline, and does not call the C library for each lane.
bool has_formula(ir::Fn fn, DType dtype);
/// A primitive on floats that takes more than a few instructions, within 4 ULP unless it is rough.
Value math_function(ir::Fn fn, const Shortcuts& shortcuts, Operands operands);
/// C's `fmod`, which is exact. Only a quotient too large to be held exactly calls the C library.
Value truncated_remainder(const Value& a, const Value& b);

}  // namespace fusewright::cpugen
