#pragma once

// Normalisations. The result has x's type, whatever float type the weight and the bias have.

#include <fusewright/axes.h>
#include <fusewright/value.h>

#include <optional>
#include <tuple>

namespace fusewright {

struct LayerNormOptions {
  std::optional<Value> weight = {};  ///< Has the extents of `axes`, and so has the bias.
  std::optional<Value> bias = {};
  Value eps = 1e-5;
  Axes axes = -1;
};
Value layer_norm(Value x, const LayerNormOptions& options = {});

struct RmsNormOptions {
  std::optional<Value> weight = {};
  std::optional<Value> eps = {};  ///< By default the machine epsilon of f32, or of f64 for an f64 x.
  Axes axes = -1;
};
Value rms_norm(Value x, const RmsNormOptions& options = {});

/// For an x of [N,C,...].
struct ChannelNormOptions {
  std::optional<Value> weight = {};  ///< [C], and so is the bias.
  std::optional<Value> bias = {};
  Value eps = 1e-5;
};
Value group_norm(Value x, int64_t groups, const ChannelNormOptions& options = {});
Value instance_norm(Value x, const ChannelNormOptions& options = {});
/// From given statistics, each [C].
Value batch_norm(Value x, Value mean, Value var, const ChannelNormOptions& options = {});
/// From the batch: `auto [y, mean, var]`. The variance is the biased one, and both are f32 for a 16-bit x.
std::tuple<Value, Value, Value> batch_norm(Value x, const ChannelNormOptions& options = {});

enum class NormKind : uint8_t { layer, rms };

struct NormScaleShiftOptions {
  NormKind kind = NormKind::layer;
  std::optional<Value> weight = {};
  std::optional<Value> bias = {};  ///< Only for a layer norm.
  Value eps = 1e-5;
};

/// norm(x) * (1 + scale) + shift, for an x of [B,S,D]. Each of `shift` and `scale` is a number, [D], [B,D],
/// [B,1,D], [B,S,D], or per frame [B,F,1,D] with S a multiple of F. Their B may be 1.
Value norm_scale_shift(Value x, Value shift, Value scale, const NormScaleShiftOptions& options = {});

/// `auto [y, r]`, where r = residual + gate * x and y is `norm_scale_shift` of r. `gate` takes the same
/// forms as `scale`.
std::tuple<Value, Value> scale_residual_norm_scale_shift(Value residual, Value x, Value gate, Value shift,
                                                         Value scale,
                                                         const NormScaleShiftOptions& options = {});

}  // namespace fusewright
