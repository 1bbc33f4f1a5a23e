// The k greatest elements of a row, found one after the other: each is the greatest that comes after the last
// in the order. So a row is never sorted, and stays in registers. A long one is first thinned out.

#include <fusewright/math.h>
#include <fusewright/reductions.h>
#include <fusewright/views.h>

#include <cmath>

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/gradients.h"
#include "ops/indexing.h"
#include "ops/promotion.h"

namespace fusewright {

using namespace ops;

namespace {

// Each costs a pass over the row.
constexpr int64_t kMaxSelected = 64;
// Passes over more elements than this are worth three more launches, which leave a quarter of them at most.
constexpr int64_t kMaxSearchedElements = 1 << 16, kMinLengthPerSelected = 128;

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

Values greatest(Value packed, int axis, int64_t k) {
  Values found = {amax(packed, axis, {.keepdim = true})};
  while (std::ssize(found) < k) {
    // The subtraction wraps, which puts what is just below the last one at the top, and the rest beneath it.
    const Value turn = found.back() ^ INT64_MIN;
    found.push_back(amax(packed - turn, axis, {.keepdim = true}) + turn);
  }
  return found;
}

bool is_searched_by_chunks(int64_t length, int64_t k) {
  return k > 2 && length >= kMinLengthPerSelected * k && length * k > kMaxSearchedElements;
}

Value position_of(Value packed) { return ~packed & UINT32_MAX; }

// The k greatest lie in the k chunks with the greatest maxima. Returns the elements of those.
Value candidates(Value packed, int axis, int64_t k) {
  Shape shape = packed.shape();
  const int64_t length = shape[axis],
                chunk = ir::ceil_pow2(
                    std::llround(std::sqrt(static_cast<double>(length) / static_cast<double>(k))), INT32_MAX);
  const Value padded =
      padded_along(packed, axis, 0, ir::round_up(length, chunk) - length, {.value = INT64_MIN});
  shape[axis] = chunk;
  shape.insert(shape.begin() + axis, ir::ceil_div(length, chunk));
  const Value chunks = reshape_cells(padded, axis, shape);
  const Value maxima = materialize(amax(chunks, axis + 1, {.keepdim = true}));
  const Value chosen = materialize(floor_divide(position_of(cat(greatest(maxima, axis, k), axis)), chunk));
  return materialize(reshape_cells(gathered(chunks, axis, chosen, {"topk", false, /*skips=*/true}), axis,
                                   ir::with_extent(packed.shape(), axis, k * chunk)));
}

// A key and its position make one i64, so each element takes one reduction.
Selection select_packed(Value key, Value position, int axis, int64_t k) {
  Value packed = promote(key, i64) << 32 | (UINT32_MAX - position);
  if (is_searched_by_chunks(packed.shape()[axis], k)) packed = candidates(packed, axis, k);
  Selection found;
  for (Value best : greatest(packed, axis, k)) {
    found.keys.push_back(promote(best >> 32, i32));
    found.positions.push_back(position_of(best));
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
      if (is_searched_by_chunks(shape[along], k))
        return scattered(dx, indices, dy, {along, {"topk", false, /*skips=*/true}, /*adds=*/false});
      for (int64_t i = 0; i < k; ++i)
        dx = where(positions_along(shape, along) == slice(indices, along, i, i + 1),
                   slice(dy, along, i, i + 1), dx);
      return dx;
    })};
  };
  return {ruled("topk", results[0], {x}, rule), results[1]};
}

}  // namespace fusewright
