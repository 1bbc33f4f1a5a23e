#pragma once

#include <fusewright/function.h>

#include "compiler/ir/graph.h"

namespace fusewright::ops {

/// What tracing needs to know of an argument. A number is 0-d, and boolean, i64 or f64.
struct ArgumentType {
  DType dtype;
  Shape shape;
  bool is_number = false;
};

/// Runs the lambda on one `Input` or `Scalar` for each argument, and records what it does. No output is a
/// number: a returned float becomes a 0-d f32. Throws if the argument count is wrong.
ir::Graph trace(const detail::Definition& definition, const std::vector<ArgumentType>& arguments);

/// Runs the lambda inside the trace in progress, with the same check of the argument count.
std::vector<Value> inline_call(const detail::Definition& definition, const std::vector<Value>& arguments);
/// The same, with each returned number turned into a tensor.
std::vector<Value> outputs_of(const detail::Definition& definition, const std::vector<Value>& arguments);

}  // namespace fusewright::ops
