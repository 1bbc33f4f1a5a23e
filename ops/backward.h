#pragma once

// A function's backward as the body of another function, which retraces the forward.

#include <fusewright/function.h>

#include <optional>

#include "compiler/ir/graph.h"

namespace fusewright::ops {

struct Differentiated {
  detail::Definition forward;
  std::vector<int> wrt;  ///< Every floating tensor, if empty.
};

/// A backward's arguments are the inputs, a cotangent for each output, and what was kept of the results.
struct BackwardLayout {
  int inputs;
  std::optional<int> cotangents = {};  ///< How many were given, if the caller said.
  std::vector<bool> absent = {};       ///< The arguments that only hold a place. An input still has its type.
};

/// The forward's outputs, and then what its backward needs of the operations' results or, if it is fused, of
/// the statistics that are dear to work out again.
std::vector<Value> forward_with_intermediates(const Differentiated& function,
                                              const std::vector<Value>& inputs);

/// The gradients. Results of the forward are read from the arguments where that saves traffic, and in eager
/// mode wherever they are given.
std::vector<Value> backward(const Differentiated& function, const BackwardLayout& layout,
                            const std::vector<Value>& arguments);

/// Which of a traced function's `count` arguments its outputs depend on.
std::vector<bool> arguments_read(const ir::Graph& graph, size_t count);

}  // namespace fusewright::ops
