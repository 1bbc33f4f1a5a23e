#include "ops/promotion.h"

#include <fusewright/views.h>

#include <algorithm>

#include "compiler/ir/scalar.h"
#include "compiler/ir/shape.h"
#include "ops/builder.h"

namespace fusewright::ops {
namespace {

int kind_of(DType dtype) { return is_floating(dtype) ? 2 : is_integer(dtype); }

// The type that a number takes as a tensor.
DType default_type(DType dtype) { return dtype == f64 ? f32 : dtype; }

// The narrowest type that holds both.
DType join(DType a, DType b) {
  auto order = [](DType dtype) { return std::pair(kind_of(dtype), size_of(dtype)); };
  if (a == b || order(a) != order(b)) return order(a) < order(b) ? b : a;
  return is_floating(a) ? f32 : i32;  // Two narrow floats, or u8 with i8.
}

bool all_numbers(const std::vector<Value>& values) { return std::ranges::all_of(values, is_number); }

Value change_type(Value x, DType dtype, bool rounds, bool stays_number) {
  if (std::optional<Number> number = constant_of(x)) {
    return value_of(graph().constant(rounds ? ir::convert(*number, dtype) : *number, dtype, stays_number));
  }
  const ir::Node& node = node_of(x);
  if (node.dtype == dtype && node.is_number == stays_number && !rounds) return x;
  return value_of(graph().add({{id_of(x)}, ir::Cast{rounds}, dtype, node.shape, stays_number}));
}

}  // namespace

DType common_type(const std::vector<Value>& values) {
  DType tensors = boolean, singles = boolean, numbers = boolean;
  for (Value value : values) {
    DType& rank = is_number(value) ? numbers : node_of(value).shape.empty() ? singles : tensors;
    rank = join(rank, value.dtype());
  }
  if (all_numbers(values)) return numbers;
  DType dtype = kind_of(singles) > kind_of(tensors) ? singles : tensors;
  return kind_of(numbers) > kind_of(dtype) ? default_type(numbers) : dtype;
}

DType floating_type(const std::vector<Value>& values) {
  DType dtype = common_type(values);
  if (is_floating(dtype)) return dtype;
  return all_numbers(values) ? f64 : f32;
}

DType exact_type(const std::vector<Value>& values) {
  DType dtype = common_type(values);
  auto fits = [&](Value value) {
    std::optional<Number> number = constant_of(value);
    if (number) return ir::convert(*number, dtype).as<int64_t>() == number->as<int64_t>();
    return join(dtype, value.dtype()) == dtype;
  };
  return is_integer(dtype) && !std::ranges::all_of(values, fits) ? i64 : dtype;
}

Value promote(Value x, DType dtype) {
  return change_type(x, dtype, false, is_number(x) && (dtype == boolean || dtype == i64 || dtype == f64));
}

Value convert(Value x, DType dtype) { return change_type(x, dtype, ir::is_narrow(dtype), false); }

Value as_tensor(Value x) { return is_number(x) ? convert(x, default_type(x.dtype())) : x; }

Shape common_shape(const std::vector<Value>& values) {
  Shape shape;
  for (size_t i = 0; i < values.size(); ++i) {
    if (constant_of(values[i])) continue;
    const Shape& next = node_of(values[i]).shape;
    if (next.size() > shape.size()) shape.insert(shape.begin(), next.size() - shape.size(), 1);
    for (size_t back = 1; back <= next.size(); ++back) {
      int64_t& have = shape[shape.size() - back];
      int64_t wanted = next[next.size() - back];
      if (have == 1) have = wanted;
      if (wanted == have || wanted == 1) continue;
      std::vector<std::string> earlier(i);
      std::transform(values.begin(), values.begin() + i, earlier.begin(), describe);
      fail("cannot broadcast {} with {}", fmt::join(earlier, " and "), describe(values[i]));
    }
  }
  ir::check_shape(Operation::name(), shape);
  return shape;
}

Value broadcast(Value x, const Shape& shape) {
  return node_of(x).shape == shape ? x : value_of(graph().view(ir::Broadcast{}, id_of(x), shape));
}

Value apply(ir::Fn fn, const std::vector<Value>& operands) {
  // A cheaper 16-bit form would now and then round to the other side.
  if (DType dtype = operands.back().dtype();
      rounds_like_eager() && is_half(dtype) && info(fn).cost != ir::Cost::simple) {
    Values wide;
    for (Value operand : operands) wide.push_back(promote(operand, f32));
    return promote(ops::apply(fn, wide), dtype);
  }
  Shape shape = common_shape(operands);
  std::vector<ir::NodeId> ids(operands.size());
  std::ranges::transform(operands, ids.begin(), [&](Value x) { return id_of(broadcast(x, shape)); });
  return value_of(graph().apply(fn, std::move(ids)));
}

Value extent(int64_t value) { return value_of(graph().add({{}, ir::Extent{value}, i64, {}, true})); }

Value positions_along(const Shape& shape, int axis) {
  Shape along(shape.size() - axis, 1);
  along.front() = shape[axis];
  return reshape(value_of(graph().add({{}, ir::Iota{}, i64, {shape[axis]}})), along);
}

int axis_of(Value x, int axis) { return ir::resolve_axis(Operation::name(), axis, x.dtype(), x.shape()); }

std::vector<int> resolve(Value x, const Axes& axes) {
  const ir::Node& node = node_of(x);
  const std::vector<int>& list = axes.list();
  if (list.empty() || (node.shape.empty() && (list == std::vector{0} || list == std::vector{-1})))
    return ir::sequence(0, node.shape.size());
  std::vector<int> resolved = ir::resolve_axes(Operation::name(), list, node.dtype, node.shape);
  std::ranges::sort(resolved);
  return resolved;
}

}  // namespace fusewright::ops
