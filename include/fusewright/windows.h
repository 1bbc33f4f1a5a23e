#pragma once

// Operations that read an element at several positions, or its neighbours. Their gradients gather.

#include <fusewright/axes.h>
#include <fusewright/reductions.h>
#include <fusewright/value.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace fusewright {

/// One number for every axis concerned, or one for each: `2`, `{3, 1}`.
using Sizes = Axes;

/// Moves elements `shifts` places along `axes`, and those that fall off come back at the other end. Without
/// axes it rolls the elements in row-major order.
Value roll(Value x, const Sizes& shifts, const Axes& axes = {});
/// Tiles x `repeats[i]` times along axis i. Extra leading repeats add axes.
Value repeat(Value x, const Shape& repeats);
/// Repeats each element in place. Without an axis the result is flat.
Value repeat_interleave(Value x, int64_t repeats, std::optional<int> axis = {});
/// The windows of `size` elements along `axis`, `step` apart. A new last axis runs along each.
Value unfold(Value x, int axis, int64_t size, int64_t step);

/// [...,C*f*f,H,W] to [...,C,H*f,W*f], and back.
Value pixel_shuffle(Value x, int64_t factor);
Value pixel_unshuffle(Value x, int64_t factor);

// Pooling is over the last one or two axes of [N,C,...] or [C,...].

struct AvgPoolOptions {
  Sizes stride = {};  ///< By default the kernel's size.
  Sizes padding = 0;
  bool ceil_mode = false;  ///< Keeps a last window that hangs over the end.
  bool count_include_pad = true;
  std::optional<int64_t> divisor_override = {};
};
Value avg_pool1d(Value x, const Sizes& kernel_size, const AvgPoolOptions& options = {});
Value avg_pool2d(Value x, const Sizes& kernel_size, const AvgPoolOptions& options = {});

struct MaxPoolOptions {
  Sizes stride = {};
  Sizes padding = 0;
  Sizes dilation = 1;
  bool ceil_mode = false;
};
Value max_pool1d(Value x, const Sizes& kernel_size, const MaxPoolOptions& options = {});
Value max_pool2d(Value x, const Sizes& kernel_size, const MaxPoolOptions& options = {});
/// Also the position of each maximum, counted row-major within the pooled axes of x.
Extremes max_pool1d_with_indices(Value x, const Sizes& kernel_size, const MaxPoolOptions& options = {});
Extremes max_pool2d_with_indices(Value x, const Sizes& kernel_size, const MaxPoolOptions& options = {});

enum class Interpolation : uint8_t {
  nearest,
  nearest_exact,  ///< Nearest by the elements' centres.
  linear,         ///< Along each axis: bilinear for two.
};

struct InterpolateOptions {
  Sizes size = {};                        ///< Give either this
  std::vector<double> scale_factor = {};  ///< or this: one for all the axes, or one for each.
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;  ///< For `linear`: the first and the last elements keep their places.
};
/// Resamples the axes after the first two of [N,C,...].
Value interpolate(Value x, const InterpolateOptions& options);

struct CausalConvOptions {
  std::optional<Value> bias = {};  ///< [D].
  std::optional<Value> initial =
      {};  ///< [B,D,W-1]: the inputs before the first, oldest first. By default zeros.
};
struct Convolved {
  Value y;
  Value last;  ///< The next call's `initial`, in the type of this one's, or else of x.
};
/// y[t] = bias + the sum over k of weight[k] * x[t - (W-1) + k], for an x of [B,T,D] and a weight of [D,W].
Convolved causal_conv1d(Value x, Value weight, const CausalConvOptions& options = {});

}  // namespace fusewright
