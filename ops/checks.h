#pragma once

// What operations require of their arguments. Errors start with the name of the operation in progress.

#include <fusewright/value.h>

#include <string_view>

namespace fusewright::ops {

/// Refuses the 8-bit floats.
void require_arithmetic(Value x);
/// Refuses all but f16, bf16, f32 and f64.
void require_floating(Value x);

/// Refuses a value that has axes; `role` is its name in the error.
void require_single(std::string_view role, Value value);

/// Refuses a number outside [low, high], or NaN: a constant now, and an argument at every call. The error
/// reads "`requirement`, got ...". Returns false for any other value, which only a kernel will know.
bool require_within(Value value, double low, double high, std::string_view requirement);

}  // namespace fusewright::ops
