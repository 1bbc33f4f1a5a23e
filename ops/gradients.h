#pragma once

// Gradients are taken while tracing: by a rule where an operation gives one, else through its primitives.

#include <fusewright/gradients.h>

#include <map>

#include "compiler/ir/graph.h"

namespace fusewright::ops {

/// The rule of each nested call in the trace in progress.
std::map<ir::NodeId, GradientRule>& rules();

/// `with_gradient` for our own operations, as a nested call. Equal names, results and inputs must mean
/// equal rules. If `y` is the whole operation's result, the rule sees it as the caller does: rounded if it
/// is returned or stored, so that a backward can read it from memory.
Value ruled(std::string_view name, Value y, const std::vector<Value>& inputs, GradientRule rule);

struct Seed {
  Value y, dy;
};

/// `grad` for several results at once.
std::vector<Value> gradients(const std::vector<Seed>& seeds, const std::vector<Value>& wrt);

/// The gradient for each operand of the primitive `y`, or the constant 0 for none. It is not for calls,
/// nor for slices, whose gradients `unsliced` takes together.
std::vector<Value> primitive_gradients(Value y, Value dy);

struct SliceGradient {
  ir::Slice slice;
  Value dy;
};

/// Terms of `shape` that add up to the gradient of a value that was sliced. Slices that lie side by side
/// share one term, a concatenation.
std::vector<Value> unsliced(const std::vector<SliceGradient>& slices, const Shape& shape);

/// Undoes a broadcast from `shape`, with one reduction.
Value sum_to(Value x, const Shape& shape);

/// The derivative of the sigmoid, to full relative accuracy in both tails.
Value sigmoid_slope(Value x);

}  // namespace fusewright::ops
