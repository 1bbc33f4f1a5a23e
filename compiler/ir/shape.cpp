#include "compiler/ir/shape.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace fusewright::ir {

int64_t numel(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t count_over(const Shape& shape, const std::vector<int>& axes) { return numel(permuted(shape, axes)); }

std::vector<int> sequence(int first, size_t end) {
  std::vector<int> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

void check_shape(std::string_view op, const Shape& shape) {
  if (shape.size() > kMaxRank) throw Error("{}: rank {} is past the limit of {}", op, shape.size(), kMaxRank);
  int64_t count = 1;
  for (int64_t extent : shape) {
    if (extent < 0) throw Error("{}: shape [{}] has a negative extent", op, fmt::join(shape, ","));
    if (extent > kMaxElements / count) {
      throw Error("{}: shape [{}] is past the limit of 2^48 elements", op, fmt::join(shape, ","));
    }
    count *= std::max<int64_t>(extent, 1);
  }
}

std::string describe(DType dtype, const Shape& shape) {
  return fmt::format("{}[{}]", dtype, fmt::join(shape, ","));
}

Shape with_extent(Shape shape, int axis, int64_t extent) {
  shape.at(axis) = extent;
  return shape;
}

bool broadcasts(const Shape& from, const Shape& to) {
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(),
                                                [](int64_t a, int64_t b) { return a == b || a == 1; });
}

int resolve_axis(std::string_view op, int axis, DType dtype, const Shape& shape) {
  int rank = static_cast<int>(shape.size());
  if (axis < -rank || axis >= rank) {
    throw Error("{}: axis {} is out of range for {}", op, axis, describe(dtype, shape));
  }
  return axis < 0 ? axis + rank : axis;
}

std::vector<int> resolve_axes(std::string_view op, const std::vector<int>& axes, DType dtype,
                              const Shape& shape) {
  std::vector<int> resolved;
  for (int given : axes) {
    int axis = resolve_axis(op, given, dtype, shape);
    if (std::ranges::count(resolved, axis)) {
      throw Error("{}: axis {} of {} is named twice", op, axis, describe(dtype, shape));
    }
    resolved.push_back(axis);
  }
  return resolved;
}

std::vector<int> resolve_transpose(std::string_view op, int first, int second, DType dtype,
                                   const Shape& shape) {
  std::vector<int> order = sequence(0, shape.size());
  first = resolve_axis(op, first, dtype, shape);
  std::swap(order[first], order[resolve_axis(op, second, dtype, shape)]);
  return order;
}

Range resolve_slice(std::string_view op, int64_t extent, int64_t start, int64_t stop, int64_t step) {
  if (step <= 0) throw Error("{}: the step must be positive, got {}", op, step);
  auto clip = [&](int64_t at) { return std::clamp<int64_t>(at < 0 ? at + extent : at, 0, extent); };
  int64_t length = clip(stop) - clip(start);
  return {clip(start), length > 0 ? (length - 1) / step + 1 : 0};
}

Shape resolve_reshape(std::string_view op, DType dtype, const Shape& from, const Shape& to) {
  if (std::ranges::count(to, -1) > 1)
    throw Error("{}: only one extent of [{}] can be inferred", op, fmt::join(to, ","));
  Shape resolved = to;
  auto unknown = std::ranges::find(resolved, -1);
  if (unknown != resolved.end()) *unknown = 1;
  check_shape(op, resolved);
  int64_t count = numel(from), known = numel(resolved);
  if (unknown != resolved.end() ? known == 0 || count % known != 0 : known != count)
    throw Error("{}: cannot reshape {} to [{}]", op, describe(dtype, from), fmt::join(to, ","));
  if (unknown != resolved.end()) *unknown = count / known;
  return resolved;
}

Shape resolve_expand(std::string_view op, DType dtype, const Shape& from, const Shape& to) {
  Shape shape = to;
  bool fits = to.size() >= from.size();
  for (size_t axis = 0; fits && axis < from.size(); ++axis) {
    int64_t& extent = shape[to.size() - from.size() + axis];
    if (extent == -1) extent = from[axis];
    fits = extent == from[axis] || from[axis] == 1;
  }
  if (!fits) throw Error("{}: cannot expand {} to [{}]", op, describe(dtype, from), fmt::join(to, ","));
  check_shape(op, shape);
  return shape;
}

std::vector<int64_t> permuted(const std::vector<int64_t>& values, const std::vector<int>& order) {
  std::vector<int64_t> result(order.size());
  std::ranges::transform(order, result.begin(), [&](int axis) { return values[axis]; });
  return result;
}

Strides row_major(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool is_row_major(const Shape& shape, const Strides& strides) {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return numel(shape) == 0;
    expected *= shape[axis];
  }
  return true;
}

Strides dense_like(const Shape& shape, const std::vector<const Strides*>& operands) {
  auto is_plain = [&](const Strides* strides) { return is_row_major(shape, *strides); };
  if (std::ranges::all_of(operands, is_plain)) return row_major(shape);

  // Positive if `a` is the slower axis, negative if `b` is, and zero if no operand tells them apart.
  auto compare = [&](int a, int b) {
    for (const Strides* strides : operands) {
      int64_t first = std::abs((*strides)[a]), second = std::abs((*strides)[b]);
      if (first == 0 || second == 0) continue;
      if (first != second) return first > second ? 1 : -1;
      if (shape[a] > shape[b]) return 1;
    }
    return 0;
  };
  // The order is only partial, so the result depends on this being an insertion sort that skips ties.
  std::vector<int> fastest_first(shape.size());
  std::iota(fastest_first.rbegin(), fastest_first.rend(), 0);
  for (size_t next = 1; next < shape.size(); ++next) {
    size_t at = next;
    for (size_t before = next; before-- > 0;) {
      int order = compare(fastest_first[before], fastest_first[at]);
      if (order < 0) break;
      if (order > 0) std::swap(fastest_first[before], fastest_first[std::exchange(at, before)]);
    }
  }
  Strides strides(shape.size());
  int64_t stride = 1;
  for (int axis : fastest_first) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to) {
  if (numel(from) <= 1) return row_major(to);
  Strides result(to.size());
  int source = static_cast<int>(from.size()) - 1;
  int64_t run = 1, stride = 1;  // What is left of an evenly spaced run of elements, and their spacing.
  for (size_t axis = to.size(); axis-- > 0;) {
    for (; run % to[axis] != 0; --source) {
      if (from[source] == 1) continue;
      if (run == 1) stride = strides[source];
      if (strides[source] != stride * run) return std::nullopt;
      run *= from[source];
    }
    result[axis] = stride;
    stride *= to[axis];
    run /= to[axis];
  }
  return result;
}

Span span_of(const Shape& shape, const Strides& strides) {
  Span span;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? span.low : span.high) += strides[axis] * (shape[axis] - 1);
  }
  return span;
}

}  // namespace fusewright::ir
