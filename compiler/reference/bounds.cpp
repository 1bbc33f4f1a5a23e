#include "compiler/reference/bounds.h"

#include <algorithm>
#include <cfloat>

#include "compiler/ir/scalar.h"

namespace fusewright::reference {

Tolerance tolerance_of(DType dtype) {
  if (dtype == f64) return {DBL_EPSILON, DBL_TRUE_MIN, DBL_MAX, 0};
  // A cheap form may lose an eighth of the 16-bit type's greatest spacing.
  return {FLT_EPSILON, FLT_TRUE_MIN, FLT_MAX, is_half(dtype) ? 0.25 / (1 << detail::info(dtype).digits) : 0};
}

Integer Integer::unknown(int64_t value, DType dtype) {
  if (dtype == boolean) return {value, 0, 1};
  return {value, ir::convert(-kInfinity, dtype).as<int64_t>(), ir::convert(kInfinity, dtype).as<int64_t>()};
}

Cell cell_of(Number number, DType dtype) {
  if (is_floating(dtype)) return {.real = Real::exactly(number.as<double>())};
  return {.integer = Integer::exactly(number.as<int64_t>())};
}

Real rounded_to(DType dtype, Real x) {
  auto round = [&](double real) { return ir::convert(real, dtype).as<double>(); };
  if (x.is_point()) return Real::exactly(round(x.value));
  if (!is_storage_only(dtype)) return {round(x.value), round(x.low), round(x.high)};
  // Some of these types overflow to NaN, and one has no sign.
  Real y = either(round(x.value), Real::exactly(round(x.low)), Real::exactly(round(x.high)));
  return x.low < 0 && x.high > 0 && (y.is_nan() || y.low > 0) ? Real::unknown(y.value) : y;
}

Real widened(Real x, double ulps, DType dtype) {
  const Tolerance& tolerance = tolerance_of(dtype);
  auto moved = [&](double bound, double direction) {
    if (bound == 0 || !std::isfinite(bound)) return bound;
    double ulp = std::max(std::ldexp(tolerance.epsilon, std::ilogb(bound)), tolerance.tiniest);
    double result = bound + direction * ulps * ulp;
    return bound > 0 ? std::max(result, 0.0) : std::min(result, 0.0);
  };
  return {x.value, moved(x.low, -1), moved(x.high, 1)};
}

}  // namespace fusewright::reference
