#pragma once

// The op table and the conversions, on scalars and vectors alike.

#include "compiler/cpu/code.h"
#include "compiler/ir/op_table.h"

namespace fusewright::cpugen {

/// How a value is held in a register, and in memory. A boolean is a bit in one and a byte in the other.
Element register_element(DType dtype);
Element memory_element(DType dtype);

Value from_memory(const Value& stored, DType dtype);
/// `is_rounded` says that a 16-bit type already holds the value exactly.
Value to_memory(const Value& value, DType dtype, bool is_rounded = false);

/// `dtype` is that of the last operand.
Value apply_fn(ir::Fn fn, DType dtype, Operands operands, bool approximate = false);
Value convert(const Value& value, DType from, DType to);
Value round_to(const Value& value, DType narrow);
/// The bits of a float of type `real` as an integer, or such an integer as that float.
Value reinterpret(const Value& value, DType real);

}  // namespace fusewright::cpugen
