// The k greatest elements of a row, found one after the other: each is the greatest that comes after the last
// in the order. So a row is never sorted, and stays in registers.

#include <fusewright/math.h>
#include <fusewright/reductions.h>
#include <fusewright/views.h>

#include <limits>

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/gradients.h"
#include "ops/promotion.h"

namespace fusewright {

using namespace ops;

namespace {

// Each costs a pass over the row.
constexpr int64_t kMaxSelected = 64;

// Between a float's bits and an integer that orders as the float does. It is its own inverse.
Value in_order(Value bits) {
  bool is_wide = bits.dtype() == i64;
  return bits ^ (bits >> (is_wide ? 63 : 31) & (is_wide ? INT64_MAX : INT32_MAX));
}

// An i32 or an i64 that orders as x does, with the two zeros alike and every NaN last.
Value key_of(Value x) {
  DType dtype = size_of(x.dtype()) == 8 ? i64 : i32;
  if (!is_floating(x.dtype())) return promote(x, dtype);
  Value v = promote(x, ir::compute_type(x.dtype()));
  return where(isnan(v), dtype == i64 ? INT64_MAX : INT32_MAX, in_order(bitcast(where(v == 0, 0, v), dtype)));
}

Value from_key(Value key, DType dtype) {
  return promote(is_floating(dtype) ? bitcast(in_order(key), ir::compute_type(dtype)) : key, dtype);
}

struct Selection {
  Values keys, positions;
};

// A key and its position make one i64, so each element takes one reduction.
Selection select_packed(Value key, Value position, int axis, int64_t k) {
  Value packed = promote(key, i64) << 32 | (UINT32_MAX - position), best;
  Selection found;
  for (int64_t i = 0; i < k; ++i) {
    best = amax(i == 0 ? packed : where(packed < best, packed, INT64_MIN), axis, {.keepdim = true});
    found.keys.push_back(promote(best >> 32, i32));
    found.positions.push_back(~best & UINT32_MAX);
  }
  return found;
}

Selection select_wide(Value key, Value position, int axis, int64_t k) {
  Selection found;
  Value is_left = true;
  for (int64_t i = 0; i < k; ++i) {
    Value best = amax(where(is_left, key, INT64_MIN), axis, {.keepdim = true});
    Value first = amin(where(is_left && key == best, position, INT64_MAX), axis, {.keepdim = true});
    found.keys.push_back(best), found.positions.push_back(first);
    is_left = key < best || (key == best && position > first);
  }
  return found;
}

}  // namespace

Extremes topk(Value x, int64_t k, int axis, const TopkOptions& options) {
  Operation operation("topk");
  const Shape shape = x.shape();
  const int along = axis_of(x, axis);
  if (k < 0 || k > std::min(shape[along], kMaxSelected))
    fail("k must be at most {}, and within axis {} of {}, got {}", kMaxSelected, axis, describe(x), k);
  Values results = call("topk", {x}, [&] {
    if (k == 0) return Values{slice(x, along, 0, 0), filled(0, i64, ir::with_extent(shape, along, 0))};
    auto directed = [&](Value key) { return options.largest ? key : ~key; };
    Value key = directed(key_of(x)), position = positions_along(shape, along);
    bool packs = key.dtype() == i32 && shape[along] <= UINT32_MAX;
    Selection found =
        packs ? select_packed(key, position, along, k) : select_wide(promote(key, i64), position, along, k);
    Value keys = promote(cat(found.keys, along), key.dtype());
    return Values{from_key(directed(keys), x.dtype()), cat(found.positions, along)};
  });
  // The rule stands outside the call, so that a backward reads the indices and does not select again.
  auto rule = [=, indices = results[1]](Value dy, Value) {
    return Values{call("scatter", {dy, indices}, [&] {
      Value dx = filled(0, dy.dtype(), shape);
      for (int64_t i = 0; i < k; ++i)
        dx = where(positions_along(shape, along) == slice(indices, along, i, i + 1),
                   slice(dy, along, i, i + 1), dx);
      return dx;
    })};
  };
  return {ruled("topk", results[0], {x}, rule), results[1]};
}

}  // namespace fusewright
