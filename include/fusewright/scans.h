#pragma once

// Linear recurrences along one axis. The state is f32, or f64 for f64 operands, and is never rounded to 16
// bits on its way from one step to the next.

#include <fusewright/value.h>

#include <cstdint>
#include <optional>

namespace fusewright {

enum class ScanSchedule : uint8_t {
  automatic,
  recurrent,  ///< Each channel is walked step by step.
  chunk,      ///< Stretches of time run in parallel too.
};

struct ScanOptions {
  /// The state before the first step, by default 0. It broadcasts to the operands' shape less the axis.
  std::optional<Value> initial = {};
  /// A boolean mask that broadcasts to the operands' shape. Where it is true, h[t] = b[t]: nothing of the
  /// earlier state gets through, not even a NaN.
  std::optional<Value> reset = {};
  bool reverse = false;  ///< Runs from the last position to the first.
  ScanSchedule schedule = ScanSchedule::automatic;
};

struct Scanned {
  Value h;     ///< The state after every step.
  Value last;  ///< The final state, in the state's own type and without the axis.
};

/// h[t] = a[t] * h[t-1] + b[t]. `a` and `b` broadcast, and h has their common float type.
Scanned linear_scan(Value a, Value b, int axis, const ScanOptions& options = {});

/// These give i64 for integers and booleans, exactly.
Value cumsum(Value x, int axis);
Value cumprod(Value x, int axis);

struct HgrnOptions {
  std::optional<Value> initial = {};  ///< [B,D].
  std::optional<Value> reset = {};    ///< [B,T], or a mask that broadcasts to [B,T,D].
  ScanSchedule schedule = ScanSchedule::automatic;
  /// The N + 1 rising offsets along T of N sequences, packed in a batch of one. The states are then [N,D].
  std::optional<Value> cu_seqlens = {};
};

/// h[t] = exp(g[t]) * h[t-1] + x[t] over [B,T,D], with the gate in the state's type and h in x's.
Scanned hgrn(Value x, Value g, const HgrnOptions& options = {});

}  // namespace fusewright
