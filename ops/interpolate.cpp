// Resampling, one axis at a time. Positions are worked out in the types that PyTorch uses, since a nearest
// neighbour depends on their rounding.

#include <fusewright/math.h>
#include <fusewright/views.h>
#include <fusewright/windows.h>

#include <bit>
#include <cmath>

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/gradients.h"
#include "ops/indexing.h"
#include "ops/promotion.h"
#include "ops/statistics.h"

namespace fusewright {

using namespace ops;

namespace {

// Each copy is two terms of the gradient's graph.
constexpr int64_t kMaxCopiesInSlices = 4;

// An f64 that is passed to the kernel, so that other sizes can share it.
Value passed(double number) { return bitcast(extent(std::bit_cast<int64_t>(number)), f64); }

// Each output is a weighted sum of one or two neighbouring inputs along the axis.
struct Resampling {
  int axis;
  int64_t from, to;
  std::optional<double> factor;  // If it was given, it places the outputs, and not the ratio of the extents.
  Interpolation mode;
  bool align_corners;

  struct Taps {
    Value first, second;
    Value weight;  // Of the second.
  };

  bool is_linear() const { return mode == Interpolation::linear; }

  // The distance between outputs, in inputs.
  double spacing() const {
    if (align_corners) return static_cast<double>(from - 1) / static_cast<double>(to - 1);
    return factor ? 1 / *factor : static_cast<double>(from) / static_cast<double>(to);
  }

  DType index_type() const { return std::max(from, to) <= INT32_MAX / 2 ? i32 : i64; }
  Value positions(const Shape& shape, int along) const {
    return convert(positions_along(shape, along), index_type());
  }

  Taps taps_of(Value output, DType dtype) const {
    if (!is_linear()) dtype = f32;
    Value scale = convert(passed(spacing()), dtype), at = convert(output, dtype);
    Value source = mode == Interpolation::nearest || align_corners ? at * scale : (at + 0.5) * scale;
    if (is_linear() && !align_corners) source = maximum(source - 0.5, 0);
    const Value last = convert(extent(from - 1), index_type()),
                first = minimum(convert(source, index_type()), last);
    return {first, minimum(first + 1, last), minimum(source - first, 1)};
  }

  Value read(Value x, Value at) const {
    return gathered(x, axis, at, {"interpolate", false, /*skips=*/true}, /*keeps_order=*/true);
  }

  Value forward(Value x) const {
    Taps taps = taps_of(positions(ir::with_extent(x.shape(), axis, to), axis), x.dtype());
    Value first = read(x, taps.first);
    if (!is_linear()) return first;
    return first * (1 - taps.weight) + read(x, taps.second) * taps.weight;
  }

  // Each input looks at the few outputs that might have read it, and works out their taps again.
  Value backward(Value dy) const {
    const double density = 1 / spacing(), reach = is_linear() ? 1 : 0;
    const double centring = mode == Interpolation::nearest || align_corners ? 0 : 0.5;
    // In outputs: more than the roundings of `taps_of` can move a position.
    const double slack = (static_cast<double>(to) + density) * 0x1p-21;
    const auto candidates = static_cast<int64_t>((1 + reach) * density + 2 * slack) + 1;
    Shape shape = ir::with_extent(dy.shape(), axis, from);
    shape.insert(shape.begin() + axis + 1, candidates);
    Value input = positions(shape, axis);
    Value earliest = ceil(convert(input, f64) * passed(density) +
                          passed((centring - 1) * reach * density - centring - slack));
    Value output = convert(earliest, index_type()) + positions(shape, axis + 1);

    Shape in_a_row = output.shape();
    in_a_row.erase(in_a_row.begin());
    in_a_row.front() = -1;
    Value seen = reshape_cells(read(dy, reshape(output, in_a_row)), axis, shape);
    Taps taps = taps_of(output, dy.dtype());
    if (!is_linear()) return sum(where(taps.first == input, seen, 0), axis + 1);
    Value weight =
        where(taps.first == input, 1 - taps.weight, 0) + where(taps.second == input, taps.weight, 0);
    return sum(where(weight == 0, 0, seen * weight), axis + 1);
  }

  // Each input becomes `copies` outputs, which need no index to be worked out.
  Value enlarged(Value x, int64_t copies) const {
    const Value own = unsqueeze(x, axis + 1);
    auto joined = [&](Value cells) {
      return reshape_cells(cells, axis, ir::with_extent(x.shape(), axis, to));
    };
    if (!is_linear()) return joined(expand(own, ir::with_extent(own.shape(), axis + 1, copies)));
    Value edged = unsqueeze(padded_along(x, axis, 1, 1, {.mode = PadMode::replicate}), axis + 1);
    Value before = slice(edged, axis, 0, from), after = slice(edged, axis, 2, from + 2);
    Value place =
        convert(positions_along(ir::with_extent(own.shape(), axis + 1, copies), axis + 1), x.dtype());
    Value offset = (place + 0.5) / copies - 0.5;
    Value y = joined(own * (1 - abs(offset)) + where(offset < 0, before, after) * abs(offset));
    if (copies > kMaxCopiesInSlices) return y;
    return ruled("enlarge", y, {x}, [*this, copies](Value dy, Value) { return Values{shrunk(dy, copies)}; });
  }

  // The gradient of that, with no term whose weight is zero, so that two axes of it fit one kernel.
  Value shrunk(Value dy, int64_t copies) const {
    Shape shape = ir::with_extent(dy.shape(), axis, copies);
    shape.insert(shape.begin() + axis, from);
    const Value cells = reshape(dy, shape),
                input = positions_along(ir::with_extent(dy.shape(), axis, from), axis);
    Value dx = -0.0;
    for (int64_t place = 0; place < copies; ++place) {
      const double offset = (static_cast<double>(place) + 0.5) / static_cast<double>(copies) - 0.5;
      const Value own = select(cells, axis + 1, place), share = convert(std::abs(offset), dy.dtype());
      // At the ends, an input stands in for its missing neighbour.
      dx = dx + own * where(input == (offset < 0 ? Value(0) : extent(from - 1)), 1, 1 - share);
      if (offset == 0) continue;
      const int64_t shift = offset < 0 ? -1 : 1;
      dx = dx + padded_along(own, axis, shift, -shift) * share;
    }
    return dx;
  }

  Value applied_to(Value x) const {
    if (to == from) return x;
    if (from == 1 || (to == 1 && align_corners))
      return expand(slice(x, axis, 0, 1), ir::with_extent(x.shape(), axis, to));
    int64_t copies = to / from;
    if (copies * from == to && !align_corners && factor.value_or(copies) == copies)
      return enlarged(x, copies);
    return ruled("interpolate", forward(x), {x}, [*this](Value dy, Value) { return Values{backward(dy)}; });
  }
};

}  // namespace

Value interpolate(Value x, const InterpolateOptions& options) {
  return call("interpolate", {x}, [&] {
    const Shape shape = x.shape();
    const std::vector<int>& sizes = options.size.list();
    const std::vector<double>& factors = options.scale_factor;
    if (shape.size() < 3) fail("needs an x of [N,C,L,...], got {}", describe(x));
    size_t given = sizes.size() + factors.size();
    if (sizes.empty() == factors.empty() || (given != 1 && given != shape.size() - 2))
      fail("needs either a size or a scale factor, for all the last {} axes of {} or for each",
           shape.size() - 2, describe(x));
    bool is_linear = options.mode == Interpolation::linear;
    if (options.align_corners && !is_linear) fail("only the linear mode aligns corners");
    Value y = is_linear || is_floating(x.dtype()) ? widened(x) : x;
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 2; --axis) {
      size_t which = (axis - 2) % given;
      std::optional<double> factor = factors.empty() ? std::nullopt : std::optional(factors[which]);
      double to = factor ? std::floor(static_cast<double>(shape[axis]) * *factor) : sizes[which];
      if (shape[axis] == 0 || std::isnan(to) || to < 1 || to > ir::kMaxElements)
        fail("cannot resample axis {} of {} to {} elements", axis, describe(x), to);
      y = Resampling{axis, shape[axis], static_cast<int64_t>(to), factor, options.mode, options.align_corners}
              .applied_to(y);
    }
    return promote(y, x.dtype());
  });
}

}  // namespace fusewright
