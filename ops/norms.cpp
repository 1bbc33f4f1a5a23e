#include <fusewright/math.h>
#include <fusewright/norms.h>
#include <fusewright/views.h>

#include <limits>

#include "compiler/ir/shape.h"
#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/gradients.h"
#include "ops/promotion.h"
#include "ops/statistics.h"

namespace fusewright {

using namespace ops;

namespace {

constexpr int kChannelAxis = 1;

// Lines a parameter up with `axes` of x, in the type that x is computed in.
Value aligned(std::string_view role, Value parameter, Value x, const AxisList& axes) {
  Shape shape = x.shape();
  Shape expected = ir::permuted(shape, axes);
  if (parameter.shape() != expected) {
    fail("{} must have shape [{}] for {}, got {}", role, fmt::join(expected, ","), describe(x),
         describe(parameter));
  }
  Shape spread(axes.empty() ? 0 : shape.size() - axes.front(), 1);
  for (int axis : axes) spread[axis - axes.front()] = shape[axis];
  return reshape(convert(parameter, widened(x).dtype()), spread);
}

// Scales and shifts the normalised `y` along `axes`, and gives it x's type.
Value affine(Value y, Value x, const AxisList& axes, std::optional<Value> weight, std::optional<Value> bias) {
  if (weight) y *= aligned("weight", *weight, x, axes);
  if (bias) y += aligned("bias", *bias, x, axes);
  return promote(y, x.dtype());
}

Value inverse_deviation(Value variance, Value eps) {
  require_single("eps", eps);
  return rsqrt(variance + promote(eps, variance.dtype()));
}

// x less its mean if `kind` is layer, over the root of its mean square.
Value standardised(Value x, const AxisList& axes, Value eps, NormKind kind = NormKind::layer) {
  Moments stats = kind == NormKind::layer ? moments(x, axes) : Moments{0, x, mean_over(x * x, axes)};
  Value scale = inverse_deviation(stats.variance, eps);
  Value n = stats.centred * scale;
  return ruled("standardised", n, {x, eps}, [=](Value dy, Value) {
    // This is mean(dy * n), written so that the sum need not wait for the variance.
    Value along = scale * mean_over(dy * stats.centred, axes);
    Value level = kind == NormKind::layer ? dy - mean_over(dy, axes) : dy;
    return std::vector{scale * (level - n * along), dy * n * (scale * scale * -0.5)};
  });
}

// The axes of `x` from `first` on.
AxisList axes_from(int first, Value x) { return ir::sequence(first, x.shape().size()); }

int64_t channels_of(Value x) {
  if (x.shape().size() <= kChannelAxis) fail("needs an x of [N,C,...], got {}", describe(x));
  return x.shape()[kChannelAxis];
}

void check_sequences(Value x) {
  if (x.shape().size() != 3) fail("needs an x of [B,S,D], got {}", describe(x));
  require_floating(x);
}

// Checks a scale, a shift or a gate against an x of [B,S,D].
void check_modulation(std::string_view role, Value value, Value x) {
  Shape shape = value.shape(), full = x.shape();
  size_t rank = shape.size();
  if (rank == 0) return;
  bool fits = rank <= 4 && shape.back() == full[2] && (rank == 1 || shape[0] == 1 || shape[0] == full[0]) &&
              (rank != 3 || shape[1] == 1 || shape[1] == full[1]) && (rank != 4 || shape[2] == 1);
  if (!fits) {
    fail("{} must be a number, [D], [B,D], [B,1,D], [B,S,D] or [B,F,1,D] for {}, got {}", role, describe(x),
         describe(value));
  }
  if (rank == 4 && (shape[1] == 0 || full[1] % shape[1] != 0)) {
    fail("the {} frames of {} {} do not divide the {} positions of {}", shape[1], role, describe(value),
         full[1], describe(x));
  }
}

// A view of a checked scale, shift or gate that broadcasts with x.
Value per_position(Value value, Value x) {
  Shape shape = value.shape();
  if (shape.size() == 2) return unsqueeze(value, 1);
  if (shape.size() != 4) return value;
  int64_t positions = x.shape()[1];
  return reshape(expand(value, {-1, -1, positions / shape[1], -1}), {shape[0], positions, shape[3]});
}

// Undoes a promotion by a wider operand. Eager mode spends a kernel on that, as PyTorch would.
Value narrowed(Value y, DType dtype) {
  return y.dtype() == dtype ? y : call("cast", {y}, [&] { return promote(y, dtype); });
}

}  // namespace

Value layer_norm(Value x, const LayerNormOptions& options) {
  return call("layer_norm", given({x, options.weight, options.bias, options.eps}), [&] {
    AxisList axes = resolve(x, options.axes);
    return affine(standardised(widened(x), axes, options.eps), x, axes, options.weight, options.bias);
  });
}

Value rms_norm(Value x, const RmsNormOptions& options) {
  return call("rms_norm", given({x, options.weight, options.eps}), [&] {
    AxisList axes = resolve(x, options.axes);
    Value v = widened(x);
    Value eps = options.eps.value_or(v.dtype() == f64 ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon());
    return affine(standardised(v, axes, eps, NormKind::rms), x, axes, options.weight, std::nullopt);
  });
}

Value group_norm(Value x, int64_t groups, const ChannelNormOptions& options) {
  return call("group_norm", given({x, options.weight, options.bias, options.eps}), [&] {
    int64_t channels = channels_of(x);
    if (groups < 1 || channels % groups != 0) {
      fail("{} groups do not divide the {} channels of {}", groups, channels, describe(x));
    }
    // Only the channel axis is split, so that the view exists in any layout.
    Shape shape = x.shape();
    shape[kChannelAxis] = channels / groups;
    shape.insert(shape.begin() + kChannelAxis, groups);
    Value grouped = reshape(widened(x), shape);
    Value y = standardised(grouped, axes_from(kChannelAxis + 1, grouped), options.eps);
    return affine(reshape(y, x.shape()), x, {kChannelAxis}, options.weight, options.bias);
  });
}

Value instance_norm(Value x, const ChannelNormOptions& options) {
  return call("instance_norm", given({x, options.weight, options.bias, options.eps}), [&] {
    if (x.shape().size() < 3) fail("needs an x of [N,C,L,...], got {}", describe(x));
    Value y = standardised(widened(x), axes_from(kChannelAxis + 1, x), options.eps);
    return affine(y, x, {kChannelAxis}, options.weight, options.bias);
  });
}

Value batch_norm(Value x, Value mean, Value var, const ChannelNormOptions& options) {
  return call("batch_norm", given({x, mean, var, options.weight, options.bias, options.eps}), [&] {
    channels_of(x);
    Value centred = widened(x) - aligned("mean", mean, x, {kChannelAxis});
    Value y = centred * inverse_deviation(aligned("var", var, x, {kChannelAxis}), options.eps);
    return affine(y, x, {kChannelAxis}, options.weight, options.bias);
  });
}

std::tuple<Value, Value, Value> batch_norm(Value x, const ChannelNormOptions& options) {
  auto results = call("batch_norm", given({x, options.weight, options.bias, options.eps}), [&] {
    Shape channels = {channels_of(x)};
    AxisList axes = axes_from(0, x);
    std::erase(axes, kChannelAxis);
    Moments stats = moments(widened(x), axes);
    Value y = standardised(widened(x), axes, options.eps);
    return std::vector{affine(y, x, {kChannelAxis}, options.weight, options.bias),
                       reshape(stats.mean, channels), reshape(stats.variance, channels)};
  });
  return {results[0], results[1], results[2]};
}

Value norm_scale_shift(Value x, Value shift, Value scale, const NormScaleShiftOptions& options) {
  Operation operation("norm_scale_shift");
  check_sequences(x);
  check_modulation("shift", shift, x);
  check_modulation("scale", scale, x);
  if (options.kind == NormKind::rms && options.bias) fail("an RMS norm takes no bias");
  Value y = options.kind == NormKind::rms
                ? rms_norm(x, {.weight = options.weight, .eps = options.eps})
                : layer_norm(x, {.weight = options.weight, .bias = options.bias, .eps = options.eps});
  y *= per_position(1 + scale, x);
  return narrowed(y + per_position(shift, x), x.dtype());
}

std::tuple<Value, Value> scale_residual_norm_scale_shift(Value residual, Value x, Value gate, Value shift,
                                                         Value scale, const NormScaleShiftOptions& options) {
  Operation operation("scale_residual_norm_scale_shift");
  check_sequences(x);
  if (residual.shape() != x.shape()) {
    fail("residual must have the shape of x {}, got {}", describe(x), describe(residual));
  }
  check_modulation("gate", gate, x);
  Value r = narrowed(residual + x * per_position(gate, x), common_type({residual, x}));
  return {norm_scale_shift(r, shift, scale, options), r};
}

}  // namespace fusewright
