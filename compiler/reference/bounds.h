#pragma once

// The reference carries, beside each value, the least and the greatest result that a correct kernel may
// hold there. So cancellation widens the tolerance only where it happens, and a value that lands beside a
// rounding, a comparison or a tie allows both sides.

#include <fusewright/dtype.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace fusewright::reference {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Bounds that are NaN allow only NaN. Bounds from -inf to inf allow anything, NaN included.
struct Real {
  double value, low, high;

  static Real exactly(double value) { return {value, value, value}; }
  static Real unknown(double value) { return {value, -kInfinity, kInfinity}; }
  bool is_exact() const { return low == high; }
  /// Whether the value and both bounds are one number, even in the sign of a zero.
  bool is_point() const {
    return is_exact() && low == value && std::signbit(low) == std::signbit(high) &&
           std::signbit(low) == std::signbit(value);
  }
  bool is_nan() const { return std::isnan(low); }
  bool is_unknown() const { return low == -kInfinity && high == kInfinity; }
  bool allows(double x) const { return is_unknown() || (is_nan() ? std::isnan(x) : low <= x && x <= high); }
};

/// Booleans are 0 and 1.
struct Integer {
  int64_t value, low, high;

  static Integer exactly(int64_t value) { return {value, value, value}; }
  static Integer unknown(int64_t value, DType dtype);
  bool is_exact() const { return low == high; }
  bool allows(int64_t x) const { return low <= x && x <= high; }
};

/// One element. Its node's type says which member holds it.
union Cell {
  Real real;
  Integer integer;
};
/// The elements of one node at a list of positions.
using Run = std::vector<Cell>;

Cell cell_of(Number number, DType dtype);

/// What a kernel may lose in each float type. Arithmetic, square roots and casts must round correctly.
struct Tolerance {
  double epsilon;  ///< The spacing of values at 1, in the type that this one is computed in.
  double tiniest;  ///< The least and the greatest finite magnitude of that type.
  double greatest;
  double cheap_form;  ///< The relative error allowed of an approximate instruction, or 0.
};
Tolerance tolerance_of(DType dtype);

/// The error allowed of `exp`, `log`, `tanh` and the like, in units in the last place.
inline constexpr double kFunctionUlps = 4;
/// What a cheap form may lose absolutely: much where the function crosses zero, and otherwise only what
/// flushing subnormals can cost.
inline constexpr double kCheapErrorNearRoot = 1e-6;
inline constexpr double kCheapUnderflow = 1e-35;
/// A sum of any length may be off by this many roundings of the sum of its terms' magnitudes: 3.8e-6 in f32.
/// Blocked and pairwise sums meet that; one running total over a long row does not.
inline constexpr double kSumRoundings = 64;

/// Rounds the bounds to the type that `dtype` is computed in. The value keeps its digits, but overflows.
inline Real computed_in(DType dtype, Real x) {
  if (dtype == f64) return x;
  auto narrow = static_cast<float>(x.value);
  return {std::isinf(narrow) ? narrow : x.value, static_cast<float>(x.low), static_cast<float>(x.high)};
}

/// Rounds the value and the bounds, as a cast to `dtype` does.
Real rounded_to(DType dtype, Real x);
/// Moves finite bounds apart by `ulps`, but not across zero.
Real widened(Real x, double ulps, DType dtype);

/// Allows what either allows. A division can tell the zeros apart, so -0 counts as the lesser.
inline Real either(double value, const Real& a, const Real& b) {
  if (a.is_nan() != b.is_nan()) return Real::unknown(value);
  auto is_less = [](double x, double y) { return x < y || (x == y && std::signbit(x)); };
  return {value, is_less(a.low, b.low) ? a.low : b.low, is_less(a.high, b.high) ? b.high : a.high};
}

}  // namespace fusewright::reference
