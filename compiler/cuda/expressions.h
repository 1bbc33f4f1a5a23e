#pragma once

// Single steps as CUDA C.

#include <span>
#include <string>

#include "compiler/fusion/body.h"

namespace fusewright::cudagen {

/// How a type is spelled in a register, and in memory. There a boolean is a byte, which need not be 0 or 1.
std::string_view c_type(DType dtype);
std::string_view stored_type(DType dtype);
/// The template that holds neighbouring elements.
std::string_view pack_name(DType dtype);
/// An element that was read from memory, in its compute type; and a computed value, ready to be stored alone.
std::string c_loaded(DType dtype, const std::string& element, bool is_in_pack);
std::string c_stored(const fusion::Access& access, const std::string& value);
/// The type whose `narrow` rounds what the access stores.
std::string narrowing_type(const fusion::Access& access);

std::string c_literal(Number value, DType dtype);

/// Whether it converts an f32 to an i8 or a u8.
bool converts_to_byte(const fusion::Body& body, const fusion::Step& step);

/// An `Apply`, `Convert` or `Round` on operands that are primary expressions.
std::string c_expression(const fusion::Body& body, const fusion::Step& step,
                         std::span<const std::string> operands);

/// The helper type that accumulates a `Reduce` or a `GroupReduce`.
struct State {
  std::string type;
  std::string identity;
  int bytes;
};

State state_of(const fusion::Body& body, const fusion::Step& step, bool wide_indices);

/// Two partial results of a side reduction, merged.
std::string c_merge(const fusion::Step& reduction, const std::string& a, const std::string& b);

}  // namespace fusewright::cudagen
