#pragma once

// The op table and the conversions, on scalars and vectors alike.

#include "compiler/cpu/math.h"

namespace fusewright::cpugen {

/// How a value is held in a register, and in memory. A boolean is a bit in one and a byte in the other.
Element register_element(DType dtype);
Element memory_element(DType dtype);

/// What is known of the 16 bits that an f32 has beyond a bf16's, from the least to the most.
enum class LowBits : uint8_t { any, zero_in_nans, zero };

Value from_memory(const Value& stored, DType dtype);
Value to_memory(const Value& value, DType dtype, LowBits low_bits = LowBits::any);

/// `dtype` is that of the last operand.
Value apply_fn(ir::Fn fn, DType dtype, Operands operands, const Shortcuts& shortcuts = {});
Value convert(const Value& value, DType from, DType to);
Value round_to(const Value& value, DType narrow, LowBits low_bits);
/// The bits of a float of type `real` as an integer, or such an integer as that float.
Value reinterpret(const Value& value, DType real);

}  // namespace fusewright::cpugen
