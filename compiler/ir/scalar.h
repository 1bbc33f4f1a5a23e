#pragma once

// Single elements on the host: rounding to a type, and their bytes in memory.

#include <fusewright/dtype.h>

namespace fusewright::ir {

/// The type in which values of `dtype` are computed.
constexpr DType compute_type(DType dtype) { return detail::info(dtype).compute; }
/// Whether the type is a float that is computed in f32, and so holds fewer digits than its values may have.
constexpr bool is_narrow(DType dtype) { return compute_type(dtype) != dtype; }

/// The value that a cast to `dtype` yields: floats round to nearest even (through f32 for the narrow ones),
/// integers wrap, and floats saturate into integers, NaN giving 0.
Number convert(Number number, DType dtype);

/// The greatest finite value of a float type.
double greatest_finite(DType dtype);

Number read_element(const void* address, DType dtype);
/// Converts, then writes.
void write_element(void* address, DType dtype, Number number);

/// The 64 bits of the i64 or f64 that holds the number.
int64_t bits_of(Number number);

}  // namespace fusewright::ir
