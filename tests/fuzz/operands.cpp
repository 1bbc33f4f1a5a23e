#include "fuzz/operands.h"

#include <cmath>

#include "compiler/ir/shape.h"
#include "ops/builder.h"

namespace fusewright::fuzz {
namespace {

bool is_of_type(unsigned needs, DType dtype) {
  return !(needs & kNumeric && dtype == boolean) && !(needs & kInteger && !is_integer(dtype)) &&
         !(needs & kBits && is_floating(dtype)) && !(needs & kFloat && !is_floating(dtype));
}

// Whether one shape broadcasts to the other.
bool is_within(const Shape& a, const Shape& b) {
  return a.size() <= b.size() &&
         std::equal(a.rbegin(), a.rend(), b.rbegin(), [](int64_t m, int64_t n) { return m == n || m == 1; });
}

}  // namespace

Value Operands::meeting(unsigned needs, Value x) {
  x = of_type(needs, x, f32);
  if (needs & kTensor && ops::is_number(x)) x = tracer_.listing().define(full({}, x), "full({{}}, {})", x);
  Shape shape = x.shape();
  size_t least = needs & (kThreeAxes | kSequences) ? 3 : needs & kAxis ? 1 : 0;
  while (shape.size() < least) shape.insert(shape.begin() + dice_.below(std::ssize(shape) + 1), 1);
  while (needs & kSequences && shape.size() > least) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  if (shape != x.shape()) x = reshaped(x, shape);
  for (int axis = 0; needs & kElements && axis < std::ssize(shape); ++axis)
    if (shape[axis] == 0) x = padded(x, axis, 2);
  return x;
}

Value Operands::tensor(const Shape& shape, unsigned needs, DType usual) {
  if (dice_.one_in(2) || step_.plain_operands) return new_tensor(shape, draw_type(needs, usual));
  return of_type(needs, fitted(earlier(), shape), usual);
}

Value Operands::new_tensor(const Shape& shape, DType dtype, std::optional<Fill> fill) {
  return tracer_.new_tensor(step_, dice_, shape, dtype, fill);
}

Value Operands::partner(Value x, unsigned needs) {
  Shape shape = x.shape();
  int kind = dice_.below(10);
  if (kind < 2) return single(draw_number(needs));
  if (kind < 6 && !step_.plain_operands) {
    Value y = earlier();
    if (!is_within(y.shape(), shape) && !is_within(shape, y.shape())) y = fitted(y, shape);
    return of_type(needs, y, x.dtype());
  }
  return tensor(dice_.one_in(2) ? thinned(shape) : shape, needs, x.dtype());
}

Value Operands::single(Number value, std::optional<Fill> fill) {
  switch (dice_.below(5)) {
    case 0: return tracer_.new_argument(value);
    case 1: return new_tensor({}, draw_type(value.dtype() == f64 ? kFloat : kInteger, f32), fill);
    default: return value;
  }
}

Number Operands::draw_number(unsigned needs) {
  if (dice_.one_in(2) && is_of_type(needs, f64)) {
    return dice_.one_in(6)
               ? dice_.among<double>({0.0, -0.0, INFINITY, -INFINITY, NAN, 1e-40, 1e30, 1e300})
               : dice_.among<double>({0.5, -0.5, 1.0, 2.0, -2.0, 0.1, 1.0 / 3, -1.7, 2.5, 1e-3, 100.25});
  }
  if (dice_.one_in(12) && is_of_type(needs, boolean)) return dice_.one_in(2);
  return dice_.one_in(6)
             ? dice_.among<int64_t>({32, 64, 127, -129, 300, 2049, INT32_MIN, (int64_t{1} << 53) + 1})
             : dice_.below(7) - 2;
}

Shape Operands::thinned(Shape shape) {
  Dice dice(dice_.bits());
  for (int64_t& extent : shape) extent = dice.one_in(2) ? 1 : extent;
  if (dice.one_in(2)) shape.erase(shape.begin(), shape.begin() + dice.below(std::ssize(shape) + 1));
  return shape;
}

Value Operands::earlier() { return tracer_.results_of(dice_.below(index_)).front(); }

DType Operands::draw_type(unsigned needs, DType usual) {
  Dice dice(dice_.bits());
  DType dtype = dice.one_in(4) ? draw_dtype(dice) : usual;
  while (!is_of_type(needs, dtype)) dtype = draw_dtype(dice);
  return dtype;
}

Value Operands::of_type(unsigned needs, Value x, DType usual) {
  DType dtype = draw_type(needs, usual);
  return is_of_type(needs, x.dtype()) ? x
                                      : tracer_.listing().define(cast(x, dtype), "cast({}, {})", x, dtype);
}

Value Operands::fitted(Value x, const Shape& shape) {
  if (ir::numel(x.shape()) == ir::numel(shape)) return reshaped(x, shape);
  if (ir::numel(x.shape()) == 0 || ir::numel(shape) == 0) return new_tensor(shape, x.dtype());
  Shape from = x.shape();
  while (from.size() > shape.size()) {
    x = sliced(x, 0, 1);
    from.erase(from.begin());
    x = reshaped(x, from);
  }
  from.insert(from.begin(), shape.size() - from.size(), 1);
  x = reshaped(x, from);
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    if (from[axis] > shape[axis]) x = sliced(x, axis, shape[axis]);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (from[axis] == 1 || from[axis] >= shape[axis]) continue;
    x = dice_.one_in(2) ? sliced(x, axis, 1) : padded(x, axis, shape[axis]);
  }
  return tracer_.listing().define(expand(x, shape), "expand({}, {})", x, shape);
}

Value Operands::reshaped(Value x, const Shape& shape) {
  return tracer_.listing().define(reshape(x, shape), "reshape({}, {})", x, shape);
}

Value Operands::sliced(Value x, int axis, int64_t count) {
  int64_t extent = x.shape()[axis];
  int64_t step = 1 + dice_.below(std::min<int64_t>(3, extent / count));
  int64_t start = dice_.one_in(2) ? 0 : dice_.below(extent - (count - 1) * step);
  int64_t stop = start + (count - 1) * step + 1;
  return tracer_.listing().define(slice(x, axis, start, stop, step), "slice({}, {}, {}, {}, {})", x, axis,
                                  start, stop, step);
}

Value Operands::padded(Value x, int axis, int64_t count) {
  int64_t extra = count - x.shape()[axis];
  Shape widths(2 * (x.shape().size() - axis));
  widths.back() = dice_.below(extra + 1);
  widths.end()[-2] = extra - widths.back();
  return tracer_.listing().define(pad(x, widths, {.value = 1}), "pad({}, {}, {{.value = 1}})", x, widths);
}

}  // namespace fusewright::fuzz
