// The gradient of each primitive. At kinks and ties the values are PyTorch's.

#include <fusewright/math.h>
#include <fusewright/reductions.h>
#include <fusewright/views.h>

#include <algorithm>
#include <numbers>

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/gradients.h"
#include "ops/indexing.h"
#include "ops/promotion.h"

namespace fusewright::ops {
namespace {

using ir::Combiner;
using ir::Fn;

// A tie is shared evenly.
Value share_of_greater(Value a, Value b, Value dy) { return where(a < b, 0, where(a == b, dy * 0.5, dy)); }

Values pointwise_gradients(Fn fn, const Values& operands, Value y, Value dy) {
  using std::numbers::inv_sqrtpi, std::numbers::ln2, std::numbers::ln10;
  Value a = operands.front(), b = operands.back();
  switch (fn) {
    case Fn::add: return {dy, dy};
    case Fn::sub: return {dy, -dy};
    case Fn::mul: return {dy * b, dy * a};
    case Fn::div: return {dy / b, dy / b * -y};
    case Fn::fma: return {dy * operands[1], dy * a, dy};
    case Fn::neg: return {-dy};
    case Fn::abs: return {dy * sign(a)};
    case Fn::remainder: return {dy, -dy * floor_divide(a, b)};
    case Fn::pow:
      return {where(b == 0, 0, dy * (b * pow(a, b - 1))), where(a == 0 && b >= 0, 0, dy * (y * log(a)))};
    case Fn::minimum: return {share_of_greater(b, a, dy), share_of_greater(a, b, dy)};
    case Fn::maximum: return {share_of_greater(a, b, dy), share_of_greater(b, a, dy)};
    case Fn::select: return {0, where(a, dy, 0), where(a, 0, dy)};
    case Fn::sqrt: return {dy * 0.5 / y};
    case Fn::rsqrt: return {dy * -0.5 * y * y * y};
    case Fn::exp: return {dy * y};
    case Fn::exp2: return {dy * (y * ln2)};
    case Fn::expm1: return {dy * exp(a)};
    case Fn::log: return {dy / a};
    case Fn::log2: return {dy / (a * ln2)};
    case Fn::log1p: return {dy / (1 + a)};
    case Fn::sin: return {dy * cos(a)};
    case Fn::cos: return {dy * -sin(a)};
    case Fn::tanh: return {dy * (4 * sigmoid_slope(2 * a))};  // 1 - y * y would cancel.
    case Fn::erf: return {dy * (2 * inv_sqrtpi * exp(-(a * a)))};
    case Fn::erfc: return {dy * (-2 * inv_sqrtpi * exp(-(a * a)))};
    case Fn::log10: return {dy / (a * ln10)};
    case Fn::tan: return {dy * (1 + y * y)};
    case Fn::asin: return {dy * rsqrt((1 - a) * (1 + a))};
    case Fn::acos: return {dy * -rsqrt((1 - a) * (1 + a))};
    case Fn::atan: return {dy / (1 + a * a)};
    case Fn::sinh: return {dy * cosh(a)};
    case Fn::cosh: return {dy * sinh(a)};
    case Fn::asinh: return {dy * rsqrt(1 + a * a)};
    case Fn::acosh: return {dy * rsqrt(a * a - 1)};
    case Fn::atanh: return {dy / ((1 - a) * (1 + a))};
    case Fn::atan2: {
      Value squared = a * a + b * b, share = dy * where(squared == 0, 0, 1 / squared);
      return {share * b, share * -a};
    }
    case Fn::copysign: return {dy * where(a == 0, 0, y / a), 0};
    case Fn::fmod: return {dy, -dy * trunc(a / b)};
    case Fn::floor_divide:
    case Fn::floor:
    case Fn::ceil:
    case Fn::round:
    case Fn::trunc:
    case Fn::eq:
    case Fn::ne:
    case Fn::lt:
    case Fn::le:
    case Fn::bit_and:
    case Fn::bit_or:
    case Fn::bit_xor:
    case Fn::bit_not:
    case Fn::shift_left:
    case Fn::shift_right: return Values(operands.size(), 0);
  }
  __builtin_unreachable();
}

// Zeros are kept out of the division. A lone other zero stays a factor, for the second derivative's sake.
Value product_of_others(Value x, const Axes& axes) {
  auto sum_of_others = [&](Value v) { return sum(v, axes, {.keepdim = true}) - v; };
  Value is_zero = x == 0;
  Value nonzero = where(is_zero, 1, x);
  Value zeros = sum_of_others(promote(is_zero, x.dtype()));
  Value factor = where(zeros == 0, 1, where(zeros == 1, sum_of_others(where(is_zero, x, 0)), 0));
  return prod(nonzero, axes, {.keepdim = true}) / nonzero * factor;
}

Value reduction_gradient(const ir::Reduce& op, Value x, Value y, Value dy) {
  switch (op.combiner) {
    case Combiner::sum: return broadcast(dy, x.shape());
    case Combiner::prod: return dy * product_of_others(x, op.axes);
    case Combiner::max:
    case Combiner::min: {
      // This y is the extreme before any rounding, so some element always equals it.
      Value chosen = promote(x == y, x.dtype());
      return dy / sum(chosen, op.axes, {.keepdim = true}) * chosen;
    }
    case Combiner::argmax:
    case Combiner::argmin: return 0;
  }
  __builtin_unreachable();
}

std::vector<int> inverse(const std::vector<int>& order) {
  std::vector<int> inverted(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverted[order[axis]] = axis;
  return inverted;
}

// The same elements as a slice with a step of 1: in rising order, and with zeros in the gaps.
SliceGradient with_unit_step(const SliceGradient& piece) {
  auto [axis, start, step] = piece.slice;
  Value dy = piece.dy;
  Shape shape = dy.shape();
  int64_t count = shape[axis];
  if (step < 0) {
    dy = flip(dy, axis);
    start += (count - 1) * step;
    step = -step;
  }
  if (step > 1) {
    // The cells start at a multiple of the step, since a shift by less would keep the reshape from being
    // fused.
    const int64_t place = start % step;
    start -= place;
    shape[axis] = count * step;
    dy = reshape_cells(padded_along(unsqueeze(dy, axis + 1), axis + 1, place, step - 1 - place), axis, shape);
  }
  return {{axis, start, 1}, dy};
}

}  // namespace

Value sum_to(Value x, const Shape& shape) {
  Shape from = x.shape();
  int added = static_cast<int>(from.size() - shape.size());
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] != (axis < added ? 1 : shape[axis - added])) axes.push_back(axis);
  }
  return reshape(axes.empty() ? x : sum(x, axes, {.keepdim = true}), shape);
}

Value sigmoid_slope(Value x) {
  Value e = exp(-abs(x));
  return ruled("sigmoid_slope", e / square(1 + e), {x},
               [x](Value dy, Value y) { return Values{dy * y * tanh(x * -0.5)}; });
}

Values unsliced(const std::vector<SliceGradient>& slices, const Shape& shape) {
  std::vector<SliceGradient> pieces(slices.size());
  std::ranges::transform(slices, pieces.begin(), with_unit_step);
  std::ranges::stable_sort(pieces, {}, &SliceGradient::slice);

  struct Term {
    int axis;
    int64_t end = 0;
    Values parts = {};
  };
  auto fill_to = [&](Term& term, int64_t end) {
    if (end == term.end) return;
    term.parts.push_back(
        filled(0, slices.front().dy.dtype(), ir::with_extent(shape, term.axis, end - term.end)));
  };
  std::vector<Term> terms;
  for (const SliceGradient& piece : pieces) {
    const ir::Slice& at = piece.slice;
    auto term =
        std::ranges::find_if(terms, [&](const Term& t) { return t.axis == at.axis && t.end <= at.start; });
    if (term == terms.end()) term = terms.insert(term, {at.axis});
    fill_to(*term, at.start);
    // The zeros after a stepped slice's last element may pass the end.
    term->parts.push_back(slice(piece.dy, at.axis, 0, shape[at.axis] - at.start));
    term->end = at.start + term->parts.back().shape()[at.axis];
  }
  Values results;
  for (Term& term : terms) {
    fill_to(term, shape[term.axis]);
    results.push_back(term.parts.size() == 1 ? term.parts.front() : cat(term.parts, term.axis));
  }
  return results;
}

Values primitive_gradients(Value y, Value dy) {
  const ir::Node& node = node_of(y);
  Values operands = values_of(node.operands);
  Value x = operands.front();
  return std::visit(ir::Match{
      [&](const ir::Pointwise& op) { return pointwise_gradients(op.fn, operands, y, dy); },
      [&](const ir::Cast&) { return Values{promote(dy, x.dtype())}; },
      [&](const ir::Broadcast&) { return Values{sum_to(dy, x.shape())}; },
      [&](const ir::Permute& op) { return Values{permute(dy, inverse(op.order))}; },
      [&](const ir::Reshape& op) {
        return Values{op.cells ? reshape_cells(dy, *op.cells, x.shape()) : reshape(dy, x.shape())};
      },
      [&](const ir::Contiguous&) { return Values{dy}; },
      [&](const ir::Stored&) { return Values{dy}; },
      [&](const ir::Concat& op) {
        int64_t seam = x.shape()[op.axis];
        return Values{slice(dy, op.axis, 0, seam), slice(dy, op.axis, seam, node.shape[op.axis])};
      },
      [&](const ir::Reduce& op) { return Values{reduction_gradient(op, x, y, dy)}; },
      [&](const ir::Gather& op) { return gather_gradients(op, x, operands[1], dy); },
      [&](const ir::Scatter& op) { return scatter_gradients(op, operands[1], dy); },
      // Named one by one, so that a new primitive without a gradient does not compile.
      [&]<class Op>(const Op&) -> Values
        requires std::is_constructible_v<std::variant<ir::Input, ir::Scalar, ir::Constant, ir::Extent,
                                                      ir::Iota, ir::Random, ir::Slice, ir::Scan, ir::Call>,
                                         Op>
      { throw Error("internal error: %{} has no gradient of its own", id_of(y)); },
      },
      node.op);
}

}  // namespace fusewright::ops
