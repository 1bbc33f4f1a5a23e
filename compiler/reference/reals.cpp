// The primitives on floats.

#include <algorithm>
#include <bit>
#include <cfloat>
#include <functional>

#include "compiler/reference/pointwise.h"

namespace fusewright::reference {
namespace {

using ir::Fn;

Real between(double value, double a, double b) { return either(value, Real::exactly(a), Real::exactly(b)); }
bool spans_zero(const Real& x) {
  return x.low <= 0 && x.high >= 0 && (!x.is_exact() || (x.value == 0 && !x.is_point()));
}

bool is_infinite(const Real& x) { return x.is_exact() && std::isinf(x.low); }

// The image of the bounds under a function that is monotonic between them.
template <class F>
Real image(const F& f, const Real& x) {
  double value = f(x.value);
  if (x.is_point()) return Real::exactly(value);
  return x.is_unknown() ? Real::unknown(value) : between(value, f(x.low), f(x.high));
}

template <class F>
Real image_of_corners(const F& f, double value, const Real& a, const Real& b) {
  if (a.is_unknown() || b.is_unknown()) return Real::unknown(value);
  return either(value, between(value, f(a.low, b.low), f(a.low, b.high)),
                between(value, f(a.high, b.low), f(a.high, b.high)));
}

template <class F>
inline Real image(const F& f, const Real& a, const Real& b) {
  double value = f(a.value, b.value);
  return a.is_point() && b.is_point() ? Real::exactly(value) : image_of_corners(f, value, a, b);
}

Real including_zero(const Real& x) { return either(x.value, x, Real::exactly(0)); }

// The product may feed an FMA unrounded, so both it and its rounding are allowed.
Real product(const Real& a, const Real& b, DType dtype) {
  Real exact = image(std::multiplies(), a, b);
  if (&a == &b && spans_zero(a) && !a.is_unknown()) exact.low = 0;
  if (dtype == f64) {
    bool is_exact = a.is_exact() && b.is_exact() && std::fma(a.low, b.low, -exact.low) == 0;
    if (is_exact) return exact;
    // Unrounded, a product of finite factors is finite.
    if (!is_infinite(a) && !is_infinite(b) && !exact.is_nan())
      exact = {exact.value, std::min(exact.low, DBL_MAX), std::max(exact.high, -DBL_MAX)};
    return widened(exact, 1, f64);
  }
  Real rounded = computed_in(dtype, exact);
  return either(rounded.value, exact, rounded);
}

// An inexact sum gets an odd last bit, so that rounding it again to f32 is as good as rounding once.
// Otherwise a small term could be lost beside an unrounded product that lies halfway between two f32s.
double sum_rounded_to_odd(double a, double b) {
  double sum = a + b, b_part = sum - a, error = (a - (sum - b_part)) + (b - b_part);
  bool moves = std::abs(error) > 0 && std::bit_cast<uint64_t>(sum) % 2 == 0;
  return moves ? std::nextafter(sum, error * kInfinity) : sum;
}

Real total(const Real& a, const Real& b, double sign, DType dtype) {
  if (dtype == f64) return image([=](double x, double y) { return x + sign * y; }, a, b);
  return computed_in(dtype, image([=](double x, double y) { return sum_rounded_to_odd(x, sign * y); }, a, b));
}

Real quotient(const Real& a, const Real& b) {
  return spans_zero(b) ? Real::unknown(a.value / b.value) : image(std::divides(), a, b);
}

// It jumps from -inf at -0 to inf at 0.
Real reciprocal_root(const Real& x) {
  Real y = image([](double v) { return 1 / std::sqrt(v); }, x);
  return std::signbit(x.low) && !std::signbit(x.high) ? Real::unknown(y.value) : y;
}

double remainder_of(double a, double b) {
  double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double floor_quotient_of(double a, double b) {
  if (b == 0) return a / b;
  double rest = std::fmod(a, b);
  double whole = std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return whole == 0 ? std::copysign(0.0, a / b) : whole;
}

Real floor_quotient(const Real& a, const Real& b, DType dtype) {
  Real x = image(floor_quotient_of, a, b);
  if (spans_zero(b)) return Real::unknown(x.value);
  // The division rounds, which matters once whole numbers are only a few ULP apart.
  x = widened(x, kFunctionUlps, dtype);
  return {x.value, std::ceil(x.low), std::floor(x.high)};
}

// A remainder, which `rest` gives, of the division whose quotient `whole_of` gives.
template <class Rest, class Whole>
Real leftover(const Rest& rest, const Whole& whole_of, const Real& a, const Real& b) {
  Real x = image(rest, a, b);
  if (x.is_nan() || x.is_unknown()) return x;
  if (spans_zero(b)) return Real::unknown(x.value);
  // Quotients that overflow look alike, however far apart they are.
  Real whole = image(whole_of, a, b);
  if ((a.is_exact() && b.is_exact()) || (whole.is_exact() && std::isfinite(whole.low))) return x;
  // Across a jump it runs from 0 up to the divisor's size, with the signs that such a remainder can take.
  double size = std::max(std::abs(b.low), std::abs(b.high));
  return {x.value, rest(-0.5, b.low < 0 ? -1 : 1) < 0 ? -size : 0,
          rest(0.5, b.low < 0 ? -1 : 1) > 0 ? size : 0};
}

Real truncated_remainder(const Real& a, const Real& b) {
  return leftover([](double x, double y) { return std::fmod(x, y); },
                  [](double x, double y) { return std::round((x - std::fmod(x, y)) / y); }, a, b);
}

// It jumps by a whole turn across the negative half of the x axis.
Real angle(const Real& y, const Real& x) {
  Real result = image([](double up, double across) { return std::atan2(up, across); }, y, x);
  return spans_zero(y) && x.low <= 0 ? Real::unknown(result.value) : result;
}

// It rises between its poles.
Real tangent(const Real& x) {
  Real y = image([](double v) { return std::tan(v); }, x);
  return x.high - x.low > 1 || std::tan(x.low) > std::tan(x.high) ? Real::unknown(y.value) : y;
}

Real power(const Real& a, const Real& b) {
  Real x = image([](double base, double exponent) { return std::pow(base, exponent); }, a, b);
  // A base of 1 and an exponent of 0 give 1 even with NaN.
  if (x.is_nan() && (a.allows(1) || b.allows(0))) return Real::unknown(x.value);
  if ((a.low < 0 && b.low < b.high) || (spans_zero(a) && b.low < 0)) return Real::unknown(x.value);
  return spans_zero(a) ? including_zero(x) : x;
}

// Sine and cosine stray from a chord by at most an eighth of its squared length.
Real wave(double (*f)(double), const Real& x) {
  Real y = image(f, x);
  if (x.is_exact() || y.is_nan() || y.is_unknown()) return y;
  double bulge = (x.high - x.low) * (x.high - x.low) / 8;
  return {y.value, std::max(y.low - bulge, -1.0), std::min(y.high + bulge, 1.0)};
}

Real magnitude(const Real& x) {
  Real y = image([](double real) { return std::abs(real); }, x);
  return spans_zero(x) ? including_zero(y) : y;
}

// A NaN's sign is not kept.
Real with_sign_of(const Real& x, const Real& sign) {
  Real size = magnitude(x), negated = {-size.value, -size.high, -size.low};
  double value = std::copysign(x.value, sign.value);
  if (x.is_unknown()) return Real::unknown(value);
  if (sign.is_nan() || spans_zero(sign)) return either(value, size, negated);
  return std::signbit(sign.low) ? Real{value, negated.low, negated.high} : Real{value, size.low, size.high};
}

Integer truth(const Real& x) {
  if (x.is_unknown()) return Integer::unknown(x.value != 0, boolean);
  return {x.value != 0, x.low != 0, x.high != 0};
}

Integer equality(const Real& a, const Real& b, bool wanted) {
  bool value = (a.value == b.value) == wanted;
  if (a.is_unknown() || b.is_unknown()) return Integer::unknown(value, boolean);
  bool overlap = a.low <= b.high && b.low <= a.high;
  if (overlap && &a != &b && !(a.is_exact() && b.is_exact())) return Integer::unknown(value, boolean);
  return {value, overlap == wanted, overlap == wanted};
}

// What a primitive may lose besides the rounding of its result.
struct Slack {
  double ulps;
  double cheap_absolute;
};
constexpr Slack kRoundsCorrectly = {0, kCheapUnderflow};
constexpr Slack kKeepsSign = {kFunctionUlps, kCheapUnderflow};
constexpr Slack kCrossesZero = {kFunctionUlps, kCheapErrorNearRoot};

Real loosened(Real x, Slack slack, DType dtype) {
  if (!is_half(dtype)) return computed_in(dtype, slack.ulps == 0 ? x : widened(x, slack.ulps, dtype));
  auto moved = [&](double bound, double direction) {
    if (!std::isfinite(bound)) return bound;
    double result =
        bound + direction * std::max(std::abs(bound) * tolerance_of(dtype).cheap_form, slack.cheap_absolute);
    bool may_cross = slack.cheap_absolute == kCheapErrorNearRoot;
    return may_cross || std::signbit(result) == std::signbit(bound) ? result : std::copysign(0.0, bound);
  };
  return computed_in(dtype, {x.value, moved(x.low, -1), moved(x.high, 1)});
}

double lesser(double a, double b) { return a < b || std::isnan(a) ? a : b; }
double greater(double a, double b) { return a > b || std::isnan(a) ? a : b; }

}  // namespace

Run apply_to_reals(Fn fn, DType dtype, std::span<const Run* const> operands) {
  const Run& first = *operands.front();
  const Run& second = *operands[operands.size() > 1];
  auto each = [&](const auto& f) {
    return generate(first.size(), [&](size_t i) { return f(first[i].real, second[i].real); });
  };
  auto exact = [&](double (*f)(double)) { return each([&](auto& x, auto&) { return image(f, x); }); };
  auto extreme = [&](const auto& f) {
    // Of two zeros, a kernel may take either.
    return each([&](auto& a, auto& b) {
      const Real y = image(f, a, b);
      return either(y.value, y, image(f, b, a));
    });
  };
  auto function = [&](double (*f)(double), Slack slack) {
    return each([&](auto& x, auto&) {
      Real y = image(f, x);
      // Both bounds may lie outside a domain that lies between them.
      return y.is_nan() && x.low < 0 && x.high > 0 ? Real::unknown(y.value) : loosened(y, slack, dtype);
    });
  };

  switch (fn) {
    case Fn::add: return each([&](auto& a, auto& b) { return total(a, b, 1, dtype); });
    case Fn::sub: return each([&](auto& a, auto& b) { return total(a, b, -1, dtype); });
    case Fn::mul: return each([&](auto& a, auto& b) { return product(a, b, dtype); });
    case Fn::div:
      return each([&](auto& a, auto& b) { return loosened(quotient(a, b), kRoundsCorrectly, dtype); });
    case Fn::fma:
      return apply_to_runs(Fn::add, dtype, apply_to_runs(Fn::mul, dtype, first, second), *operands[2]);
    case Fn::neg: return exact([](double x) { return -x; });
    case Fn::abs: return each([](auto& x, auto&) { return magnitude(x); });
    case Fn::floor_divide:
      return each([&](auto& a, auto& b) { return computed_in(dtype, floor_quotient(a, b, dtype)); });
    case Fn::remainder:
      return each([&](auto& a, auto& b) {
        return computed_in(dtype, leftover(remainder_of, floor_quotient_of, a, b));
      });
    case Fn::pow: return each([&](auto& a, auto& b) { return loosened(power(a, b), kKeepsSign, dtype); });
    case Fn::minimum: return extreme(lesser);
    case Fn::maximum: return extreme(greater);
    case Fn::eq:
    case Fn::ne: return each([&](auto& a, auto& b) { return equality(a, b, fn == Fn::eq); });
    case Fn::lt: return each([](auto& a, auto& b) { return truth(image(std::less(), a, b)); });
    case Fn::le: return each([](auto& a, auto& b) { return truth(image(std::less_equal(), a, b)); });
    case Fn::floor: return exact(std::floor);
    case Fn::ceil: return exact(std::ceil);
    case Fn::round: return exact(std::nearbyint);
    case Fn::trunc: return exact(std::trunc);
    case Fn::sqrt: return function(std::sqrt, kRoundsCorrectly);
    case Fn::rsqrt:
      return each([&](auto& x, auto&) { return loosened(reciprocal_root(x), kKeepsSign, dtype); });
    case Fn::exp: return function(std::exp, kKeepsSign);
    case Fn::exp2: return function(std::exp2, kKeepsSign);
    case Fn::expm1: return function(std::expm1, kCrossesZero);
    case Fn::log: return function(std::log, kCrossesZero);
    case Fn::log2: return function(std::log2, kCrossesZero);
    case Fn::log1p: return function(std::log1p, kCrossesZero);
    case Fn::tanh: return function(std::tanh, kCrossesZero);
    case Fn::erf: return function(std::erf, kCrossesZero);
    case Fn::sin:
      return each([&](auto& x, auto&) { return loosened(wave(std::sin, x), kCrossesZero, dtype); });
    case Fn::cos:
      return each([&](auto& x, auto&) { return loosened(wave(std::cos, x), kCrossesZero, dtype); });
    case Fn::log10: return function(std::log10, kCrossesZero);
    case Fn::asin: return function(std::asin, kCrossesZero);
    case Fn::acos: return function(std::acos, kCrossesZero);
    case Fn::atan: return function(std::atan, kCrossesZero);
    case Fn::sinh: return function(std::sinh, kCrossesZero);
    case Fn::asinh: return function(std::asinh, kCrossesZero);
    case Fn::acosh: return function(std::acosh, kCrossesZero);
    case Fn::atanh: return function(std::atanh, kCrossesZero);
    case Fn::erfc: return function(std::erfc, kKeepsSign);
    case Fn::tan: return each([&](auto& x, auto&) { return loosened(tangent(x), kCrossesZero, dtype); });
    case Fn::cosh:
      return each([&](auto& x, auto&) {
        return loosened(image([](double v) { return std::cosh(v); }, magnitude(x)), kKeepsSign, dtype);
      });
    case Fn::atan2: return each([&](auto& a, auto& b) { return loosened(angle(a, b), kCrossesZero, dtype); });
    case Fn::copysign: return each(with_sign_of);
    case Fn::fmod:
      return each([&](auto& a, auto& b) { return computed_in(dtype, truncated_remainder(a, b)); });
    case Fn::bit_and:
    case Fn::bit_or:
    case Fn::bit_xor:
    case Fn::bit_not:
    case Fn::shift_left:
    case Fn::shift_right:
    case Fn::select: break;
  }
  throw Error("internal error: the reference has no {} on {}", ir::info(fn).name, dtype);
}

}  // namespace fusewright::reference
