#pragma once

// The indexed primitives, for composites and gradients.

#include <fusewright/value.h>

#include "compiler/ir/graph.h"

namespace fusewright::ops {

/// `indices` broadcasts to x's shape, but for its own extent along `axis`, which is resolved.
Value gathered(Value x, int axis, Value indices, const ir::IndexRule& rule, bool keeps_order = false);
/// `indices` and `values`, which has x's type, broadcast likewise.
Value scattered(Value x, Value indices, Value values, const ir::Scatter& op);

/// The gradients of the primitives' operands.
std::vector<Value> gather_gradients(const ir::Gather& op, Value x, Value indices, Value dy);
std::vector<Value> scatter_gradients(const ir::Scatter& op, Value indices, Value dy);

}  // namespace fusewright::ops
