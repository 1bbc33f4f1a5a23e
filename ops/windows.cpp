#include <fusewright/math.h>
#include <fusewright/views.h>
#include <fusewright/windows.h>

#include <limits>
#include <utility>

#include "compiler/ir/rows.h"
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

// Each tap of a convolution is a term of the graph.
constexpr int64_t kMaxTaps = 64;
// So is each cell that a window spans, up to this many. More would crowd a kernel with their concatenation.
constexpr int64_t kMaxSpannedCells = 4;
// And each element of a maximum's window.
constexpr int64_t kMaxComparedTaps = 16;

int rank_of(Value x) { return static_cast<int>(x.shape().size()); }

// Copies of x along a new axis at `position`, which is then merged with its neighbour `axis`.
Value tiled(Value x, int axis, int position, int64_t count) {
  if (count < 0) fail("cannot repeat {} times", count);
  if (count == 1) return x;
  Value raised = unsqueeze(x, position);
  Value copies = expand(raised, ir::with_extent(raised.shape(), position, count));
  return reshape(copies, ir::with_extent(x.shape(), axis, x.shape()[axis] * count));
}

// An axis, cut into cells as long as the step between its windows.
struct Cells {
  int64_t count;
  int64_t before;   // Those of padding, from the one in which the first window starts.
  int64_t lead;     // How far into its first cell a window starts.
  int64_t spanned;  // By one window.

  Cells(int64_t length, int64_t start, int64_t size, int64_t step)
      : count(ir::ceil_div(length, step)),
        before(ir::ceil_div(-start, step)),
        lead(start + before * step),
        spanned(std::max<int64_t>(ir::ceil_div(lead + size, step), 1)) {}
};

// `windows_along` for windows that overlap many others, by sums of positions.
Value gathered_windows(Value x, int axis, int64_t start, int64_t count, int64_t size, int64_t step,
                       Value fill) {
  const ir::IndexRule rule{"unfold", false, /*skips=*/true};
  Shape shape = ir::with_extent(x.shape(), axis, size);
  shape.insert(shape.begin() + axis, count);
  // A gather reads zeros beyond the ends by itself.
  const int64_t margin = is_constant(fill, 0) ? 0 : -start, end = start + (count - 1) * step + size;
  const Value padded =
      is_constant(fill, 0) ? x : padded_along(x, axis, margin, end - x.shape()[axis], {fill});
  const Value repeated =
      expand(unsqueeze(padded, axis + 1), ir::with_extent(shape, axis, padded.shape()[axis]));
  const Value at = positions_along(shape, axis) * step + positions_along(shape, axis + 1) + (start + margin);
  return ruled("unfold", gathered(repeated, axis, at, rule, /*keeps_order=*/true), {x}, [=](Value dy, Value) {
    // Each cell of x lies in one window for each cell that a window spans.
    const auto [cells, before, lead, spanned] = Cells(x.shape()[axis], start, size, step);
    Shape cut = ir::with_extent(shape, axis + 1, step);
    cut.insert(cut.begin() + axis + 1, spanned);
    dy = reshape_cells(padded_along(dy, axis + 1, lead, spanned * step - lead - size), axis + 1, cut);
    cut[axis] = cells;
    const Value window = positions_along(cut, axis) + before - positions_along(cut, axis + 1);
    const Value dx = sum(gathered(dy, axis, window, rule, /*keeps_order=*/true), axis + 1);
    return Values{slice(reshape_cells(dx, axis, ir::with_extent(x.shape(), axis, cells * step)), axis, 0,
                        x.shape()[axis])};
  });
}

// `count` windows from `start` on, along a new axis after `axis`. Outside its extent, x is taken to hold
// `fill`. Cut into cells of one step, a window is a few neighbouring cells, so the gradient is a sum of as
// few slices. The cells begin at x's first element, since a shift by less than one would keep that sum from
// being fused.
Value windows_along(Value x, int axis, int64_t start, int64_t count, int64_t size, int64_t step, Value fill) {
  const int64_t length = x.shape()[axis];
  if (count == 1) return unsqueeze(padded_along(x, axis, -start, start + size - length, {fill}), axis);
  const auto [cells, before, lead, spanned] = Cells(length, start, size, step);
  if (spanned > kMaxSpannedCells) return gathered_windows(x, axis, start, count, size, step, fill);
  Shape shape = ir::with_extent(x.shape(), axis, step);
  shape.insert(shape.begin() + axis, cells);
  Value cut = reshape_cells(padded_along(x, axis, 0, cells * step - length, {fill}), axis, shape);
  cut = padded_along(cut, axis, before, count + spanned - 1 - before - cells, {fill});
  Values pieces;
  for (int64_t i = 0; i < spanned; ++i)
    pieces.push_back(
        slice(slice(cut, axis, i, i + count), axis + 1, i == 0 ? lead : 0, lead + size - i * step));
  return cat(pieces, axis + 1);
}

// How the windows of a pooling lie along one axis.
struct PoolAxis {
  int64_t length, kernel, stride, padding, dilation;
  int64_t count = 0;

  int64_t span() const { return (kernel - 1) * dilation + 1; }
  bool overhangs() const { return (count - 1) * stride + span() > length + 2 * padding; }
};

// The windows over the last axes of x. Each of those becomes two: the window, and the position within it.
class Pooling {
 public:
  Pooling(Value x, int rank, const Sizes& kernel, const MaxPoolOptions& options) : first_(rank_of(x) - rank) {
    if (first_ != 1 && first_ != 2)
      fail("needs an x of {} or {} axes, got {}", rank + 1, rank + 2, describe(x));
    for (int i = 0; i < rank; ++i) {
      auto of = [&](std::string_view role, const Sizes& sizes, int least) -> int64_t {
        const std::vector<int>& list = sizes.list();
        if ((list.size() != 1 && std::ssize(list) != rank) || std::ranges::min(list) < least)
          fail("{} needs one or {} numbers of at least {}, got [{}]", role, rank, least,
               fmt::join(list, ","));
        return list[i % list.size()];
      };
      PoolAxis axis{x.shape()[first_ + i], of("kernel_size", kernel, 1),
                    of("stride", options.stride.list().empty() ? kernel : options.stride, 1),
                    of("padding", options.padding, 0), of("dilation", options.dilation, 1)};
      if (2 * axis.padding > axis.kernel)
        fail("a padding of {} is over half the kernel's {}", axis.padding, axis.kernel);
      int64_t room = axis.length + 2 * axis.padding - axis.span() + (options.ceil_mode ? axis.stride - 1 : 0);
      if (room < 0 || axis.length == 0) fail("a window of {} does not fit in {}", axis.span(), describe(x));
      axis.count = room / axis.stride + 1;
      // No window starts beyond the last element.
      if ((axis.count - 1) * axis.stride >= axis.length + axis.padding) --axis.count;
      axes_.push_back(axis);
      within_.push_back(first_ + 2 * i + 1);
    }
  }

  const std::vector<PoolAxis>& axes() const { return axes_; }
  const AxisList& within() const { return within_; }

  // Large windows that overlap take far fewer taps along the rows first, and then down the columns.
  std::vector<Pooling> stages() const {
    auto overlaps = [](const PoolAxis& axis) { return axis.kernel > axis.stride; };
    if (axes_.size() < 2 || !std::ranges::all_of(axes_, overlaps) ||
        axes_[0].kernel * axes_[1].kernel <= kMaxComparedTaps)
      return {*this};
    auto untouched = [](int64_t length) { return PoolAxis{length, 1, 1, 0, 1, length}; };
    std::vector<Pooling> both = {*this, *this};
    both[0].axes_[0] = untouched(axes_[0].length);
    both[1].axes_[1] = untouched(axes_[1].count);
    return both;
  }

  Value windows(Value x, Value fill) const {
    for (int i = 0; i < std::ssize(axes_); ++i) {
      const PoolAxis& axis = axes_[i];
      x = windows_along(x, within_[i] - 1, -axis.padding, axis.count, axis.span(), axis.stride, fill);
      x = slice(x, within_[i], 0, axis.span(), axis.dilation);
    }
    return x;
  }

  // Where in x each window starts along axis i, in a shape that broadcasts with the windows.
  Value starts(int i) const {
    Shape shape(2 * (axes_.size() - i), 1);
    shape.front() = axes_[i].count;
    return positions_along(shape, 0) * axes_[i].stride - axes_[i].padding;
  }

 private:
  int first_;
  std::vector<PoolAxis> axes_;
  AxisList within_;
};

Value avg_pool(std::string_view name, int rank, Value x, const Sizes& kernel, const AvgPoolOptions& options) {
  return call(name, {x}, [&] {
    Value v = widened(x);
    Pooling pooling(x, rank, kernel, {options.stride, options.padding, 1, options.ceil_mode});
    if (options.divisor_override == 0) fail("the divisor must not be 0");
    Value divisor = options.divisor_override.value_or(1);
    for (int i = 0; i < rank && !options.divisor_override; ++i) {
      const PoolAxis& axis = pooling.axes()[i];
      int64_t margin = options.count_include_pad ? axis.padding : 0;
      Value start = pooling.starts(i);
      divisor *= margin == axis.padding && !axis.overhangs()
                     ? Value(axis.kernel)
                     : minimum(start + axis.kernel, extent(axis.length + margin)) - maximum(start, -margin);
    }
    Value total;
    for (const Pooling& stage : pooling.stages()) {
      total = sum(stage.windows(v, 0), stage.within(), {.keepdim = true});
      v = squeeze(total, stage.within());
    }
    return promote(squeeze(total / divisor, pooling.within()), x.dtype());
  });
}

// The greatest of each window, and the first tap to hold it or a NaN. Taps are numbered row-major.
Extremes search_windows(Value windows, const AxisList& within) {
  if (ir::count_over(windows.shape(), within) > kMaxComparedTaps)
    return {amax(windows, within, {.keepdim = true}), argmax(windows, within, {.keepdim = true})};
  Values taps = {windows};
  for (int axis : within) {
    for (Value whole : std::exchange(taps, {}))
      std::ranges::copy(split(whole, 1, axis), std::back_inserter(taps));
  }
  Value peak = ir::merge_pairwise(taps, [](Value a, Value b) { return maximum(a, b); });
  Value first = filled(std::ssize(taps) - 1, i32, peak.shape());
  for (auto k = std::ssize(taps) - 1; k-- > 0;) first = where(taps[k] == peak || isnan(taps[k]), k, first);
  return {peak, first};
}

// The maxima, and their positions in x if those are wanted.
Values pooled_maxima(Value x, const Pooling& pooling, bool with_indices) {
  const auto rank = static_cast<int>(pooling.axes().size());
  Value lowest = convert(ir::identity_of(ir::Combiner::max, x.dtype()), x.dtype());
  Value windows = pooling.windows(x, lowest), taps = 0, first_inside = 0;
  auto [peak, tap] = search_windows(windows, pooling.within());
  bool is_padded = false, overlaps = false;
  for (int i = 0; i < rank; ++i) {
    const PoolAxis& axis = pooling.axes()[i];
    taps = taps * axis.kernel + positions_along(windows.shape(), pooling.within()[i]);
    Value start = axis.dilation == 1 ? pooling.starts(i) : floor_divide(pooling.starts(i), axis.dilation);
    first_inside = first_inside * axis.kernel + maximum(-start, 0);
    is_padded |= axis.padding > 0;
    overlaps |= axis.span() > axis.stride;
  }
  // Padding ties only with the lowest value, and must not win.
  if (is_padded) tap = maximum(tap, convert(first_inside, tap.dtype()));
  // Where an element lies in several windows, a backward stores their winners, so those are kept small.
  DType small = ir::numel(taps.shape()) <= INT8_MAX ? i8 : i64;
  Value winners = convert(tap, small);
  Value wins = convert(taps, small) == (overlaps ? materialize(winners) : winners);
  peak = ruled("max_pool", peak, {windows, wins},
               [wins](Value dy, Value) { return Values{where(wins, dy, 0), 0}; });
  Values results = {squeeze(peak, pooling.within())};
  if (!with_indices) return results;
  Value index = 0;
  for (int i = 0; i < rank; ++i) {
    const PoolAxis& axis = pooling.axes()[i];
    Value along = rank == 1 ? tap : i == 0 ? floor_divide(tap, pooling.axes()[1].kernel) : tap % axis.kernel;
    index = index * extent(axis.length) + pooling.starts(i) + along * axis.dilation;
  }
  results.push_back(squeeze(index, pooling.within()));
  return results;
}

Values max_pool(std::string_view name, int rank, Value x, const Sizes& kernel, const MaxPoolOptions& options,
                bool with_indices) {
  return call(name, {x}, [&] {
    const std::vector<Pooling> stages = Pooling(x, rank, kernel, options).stages();
    Values first = pooled_maxima(x, stages.front(), with_indices);
    if (stages.size() == 1) return first;
    Values second = pooled_maxima(first[0], stages.back(), with_indices);
    if (with_indices) {
      const Value row = floor_divide(second[1], size(first[0], -1));
      second[1] =
          gathered(first[1], rank_of(x) - 2, row, {"max_pool", false, /*skips=*/true}, /*keeps_order=*/true);
    }
    return second;
  });
}

// Of x's last three axes, cuts each of `cuts` into cells of `factor`, and reorders those five. Each of
// `joins` then takes in the axis after it.
Value regrouped(Value x, int64_t factor, std::array<int, 2> cuts, const std::vector<int>& order,
                std::array<int, 2> joins) {
  const int leading = rank_of(x) - 3;
  for (int axis : cuts) {
    Shape shape = x.shape();
    shape[leading + axis] /= factor;
    shape.insert(shape.begin() + leading + axis + 1, factor);
    x = reshape_cells(x, leading + axis, shape);
  }
  std::vector<int> axes = ir::sequence(0, leading);
  for (int axis : order) axes.push_back(leading + axis);
  x = permute(x, axes);
  for (int axis : joins) {
    Shape shape = x.shape();
    shape[leading + axis] *= factor;
    shape.erase(shape.begin() + leading + axis + 1);
    x = reshape_cells(x, leading + axis, shape);
  }
  return x;
}

std::array<int64_t, 3> image_extents(Value x, int64_t factor) {
  if (rank_of(x) < 3 || factor < 1 || factor > INT16_MAX)
    fail("needs an x of [...,C,H,W] and a factor from 1 to {}, got {} and {}", INT16_MAX, describe(x),
         factor);
  Shape shape = x.shape();
  return {shape.end()[-3], shape.end()[-2], shape.end()[-1]};
}

}  // namespace

Value roll(Value x, const Sizes& shifts, const Axes& axes) {
  return movement("roll", {x}, [&] {
    const bool is_flat = axes.list().empty();
    const std::vector<int> list = is_flat ? std::vector{0} : axes.list();
    if (shifts.list().size() != list.size())
      fail("needs a shift for each of {} axes, got [{}]", list.size(), fmt::join(shifts.list(), ","));
    Value y = is_flat ? reshape(x, {-1}) : x;
    for (size_t i = 0; i < list.size(); ++i) {
      int axis = axis_of(y, list[i]);
      int64_t length = y.shape()[axis];
      int64_t seam = length == 0 ? 0 : (length - shifts.list()[i] % length) % length;
      y = cat({slice(y, axis, seam, length), slice(y, axis, 0, seam)}, axis);
    }
    return reshape(y, x.shape());
  });
}

Value repeat(Value x, const Shape& repeats) {
  return movement("repeat", {x}, [&] {
    Shape shape = x.shape();
    if (repeats.size() < shape.size())
      fail("needs a count for each axis of {}, got [{}]", describe(x), fmt::join(repeats, ","));
    shape.insert(shape.begin(), repeats.size() - shape.size(), 1);
    Value y = reshape(x, shape);
    for (int axis = 0; axis < std::ssize(repeats); ++axis) y = tiled(y, axis, axis, repeats[axis]);
    return y;
  });
}

Value repeat_interleave(Value x, int64_t repeats, std::optional<int> axis) {
  return movement("repeat_interleave", {x}, [&] {
    Value source = axis ? x : reshape(x, {-1});
    int along = axis_of(source, axis.value_or(0));
    return tiled(source, along, along + 1, repeats);
  });
}

Value unfold(Value x, int axis, int64_t size, int64_t step) {
  return movement("unfold", {x}, [&] {
    int along = axis_of(x, axis);
    int64_t length = x.shape()[along];
    if (size < 0 || size > length || step < 1)
      fail("windows of {}, {} apart, do not fit along axis {} of {}", size, step, axis, describe(x));
    std::vector<int> order = ir::sequence(0, rank_of(x) + 1);
    order.erase(order.begin() + along + 1);
    order.push_back(along + 1);
    return permute(windows_along(x, along, 0, (length - size) / step + 1, size, step, 0), order);
  });
}

Value pixel_shuffle(Value x, int64_t factor) {
  return movement("pixel_shuffle", {x}, [&] {
    if (image_extents(x, factor)[0] % (factor * factor) != 0)
      fail("{} squared does not divide the channels of {}", factor, describe(x));
    return regrouped(x, factor, {0, 0}, {0, 3, 1, 4, 2}, {3, 1});
  });
}

Value pixel_unshuffle(Value x, int64_t factor) {
  return movement("pixel_unshuffle", {x}, [&] {
    auto [channels, height, width] = image_extents(x, factor);
    if (height % factor != 0 || width % factor != 0)
      fail("{} does not divide the height and width of {}", factor, describe(x));
    return regrouped(x, factor, {2, 1}, {0, 2, 4, 1, 3}, {0, 0});
  });
}

Value avg_pool1d(Value x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool1d", 1, x, kernel_size, options);
}

Value avg_pool2d(Value x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool2d", 2, x, kernel_size, options);
}

Value max_pool1d(Value x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool1d", 1, x, kernel_size, options, false).front();
}

Value max_pool2d(Value x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool2d", 2, x, kernel_size, options, false).front();
}

Extremes max_pool1d_with_indices(Value x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  Values results = max_pool("max_pool1d", 1, x, kernel_size, options, true);
  return {results[0], results[1]};
}

Extremes max_pool2d_with_indices(Value x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  Values results = max_pool("max_pool2d", 2, x, kernel_size, options, true);
  return {results[0], results[1]};
}

Convolved causal_conv1d(Value x, Value weight, const CausalConvOptions& options) {
  Values results = call("causal_conv1d", given({x, weight, options.bias, options.initial}), [&] {
    require_floating(x);
    if (rank_of(x) != 3 || rank_of(weight) != 2 || weight.shape()[0] != x.shape()[2])
      fail("needs an x of [B,T,D] and a weight of [D,W], got {} and {}", describe(x), describe(weight));
    const int64_t batch = x.shape()[0], steps = x.shape()[1], channels = x.shape()[2],
                  taps = weight.shape()[1];
    if (taps < 1 || taps > kMaxTaps) fail("needs 1 to {} taps, got {}", kMaxTaps, describe(weight));
    const DType dtype = ir::compute_type(x.dtype());
    auto checked = [&](std::string_view role, Value value, const Shape& shape) {
      if (value.shape() != shape)
        fail("{} must have shape [{}] for {}, got {}", role, fmt::join(shape, ","), describe(x),
             describe(value));
      return convert(value, dtype);
    };
    const Shape state = {batch, channels, taps - 1};
    Value earlier =
        options.initial ? checked("the initial state", *options.initial, state) : filled(0, dtype, state);
    Value history = cat({transpose(earlier, 1, 2), widened(x)}, 1), w = convert(weight, dtype);
    std::optional<Value> y;
    if (options.bias) y = checked("the bias", *options.bias, {channels});
    for (int64_t k = 0; k < taps; ++k) {
      Value term = slice(history, 1, k, k + steps) * select(w, 1, k);
      y = y ? *y + term : term;
    }
    Value last = transpose(slice(history, 1, steps, steps + taps - 1), 1, 2);
    return Values{promote(*y, x.dtype()), promote(last, options.initial.value_or(x).dtype())};
  });
  return {results[0], results[1]};
}

}  // namespace fusewright
