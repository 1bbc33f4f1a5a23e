// Tensors made from numbers alone.

#include <fusewright/math.h>

#include <algorithm>
#include <cmath>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/promotion.h"

namespace fusewright {

using namespace ops;
using ir::Fn;

namespace {

// Wide enough to hold every i64 exactly.
using Wide = long double;

Wide widen(Number number) { return number.as<Wide>(); }

std::optional<Wide> fold(Fn fn, Wide a, Wide b) {
  switch (fn) {
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return a / b;
    case Fn::neg: return -a;
    case Fn::floor_divide: return std::floor(a / b);
    default: return std::nullopt;
  }
}

// The value of a number that constants and shapes alone decide.
Wide known_value(std::string_view role, Value value) {
  if (std::optional<Number> number = constant_of(value)) return widen(*number);
  ir::NodeId last = id_of(value);
  std::vector<std::optional<Wide>> known(last + 1);
  for (ir::NodeId id = 0; id <= last; ++id) {
    const ir::Node& node = graph()[id];
    if (!node.is_number || !std::ranges::all_of(node.operands, [&](int at) { return known[at].has_value(); }))
      continue;
    if (const auto* constant = node.as<ir::Constant>()) known[id] = widen(constant->number());
    if (const auto* size = node.as<ir::Extent>()) known[id] = size->value;
    if (node.is<ir::Cast>() && node.dtype != boolean) known[id] = known[node.operands[0]];
    if (const auto* op = node.as<ir::Pointwise>()) {
      known[id] = fold(op->fn, *known[node.operands.front()], *known[node.operands.back()]);
    }
    if (known[id] && node.dtype == f64) known[id] = static_cast<double>(*known[id]);
  }
  if (!known[last]) fail("{} fixes a shape, so it must come from constants and sizes alone", role);
  return *known[last];
}

int64_t count_steps(Wide start, Wide end, Wide step, bool whole) {
  // PyTorch counts fractional steps in f64, and the count depends on that rounding.
  Wide steps = whole ? (end - start) / step : static_cast<double>(end - start) / static_cast<double>(step);
  if (!std::isfinite(steps) || !std::isfinite(step) || steps < 0) {
    fail("cannot go from {} to {} in steps of {}", double(start), double(end), double(step));
  }
  if (steps > ir::kMaxElements) fail("{} elements are past the limit of 2^48", double(steps));
  return static_cast<int64_t>(std::ceil(steps));
}

// Whole bounds usually come from shapes, so they are kept out of the kernel's source.
Value as_parameter(Value bound) {
  std::optional<Number> number = constant_of(bound);
  return number && number->dtype() != f64 ? extent(number->as<int64_t>()) : bound;
}

}  // namespace

Value full(const Shape& shape, Value value, std::optional<DType> dtype) {
  return movement("full", {value}, [&] {
    ir::check_shape(Operation::name(), shape);
    require_single("the value", value);
    return broadcast(dtype ? convert(value, *dtype) : as_tensor(value), shape);
  });
}

Value arange(Value start, Value end, Value step, std::optional<DType> dtype) {
  return call("arange", {start, end, step}, [&] {
    bool whole = !is_floating(common_type({start, end, step}));
    Wide first = known_value("start", start), last = known_value("end", end), gap = known_value("step", step);
    // For an integer result PyTorch truncates the start and the step, and for i64 it does so before it
    // counts.
    bool truncates = !whole && dtype && is_integer(*dtype);
    int64_t count = count_steps(first, last, gap, whole);
    if (truncates && dtype == i64)
      count = count_steps(std::trunc(first), std::trunc(last), std::trunc(gap), true);
    if (truncates) start = ir::convert(double(first), i64), step = ir::convert(double(gap), i64);
    Value values = value_of(graph().add({{}, ir::Iota{}, i64, {count}}));
    if (is_floating(common_type({start, step}))) values = promote(values, f64);
    if (!is_constant(step, 1)) values *= as_parameter(step);
    if (!is_constant(start, 0)) values += as_parameter(start);
    return convert(values, dtype.value_or(whole ? i64 : f32));
  });
}

Value arange(Value end, std::optional<DType> dtype) { return arange(0, end, 1, dtype); }

}  // namespace fusewright
