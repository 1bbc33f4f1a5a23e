#pragma once

// Single steps as CUDA C.

#include <span>
#include <string>

#include "compiler/fusion/body.h"

namespace fusewright::cudagen {

std::string_view c_type(DType dtype);
std::string c_literal(Number value, DType dtype);

/// An `Apply`, `Convert` or `Round` on operands that are primary expressions.
std::string c_expression(const fusion::Body& body, const fusion::Step& step,
                         std::span<const std::string> operands);

/// The helper type that accumulates a `Reduce`.
struct State {
  std::string type;
  std::string identity;
  int bytes;
};

State state_of(const fusion::Body& body, const fusion::Step& step, bool wide_indices);

}  // namespace fusewright::cudagen
