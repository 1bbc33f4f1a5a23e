#pragma once

#include <fusewright/value.h>

#include <string_view>

namespace fusewright::ops {

/// Refuses a number outside [low, high], or NaN: a constant now, and an argument at every call. The error
/// reads "`requirement`, got ...". Returns false for any other value, which only a kernel will know.
bool require_within(Value value, double low, double high, std::string_view requirement);

}  // namespace fusewright::ops
