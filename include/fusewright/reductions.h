#pragma once

// Reductions over any set of axes, by default all. 16-bit floats are accumulated in f32.

#include <fusewright/axes.h>
#include <fusewright/value.h>

#include <cstdint>
#include <optional>

namespace fusewright {

struct ReduceOptions {
  bool keepdim = false;  ///< Keeps the reduced axes, with an extent of 1.
};

/// These give i64 for integers and booleans.
Value sum(Value x, const Axes& axes = {}, const ReduceOptions& options = {});
Value prod(Value x, const Axes& axes = {}, const ReduceOptions& options = {});

/// NaN if any element is. An empty axis is an error.
Value amax(Value x, const Axes& axes = {}, const ReduceOptions& options = {});
Value amin(Value x, const Axes& axes = {}, const ReduceOptions& options = {});
/// The first position of the extreme, or of NaN, as i64, counted row-major within the reduced axes.
Value argmax(Value x, const Axes& axes = {}, const ReduceOptions& options = {});
Value argmin(Value x, const Axes& axes = {}, const ReduceOptions& options = {});

Value any(Value x, const Axes& axes = {}, const ReduceOptions& options = {});
Value all(Value x, const Axes& axes = {}, const ReduceOptions& options = {});

Value mean(Value x, const Axes& axes = {}, const ReduceOptions& options = {});
/// The L2 norm.
Value norm(Value x, const Axes& axes = {}, const ReduceOptions& options = {});
Value logsumexp(Value x, const Axes& axes = {}, const ReduceOptions& options = {});

struct VarOptions {
  Value correction = 1;  ///< The divisor is the count less this.
  bool keepdim = false;
};
Value var(Value x, const Axes& axes = {}, const VarOptions& options = {});
/// The square root of `var`.
Value std(Value x, const Axes& axes = {}, const VarOptions& options = {});

struct Extremes {
  Value values;
  Value indices;  ///< Positions along the axis, as i64.
};
/// `amax` and `argmax` along one axis. The gradient goes to that position alone.
Extremes max(Value x, int axis, const ReduceOptions& options = {});
Extremes min(Value x, int axis, const ReduceOptions& options = {});

struct TopkOptions {
  bool largest = true;  ///< Otherwise the smallest.
};
/// The k greatest along an axis, in order, for k up to 64. NaN is greatest, and ties go to the lower index.
Extremes topk(Value x, int64_t k, int axis = -1, const TopkOptions& options = {});

Value softmax(Value x, const Axes& axes);
Value log_softmax(Value x, const Axes& axes);

enum class Reduction : uint8_t { none, mean, sum };

struct CrossEntropyOptions {
  std::optional<Value> weight = {};  ///< [C].
  int64_t ignore_index = -100;       ///< A label that adds nothing, and is not counted in the mean.
  Reduction reduction = Reduction::mean;
  Value label_smoothing = 0.0;
};
/// The logits are [C] or [N,C,...]. The target holds labels, in their shape less C, or probabilities, in
/// their shape.
Value cross_entropy(Value logits, Value target, const CrossEntropyOptions& options = {});

}  // namespace fusewright
