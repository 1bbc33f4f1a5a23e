#include "ops/indexing.h"

#include <fusewright/indexing.h>
#include <fusewright/math.h>
#include <fusewright/views.h>
#include <fusewright/windows.h>

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/gradients.h"
#include "ops/promotion.h"

namespace fusewright {

using namespace ops;

namespace {

ir::IndexRule index_rule(const IndexOptions& options) {
  return {std::string(Operation::name()), options.wrap, options.skip_invalid};
}

Value checked_indices(Value indices) {
  if (indices.dtype() != i32 && indices.dtype() != i64)
    fail("the indices must be i32 or i64, got {}", describe(indices));
  return as_tensor(indices);
}

// The shape of x, with the extent that `indices` has along `axis`.
Shape indexed_shape(Value x, int axis, Value indices) {
  Shape shape = x.shape();
  shape[axis] = indices.shape().end()[axis - std::ssize(shape)];
  ir::check_shape(Operation::name(), shape);
  return shape;
}

// The primitives need elements on both sides, so the other cases are settled without them.
bool addresses_nothing(Value x, int axis, const Shape& shape, const ir::IndexRule& rule) {
  if (x.shape()[axis] == 0 && ir::numel(shape) > 0 && !rule.skips)
    fail("every index is out of range for axis {} of {}", axis, describe(x));
  return x.shape()[axis] == 0 || ir::numel(shape) == 0;
}

// A read of none of x, and a write of none of the values. Both keep their inputs, so that an empty batch
// still has gradients.
Value unread(Value x, const Shape& shape) {
  return ruled("unread", filled(0, x.dtype(), shape), {x},
               [=](Value, Value) { return Values{filled(0, x.dtype(), x.shape())}; });
}

Value unwritten(Value x, Value values) {
  if (is_number(values)) return x;
  return ruled("unwritten", x, {x, values},
               [=](Value dy, Value) { return Values{dy, filled(0, values.dtype(), values.shape())}; });
}

// As in PyTorch, a 0-d tensor is indexed as one of a single element.
Value with_an_axis(Value x) { return x.shape().empty() ? reshape(x, {1}) : x; }

// `indices` in a row along `axis` of x.
Value lined_up(Value indices, Value x, int axis) {
  Shape shape(x.shape().size() - axis, 1);
  shape.front() = ir::numel(indices.shape());
  return reshape(checked_indices(indices), shape);
}

// The shape of x, with that of `indices` in the place of `axis`.
Shape selected_shape(Value x, int axis, Value indices) {
  Shape shape = x.shape(), inserted = indices.shape();
  shape.insert(shape.erase(shape.begin() + axis), inserted.begin(), inserted.end());
  return shape;
}

// The corner of x that has the extents of `indices`, on every axis but `spared`.
Value corner_of(Value x, Value indices, std::optional<int> spared = {}) {
  Shape wanted = indices.shape(), shape = x.shape();
  Value corner = x;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (wanted.size() != shape.size() || (axis != spared && wanted[axis] > shape[axis]))
      fail("the indices {} must have the rank of {}, and lie within its extents", describe(indices),
           describe(x));
    if (axis != spared) corner = slice(corner, axis, 0, wanted[axis]);
  }
  return corner;
}

// Whether the indices are 0, 1, 2, ... along the axis, as the first in `x[arange(n), labels]` are.
bool counts_along(Value indices, int axis) {
  const int64_t from_end = std::ssize(indices.shape()) - axis, count = indices.shape()[axis];
  ir::NodeId id = id_of(indices);
  if (graph()[id].is<ir::Broadcast>()) id = graph()[id].operands[0];
  const Shape& shape = graph()[id].shape;
  if (std::ssize(shape) < from_end || shape.end()[-from_end] != count || ir::numel(shape) != count)
    return false;
  while (graph()[id].is<ir::Reshape, ir::Call>()) id = graph()[id].operands[0];
  return graph()[id].is<ir::Iota>();
}

// Undoes `corner_of`, from `axis` on.
Value with_corner(Value x, Value corner, int axis = 0) {
  if (corner.shape() == x.shape()) return corner;
  int64_t count = corner.shape()[axis];
  return slice_scatter(x, with_corner(slice(x, axis, 0, count), corner, axis + 1), axis, 0, count);
}

Value written_values(Value source, Value x, bool adds) {
  if (adds && (x.dtype() == boolean || is_storage_only(x.dtype())))
    fail("cannot add to {}; cast it first", describe(x));
  return adds && !is_number(source)                          ? promote(source, x.dtype())
         : source.dtype() == x.dtype() && !is_number(source) ? source
                                                             : convert(source, x.dtype());
}

Value write_slices(std::string_view name, Value x, int axis, Value indices, Value source,
                   const IndexOptions& options, bool adds) {
  return movement(name, {x, indices, source}, [&] {
    Value base = with_an_axis(x), values = written_values(source, x, adds);
    int along = axis_of(base, axis);
    Value row = lined_up(indices, base, along);
    Shape shape = indexed_shape(base, along, row);
    if (!values.shape().empty()) {
      Shape expected = selected_shape(base, along, with_an_axis(indices));
      if (values.shape() != expected && values.shape() != selected_shape(base, along, indices)) {
        fail("the source for {} at the indices {} must have shape [{}], got {}", describe(x),
             describe(indices), fmt::join(expected, ","), describe(source));
      }
      values = reshape(values, shape);
    }
    return reshape(scattered(base, row, values, {along, index_rule(options), adds}), x.shape());
  });
}

Value write_elements(std::string_view name, Value x, int axis, Value indices, Value source,
                     const IndexOptions& options, bool adds) {
  return movement(name, {x, indices, source}, [&] {
    Value base = with_an_axis(x), at = with_an_axis(checked_indices(indices)),
          values = written_values(source, x, adds);
    int along = axis_of(base, axis);
    if (ir::numel(at.shape()) == 0) return unwritten(as_tensor(x), values);
    if (!values.shape().empty()) values = corner_of(values, at);
    Value corner = scattered(corner_of(base, at, along), at, values, {along, index_rule(options), adds});
    return reshape(with_corner(base, corner), x.shape());
  });
}

}  // namespace

Value ops::gathered(Value x, int axis, Value indices, const ir::IndexRule& rule, bool keeps_order) {
  Shape shape = indexed_shape(x, axis, indices);
  if (addresses_nothing(x, axis, shape, rule)) return unread(x, shape);
  return value_of(graph().add(
      {{id_of(x), id_of(broadcast(indices, shape))}, ir::Gather{axis, rule, keeps_order}, x.dtype(), shape}));
}

Value ops::scattered(Value x, Value indices, Value values, const ir::Scatter& op) {
  Shape shape = indexed_shape(x, op.axis, indices);
  if (addresses_nothing(x, op.axis, shape, op.rule)) return unwritten(x, values);
  return value_of(graph().add(
      {ids_of({x, broadcast(indices, shape), broadcast(values, shape)}), op, x.dtype(), x.shape()}));
}

Values ops::gather_gradients(const ir::Gather& op, Value x, Value indices, Value dy) {
  if (dy.shape() == x.shape() && counts_along(indices, op.axis)) return {dy, 0};
  const bool may_collide = indices.shape()[op.axis] > 1;
  // A sum by index first stores its terms, which take half the bytes if they are rounded as PyTorch's are.
  if (may_collide) dy = convert(dy, dy.dtype());
  return {scattered(filled(0, dy.dtype(), x.shape()), indices, dy, {op.axis, op.rule, may_collide}), 0};
}

Values ops::scatter_gradients(const ir::Scatter& op, Value indices, Value dy) {
  Value of_base = op.adds ? dy : scattered(dy, indices, convert(0, dy.dtype()), op);
  return {of_base, 0, gathered(dy, op.axis, indices, op.rule)};
}

Value index_select(Value x, int axis, Value indices, const IndexOptions& options) {
  return movement("index_select", {x, indices}, [&] {
    Value source = with_an_axis(x);
    int along = axis_of(source, axis);
    Value y = gathered(source, along, lined_up(indices, source, along), index_rule(options));
    if (x.shape().empty() && ir::numel(y.shape()) == 1) return reshape(y, {});
    return indices.shape().empty() ? y : reshape(y, selected_shape(source, along, indices));
  });
}

Value gather(Value x, int axis, Value indices, const IndexOptions& options) {
  return movement("gather", {x, indices}, [&] {
    Value source = with_an_axis(x), at = with_an_axis(checked_indices(indices));
    int along = axis_of(source, axis);
    if (ir::numel(at.shape()) == 0) return unread(source, at.shape());
    return reshape(gathered(corner_of(source, at, along), along, at, index_rule(options)), indices.shape());
  });
}

Value embedding(Value indices, Value weight, const EmbeddingOptions& options) {
  return movement("embedding", {indices, weight}, [&] {
    if (weight.shape().size() != 2) fail("the weight must have two axes, got {}", describe(weight));
    Value row = lined_up(indices, weight, 0);
    const ir::IndexRule rule = index_rule({options.skip_invalid});
    Value y = gathered(weight, 0, row, rule);
    if (std::optional<int64_t> padding = options.padding_idx) {
      int64_t count = weight.shape()[0];
      if (*padding < -count || *padding >= count)
        fail("padding_idx {} is out of range for {}", *padding, describe(weight));
      Value kept = where(row == (*padding + count) % count, -1, row);
      y = ruled("embedding", y, {weight, kept}, [=](Value dy, Value) {
        return gather_gradients({0, {rule.operation, false, /*skips=*/true}}, weight, kept, dy);
      });
    }
    return reshape(y, selected_shape(weight, 0, indices));
  });
}

Value index_copy(Value x, int axis, Value indices, Value source, const IndexOptions& options) {
  return write_slices("index_copy", x, axis, indices, source, options, /*adds=*/false);
}

Value index_add(Value x, int axis, Value indices, Value source, const IndexOptions& options) {
  return write_slices("index_add", x, axis, indices, source, options, /*adds=*/true);
}

Value scatter(Value x, int axis, Value indices, Value source, const IndexOptions& options) {
  return write_elements("scatter", x, axis, indices, source, options, /*adds=*/false);
}

Value scatter_add(Value x, int axis, Value indices, Value source, const IndexOptions& options) {
  return write_elements("scatter_add", x, axis, indices, source, options, /*adds=*/true);
}

Value slice_scatter(Value x, Value source, int axis, int64_t start, int64_t stop, int64_t step) {
  return movement("slice_scatter", {x, source}, [&] {
    int along = axis_of(x, axis);
    const Shape shape = x.shape();
    auto [first, count] = ir::resolve_slice(Operation::name(), shape[along], start, stop, step);
    Shape expected = ir::with_extent(shape, along, count);
    if (!ir::broadcasts(source.shape(), expected))
      fail("the source for that slice of {} must have shape [{}], got {}", describe(x),
           fmt::join(expected, ","), describe(source));
    if (ir::numel(expected) == 0) return x;
    Value piece = broadcast(written_values(source, x, false), expected);
    int64_t end = first + count;
    if (count > 1 && step > 1) {
      // Whole cells of one step are replaced, each with its own element at the same place.
      const int64_t place = first % step;
      first -= place;
      end = std::min(first + count * step, shape[along]);
      Value covered = slice(x, along, first, end);
      Value is_place = repeat(arange(step) == place, {count});
      Value mask =
          reshape(slice(is_place, 0, 0, end - first), positions_along(covered.shape(), along).shape());
      piece = where(mask, slice(repeat_interleave(piece, step, along), along, 0, end - first), covered);
    }
    return cat({slice(x, along, 0, first), piece, slice(x, along, end, shape[along])}, along);
  });
}

}  // namespace fusewright
