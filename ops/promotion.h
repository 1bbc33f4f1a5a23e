#pragma once

// PyTorch's rules for the type and the shape in which operands meet.

#include <fusewright/axes.h>
#include <fusewright/value.h>

#include <vector>

#include "compiler/ir/op_table.h"
#include "compiler/ir/scalar.h"

namespace fusewright::ops {

/// Tensors with axes outrank 0-d tensors, which outrank numbers; a lower rank counts only where it is of a
/// higher kind (boolean, integer, float). Numbers alone give boolean, i64 or f64.
DType common_type(const std::vector<Value>& values);
/// The same, or f32 if that is no float; f64 for numbers alone.
DType floating_type(const std::vector<Value>& values);
/// The same as `common_type`, or i64 if that is an integer type in which one of the numbers might not fit.
DType exact_type(const std::vector<Value>& values);

/// Converts without rounding to 16 bits. A number stays one if `dtype` is boolean, i64 or f64.
Value promote(Value x, DType dtype);
inline Value as_floating(Value x) { return promote(x, floating_type({x})); }
/// A tensor of `dtype`, rounded to it.
Value convert(Value x, DType dtype);
/// Promotes an operand that is compared or chosen, not computed with. One of another type is first rounded to
/// a narrow `dtype`, as PyTorch rounds it, so that it equals the elements that were stored from it.
inline Value comparable(Value x, DType dtype) {
  return ir::is_narrow(dtype) && x.dtype() != dtype ? convert(x, dtype) : promote(x, dtype);
}
/// Turns a number into a 0-d boolean, i64 or f32 tensor.
Value as_tensor(Value x);

/// The shape that the values broadcast to.
Shape common_shape(const std::vector<Value>& values);
Value broadcast(Value x, const Shape& shape);
inline Value filled(Number number, DType dtype, const Shape& shape) {
  return broadcast(convert(number, dtype), shape);
}

/// Broadcasts operands that already have their types, and applies a primitive.
Value apply(ir::Fn fn, const std::vector<Value>& operands);

/// An i64 number that is passed to the kernel.
Value extent(int64_t value);
/// The i64 positions along `axis` of `shape`, with an extent of 1 along each later axis.
Value positions_along(const Shape& shape, int axis);
/// The axis of `x` that `axis` names.
int axis_of(Value x, int axis);
/// The axes of `x` that `axes` names, sorted. As in PyTorch, a 0-d value accepts 0 and -1.
std::vector<int> resolve(Value x, const Axes& axes);

}  // namespace fusewright::ops
