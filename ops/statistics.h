#pragma once

// The sums that reductions and norms share. `axes` are resolved, and results keep them with an extent of 1.

#include <fusewright/value.h>

#include <vector>

namespace fusewright::ops {

/// A float `x` as f32, or as f64 if it is one. Statistics are taken in that type, never approximately.
Value widened(Value x);

Value mean_over(Value x, const std::vector<int>& axes);

struct Moments {
  Value mean;
  Value centred;  ///< x less the mean.
  Value variance;
};

/// Sums the squares after centring, so that a large mean cancels nothing. Back ends recognise this form,
/// and read a long row once for both sums.
Moments moments(Value x, const std::vector<int>& axes, Value correction = 0);

}  // namespace fusewright::ops
