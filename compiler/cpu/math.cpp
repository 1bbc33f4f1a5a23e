// The f32 coefficients are minimax fits of the relative error, rounded one at a time from the lowest power
// up. Those for f64 are Taylor series, but for erf's, which are Chebyshev fits.

#include "compiler/cpu/math.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace fusewright::cpugen {
namespace {

using ir::Fn;
using std::numbers::ln2, std::numbers::log2e, std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

bool is_double(const Value& x) { return bits_of(x.type.element) == 64; }
/// These describe the float type that is as wide as x.
int fraction_bits(const Value& x) { return is_double(x) ? 52 : 23; }
int bias(const Value& x) { return is_double(x) ? 1023 : 127; }
/// e^x overflows above the first, is lost beside 1 below the second, and is zero below the third.
double overflowing(const Value& x) { return is_double(x) ? 710 : 89; }
double negligible(const Value& x) { return is_double(x) ? -40 : -20; }
double vanishing(const Value& x) { return is_double(x) ? -746 : -104; }

Value fma(const Value& a, const Value& b, const Value& c) { return intrinsic("fma", {a, b, c}); }
Value magnitude(const Value& x) { return intrinsic("fabs", {x}); }
Value root(const Value& x) { return intrinsic("sqrt", {x}); }
Value with_sign_of(const Value& x, const Value& sign) { return intrinsic("copysign", {x, sign}); }
Value bits(const Value& x) { return bitcast(x, is_double(x) ? Element::i64 : Element::i32); }
Value real(const Value& x) { return bitcast(x, is_double(x) ? Element::f64 : Element::f32); }
// Both keep a NaN.
Value at_most(const Value& x, double bound) { return select(x > bound, bound, x); }
Value at_least(const Value& x, double bound) { return select(x < bound, bound, x); }
/// 2 to the power of the low bits of `biased`, less the bias.
Value power_of_two(const Value& biased) { return real(biased << fraction_bits(biased)); }

/// c[0] + c[1] x + c[2] x^2 + ...
Value polynomial(const Value& x, const std::vector<double>& c) {
  Value sum = c.back();
  for (auto next = c.rbegin() + 1; next != c.rend(); ++next) sum = fma(sum, x, *next);
  return sum;
}

std::vector<double> times(double factor, std::vector<double> c) {
  for (double& coefficient : c) coefficient *= factor;
  return c;
}

/// x times `scale` is nearest the integer n, which `tag` holds in its low bits, with `offset` added.
struct Nearest {
  Value tag, n;
  Nearest(const Value& x, const Value& scale, int offset) {
    // Adding this leaves no bits for a fraction.
    double rounder = std::ldexp(1.5, fraction_bits(x)) + offset;
    tag = scale.is_integer(1) ? x + rounder : fma(x, scale, rounder);
    n = tag - rounder;
  }
};

/// x - n ln 2, with ln 2 in two parts.
Value less_ln2s(const Value& x, const Value& n) {
  return fma(n, is_double(x) ? -2.3190468138462996e-17 : 1.9046542e-9, fma(n, -ln2, x));
}

/// (e^r - 1 - r) / r^2, times a power of two. Here and below, "near zero" is within half an octave.
Value exp_curvature(const Value& r, double factor = 1) {
  std::vector<double> c = {0.49999997, 0.16666545, 0.041667435, 0.008366452, 0.001387089};
  if (is_double(r)) c = {0.5};
  for (int power = 3; is_double(r) && power <= 13; ++power) c.push_back(c.back() / power);
  return polynomial(r, times(factor, c));
}
Value exp_near_zero(const Value& r, double factor = 1) {
  return fma(fma(exp_curvature(r, factor), r, factor), r, factor);
}
Value expm1_near_zero(const Value& r) {
  Value square = r * r;
  return fma(square, exp_curvature(r), r);
}
Value exp2_near_zero(const Value& r) {
  if (is_double(r)) return exp_near_zero(r * ln2);
  return polynomial(r, {1, 0.6931472, 0.24022648, 0.055503596, 0.009618499, 0.001339097, 0.0001532931});
}

/// x 2^n, given n plus twice the bias. Two factors reach the subnormals and infinity with one rounding.
Value scale(const Value& x, const Value& tag) {
  Value both = bits(tag), half = binary("lshr", both, 1);
  Value partly = x * power_of_two(half);
  return partly * power_of_two(both - half);
}

Value exp(const Value& x, const Shortcuts& known = {}) {
  Value bounded = known.is_never_positive ? x : at_most(x, overflowing(x));
  if (known.is_added_to_one) bounded = at_least(bounded, 2 * negligible(x));
  // Where only one end of the range matters, the polynomial can take a fixed part of the scale.
  const int fixed = known.is_added_to_one ? 1 : known.is_never_positive ? -64 : 0;
  Nearest octaves(bounded, log2e, fixed ? bias(x) - fixed : 2 * bias(x));
  const Value fraction = exp_near_zero(less_ln2s(bounded, octaves.n), std::ldexp(1, fixed));
  Value result = fixed ? fraction * power_of_two(bits(octaves.tag)) : scale(fraction, octaves.tag);
  // Not a clamp: underflow is slow, and masked attention is full of -inf.
  return known.is_added_to_one ? result : select(x < vanishing(x), 0, result);
}

Value exp2(const Value& x) {
  Value bounded = at_most(x, overflowing(x) * log2e);
  Nearest octaves(bounded, 1, 2 * bias(x));
  Value result = scale(exp2_near_zero(bounded - octaves.n), octaves.tag);
  return select(x < vanishing(x) * log2e, 0, result);
}

Value expm1(const Value& x) {
  Value bounded = at_least(at_most(x, overflowing(x)), negligible(x));
  Nearest octaves(bounded, log2e, bias(x) - 1);
  Value near_zero = expm1_near_zero(less_ln2s(bounded, octaves.n));
  // Half of the result is computed, since 2^n alone may overflow.
  Value half_scale = power_of_two(bits(octaves.tag));
  Value result = fma(half_scale, near_zero, half_scale - 0.5) * 2;
  return select(magnitude(x) < std::ldexp(0.5, -fraction_bits(x)), x, result);
}

Value tanh(const Value& x, const Shortcuts& known) {
  Value twice = at_most((known.is_never_negative ? x : magnitude(x)) * 2, -negligible(x));
  Nearest octaves(twice, log2e, bias(x));
  Value near_zero = expm1_near_zero(fma(octaves.n, -ln2, twice));
  Value scale = power_of_two(bits(octaves.tag));
  Value expm1 = fma(scale, near_zero, scale - 1);
  Value size = expm1 / (expm1 + 2);
  return known.is_never_negative ? size : with_sign_of(size, x);
}

/// e^a / 2 for an a that is not negative. It is finite a little beyond where e^a is.
Value half_exp(const Value& a) {
  Value bounded = at_most(a, overflowing(a) + 1);
  Nearest octaves(bounded, log2e, 2 * bias(a) - 1);
  return scale(exp_near_zero(less_ln2s(bounded, octaves.n)), octaves.tag);
}

Value cosh(const Value& x) {
  Value half = half_exp(magnitude(x));
  return half + 0.25 / half;
}

/// Below 1 the two exponentials would cancel, so there it is the Taylor series.
Value sinh(const Value& x) {
  std::vector<double> c = {1.0 / 6};
  for (int power = 5; power <= (is_double(x) ? 19 : 11); power += 2)
    c.push_back(c.back() / (power * (power - 1)));
  Value a = magnitude(x), square = a * a, half = half_exp(a);
  Value large = half - 0.25 / half, slope = polynomial(square, c);
  Value small = fma(a * square, slope, a);
  return with_sign_of(select(a < 1, small, large), x);
}

/// 1 - erfc, taken as in expm1 so that small results keep their digits.
Value erf(const Value& x) {
  Value a = at_most(magnitude(x), 4);
  Value slope = polynomial(a, {-1.627907, -0.9184447, -0.14832157, 0.027852211, -0.0002651174, -0.00182816,
                               0.0005573504, -5.9753278e-05});
  Nearest octaves(a, slope, bias(x));
  Value r = fma(a, slope, -octaves.n);
  Value near_zero =
      r * polynomial(r, {0.6931472, 0.24022649, 0.055503674, 0.00961831, 0.0013387394, 0.00015382207});
  Value scale = power_of_two(bits(octaves.tag));
  return with_sign_of(fma(scale, near_zero, scale - 1), x);
}

/// For f64: a series below 1, and from there 1 - e^(-a²) p(u) with u = (a - 2) / (a + 2).
Value double_erf(const Value& x) {
  const Value a = at_most(magnitude(x), 6), square = a * a, u = (a - 2) / (a + 2);
  const Value excess =
      polynomial(square, {0.12837916709551256, -0.37612638903183543, 0.11283791670945006,
                          -0.02686617064323777, 0.0052239776071164225, -0.0008548325975389692,
                          0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06,
                          -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10});
  const Value scaled = polynomial(
      u, {0.25539567631050575, -0.4271858474139579, 0.24165819424246987, -0.07897858101585253,
          0.00373289240349224, 0.006997461747753573, -0.0008471431980760424, -0.0009819773208131022,
          4.3554202452705896e-05, 0.00017436697232946864, 2.754312818566672e-05, -2.7647305443610053e-05,
          -1.4067532694582058e-05, 1.820143195975009e-06, 3.917059299925389e-06});
  const Value small = fma(a, excess, a), large = fma(-scaled, exp(-square, {.is_never_positive = true}), 1);
  return with_sign_of(select(a < 1, small, large), x);
}

// The rough forms serve 16-bit results. They are within 7e-7, but lose what is near the subnormals.

/// 2^r, times `factor`.
Value rough_exp2_near_zero(const Value& r, double factor) {
  return polynomial(r, times(factor, {1, 0.693147, 0.24022242, 0.055507336, 0.009671516, 0.0013264737}));
}

Value rough_exp(const Value& x, const Shortcuts& known) {
  Value bounded = known.is_never_positive ? x : at_most(x, overflowing(x));
  if (known.is_added_to_one) bounded = at_least(bounded, 2 * negligible(x));
  // One octave is left to the polynomial, since 2^n alone may overflow.
  Nearest octaves(bounded, log2e, bias(x) - 1);
  Value fraction = rough_exp2_near_zero(fma(bounded, log2e, -octaves.n), 2);
  Value result = fraction * power_of_two(bits(octaves.tag));
  return known.is_added_to_one ? result : select(x < -86, 0, result);
}

/// A ratio of polynomials, which has passed 1 where x is clamped.
Value rough_tanh(const Value& x) {
  const Value bounded = at_least(at_most(x, 8.25), -8.25), square = bounded * bounded;
  const Value odd = bounded * polynomial(square, {1, 0.12841463, 0.0028610423, 1.0476321e-05});
  const Value even = polynomial(square, {1, 0.46174604, 0.02344595, 0.00022605379, 2.1603142e-07});
  return at_least(at_most(odd / even, 1), -1);
}

/// The fit is of the absolute error.
Value rough_erf(const Value& x) {
  Value a = at_most(magnitude(x), 4);
  Value slope =
      polynomial(a, {-1.627925, -0.91816545, -0.14969954, 0.030896306, -0.0036643392, 0.00014205414});
  Nearest octaves(a, slope, bias(x));
  Value fraction = rough_exp2_near_zero(fma(a, slope, -octaves.n), -1);
  return with_sign_of(fma(fraction, power_of_two(bits(octaves.tag)), 1), x);
}

/// A positive normal number as 2^exponent (1 + f), with 1 + f within half an octave of 1.
struct Decomposed {
  Value exponent, f;
  explicit Decomposed(const Value& x) {
    Value all = bits(x);
    exponent = (all - bits(x.code->constant(x.type, std::numbers::sqrt2 / 2))) >> fraction_bits(x);
    f = real(all - (exponent << fraction_bits(x))) - 1;
  }
  Value octaves() const { return cast("sitofp", resize(exponent, Element::i32), f.type.element); }
};

/// log(1 + f). In f64 it is 2 atanh(s), whose first term 2s is f - sf.
Value log_near_one(const Value& f) {
  if (!is_double(f)) {
    Value slope = polynomial(f, {-0.4999999, 0.33333948, -0.25001785, 0.19962157, -0.1657003, 0.14916763,
                                 -0.14309868, 0.087405376});
    return fma(f * f, slope, f);
  }
  Value s = f / (f + 2), square = s * s;
  std::vector<double> c;
  for (int power = 3; power <= 21; power += 2) c.push_back(-2.0 / power);
  Value rest = fma(square, polynomial(square, c), f);
  return fma(-s, rest, f);
}

Value natural_log(const Decomposed& x) {
  Value near_one = log_near_one(x.f);
  return fma(x.octaves(), ln2, near_one);
}

Value binary_log(const Decomposed& x) {
  Value octaves = x.octaves();
  if (is_double(x.f)) return fma(log_near_one(x.f), log2e, octaves);
  Value slope = polynomial(x.f, {1.442695, -0.7213474, 0.480909, -0.36070052, 0.28795245, -0.23901615,
                                 0.21549211, -0.20678112, 0.12580463});
  return fma(x.f, slope, octaves);
}

/// log10(2) is in two parts, so that a power of ten gives a whole number.
Value decimal_log(const Decomposed& x) {
  constexpr double kHigh = 0x1.344p-2, kLow = 4.605038981195214e-06;
  Value octaves = x.octaves(), near_one = log_near_one(x.f);
  return fma(octaves, kHigh, fma(near_one, std::numbers::log10e, octaves * kLow));
}

/// `result` where x is positive and finite, and elsewhere what every logarithm of x is.
Value with_log_limits(const Value& x, const Value& result) {
  Value finite = select(x < kInfinity, result, x);
  Value positive = select(x == 0, -kInfinity, finite);
  return select(x < 0, kNaN, positive);
}

Value logarithm(const Value& x, Value (*of_parts)(const Decomposed&)) {
  Value subnormal = x < std::ldexp(2, -bias(x));
  Decomposed parts(select(subnormal, x * std::ldexp(1, fraction_bits(x)), x));
  parts.exponent = select(subnormal, parts.exponent - fraction_bits(x), parts.exponent);
  return with_log_limits(x, of_parts(parts));
}

Value log1p(const Value& x, const Shortcuts& known = {}) {
  Value sum = x + 1;
  Decomposed parts(sum);
  // What the sum lost to rounding goes back into f.
  Value lost = x - (sum - 1);
  const bool is_bounded = known.is_never_negative && known.is_at_most_one;
  const Value inverse = bias(x) - parts.exponent;
  parts.f = fma(lost, power_of_two(is_bounded ? inverse : intrinsic("smax", {inverse, 0})), parts.f);
  // A NaN comes through `lost`.
  Value result = natural_log(parts);
  if (is_bounded) return result;
  return known.is_never_negative ? select(x < kInfinity, result, x)
                                 : with_log_limits(sum, with_sign_of(result, x));
}

/// log(1 + excess), or where `a` is so large that computing the excess may have overflowed, log(2a).
Value log_of_twice(const Value& a, const Value& excess) {
  Value is_large = a > std::ldexp(8, fraction_bits(a));
  Value result = log1p(select(is_large, a, excess));
  return select(is_large, result + ln2, result);
}

Value asinh(const Value& x) {
  Value a = magnitude(x), divisor = root(fma(a, a, 1)) + 1;
  return with_sign_of(log_of_twice(a, fma(a, a / divisor, a)), x);
}

Value acosh(const Value& x) {
  Value t = x - 1;
  Value result = log_of_twice(x, t + root(fma(t, t, t * 2)));
  return select(x < 1, kNaN, result);
}

Value atanh(const Value& x) {
  Value a = magnitude(x), twice = a * 2;
  Value result = with_sign_of(log1p(twice / (1 - a)) * 0.5, x);
  return select(a > 1, kNaN, result);
}

/// For f32: the angle of the point (x, y), folded into the first eighth of the circle.
Value angle(const Value& y, const Value& x) {
  Value up = magnitude(y), across = magnitude(x), is_steep = up > across;
  Value lesser = select(is_steep, across, up), greater = select(is_steep, up, across);
  // Two zeros and two infinities have an angle too.
  Value ratio = lesser / greater, of_equals = select(up == 0, up, 1);
  Value t = select(up == across, of_equals, ratio), square = t * t;
  Value slope = polynomial(square, {-0.333333, 0.19998533, -0.14264074, 0.109513044, -0.08400857, 0.057912767,
                                    -0.031132668, 0.010890038, -0.0017880521});
  Value result = fma(t * square, slope, t);
  result = select(is_steep, pi / 2 - result, result);
  Value is_left = bits(x) < 0;
  return with_sign_of(select(is_left, pi - result, result), y);
}

/// For f32, as e^(-a²) t p(t) with t = 2 / (2 + a). In f64 the square is exact.
Value erfc(const Value& x) {
  Value a = cast("fpext", at_most(magnitude(x), 11), Element::f64), t = 2 / (a + 2);
  Value scaled = t * polynomial(t, {0.28209869107, 0.28197166572, 0.24855094851, 0.16232222286, 0.15757080492,
                                    -0.26930257027, 0.59971030257, -1.1636826708, 1.213405427, -0.70277910766,
                                    0.21924391531, -0.02910962894});
  Value tail = cast("fptrunc", scaled * exp(-(a * a), {.is_never_positive = true}), Element::f32),
        mirrored = 2 - tail;
  return select(x < 0, mirrored, tail);
}

/// For f32, since an f64 logarithm has the digits that the product loses.
Value single_power(Operands operands) {
  const Value &x = operands[0], &y = operands[1];
  Value size = magnitude(x), wide = cast("fpext", size, Element::f64);
  Value octaves = with_log_limits(wide, binary_log(Decomposed(wide)));
  Value result = cast("fptrunc", exp2(octaves * cast("fpext", y, Element::f64)), Element::f32);
  Value half = y * 0.5, is_whole = intrinsic("floor", {y}) == y, is_even = intrinsic("floor", {half}) == half;
  // Zero times infinity or NaN is not what these mean.
  Value is_unit = size == 1;
  result = select(is_unit & is_whole, 1, result);
  Value is_odd = is_whole & ~is_even;
  result = select(is_odd, with_sign_of(result, x), result);
  Value is_negative = x < 0, is_finite = size < kInfinity;
  Value needs_whole = is_negative & is_finite;
  result = select(needs_whole & ~is_whole, kNaN, result);
  Value is_one = x == 1;
  return select(is_one | (y == 0), 1, result);
}

/// `usual`, but in the lanes that are `rare` the C library's result.
Value or_library(const Value& usual, const Value& rare, std::string_view name, Operands operands) {
  Code& code = *usual.code;
  Value result = code.variable("result", usual.type);
  store(usual, result);
  code.branch("rare", mask_bits(rare) != 0,
              [&] { store(select(rare, library_function(name, operands), usual), result); });
  return load(usual.type, result);
}

// Up to here, three parts of pi leave enough bits near every zero.
constexpr float kLargestReduced = 0x1p15;

/// a - n pi.
Value less_pis(const Value& a, const Value& n) {
  if (is_double(a)) return fma(n, 2.9947698097183397e-33, fma(n, -1.2246467991473532e-16, fma(n, -pi, a)));
  return fma(n, 3.430249e-15F, fma(n, 8.742278e-8F, fma(n, -pi, a)));
}

Value sine(const Value& x, bool is_cosine) {
  Value a = magnitude(x);
  Value turns = a * std::numbers::inv_pi;
  Nearest half_turns(is_cosine ? turns + 0.5 : turns, 1, 0);
  Value n = is_cosine ? half_turns.n - 0.5 : half_turns.n;
  Value r = less_pis(a, n);
  Value square = r * r;
  std::vector<double> c = {-0.16666667, 0.0083333505, -0.000198431, 2.7627711e-6, -2.5520563e-8};
  if (is_double(x)) c = {-1.0 / 6};
  for (int power = 5; is_double(x) && power <= 21; power += 2) c.push_back(-c.back() / (power * (power - 1)));
  Value slope = polynomial(square, c);
  Value near_zero = at_least(at_most(fma(r * square, slope, r), 1), -1);
  Value odd = bits(half_turns.tag) << (bits_of(x.type.element) - 1);
  Value sign = is_cosine ? odd : odd ^ bits(x) ^ bits(a);
  Value reduced = real(bits(near_zero) ^ sign);
  return or_library(reduced, a > kLargestReduced, is_cosine ? "cos" : "sin", {&x, 1});
}

Value tangent(const Value& x) {
  Value a = magnitude(x);
  Nearest quarter_turns(a, 2 / pi, 0);
  Value r = less_pis(a, quarter_turns.n * 0.5), square = r * r;
  Value slope = polynomial(
      square, {0.33333352, 0.13332577, 0.05406992, 0.021229362, 0.0109756505, -9.125351e-05, 0.0044671022});
  Value near_zero = fma(r * square, slope, r), near_pole = -1 / near_zero;
  Value of_magnitude = bits(select((bits(quarter_turns.tag) & 1) != 0, near_pole, near_zero));
  Value reduced = real(of_magnitude ^ (bits(x) & std::numeric_limits<int32_t>::min()));
  return or_library(reduced, a > kLargestReduced, "tan", {&x, 1});
}

Value inline_function(Fn fn, const Shortcuts& known, Operands operands) {
  const Value& x = operands.front();
  switch (fn) {
    case Fn::pow: return single_power(operands);
    case Fn::exp: return known.is_rough ? rough_exp(x, known) : exp(x, known);
    case Fn::exp2: return exp2(x);
    case Fn::expm1: return expm1(x);
    case Fn::log: return logarithm(x, natural_log);
    case Fn::log2: return logarithm(x, binary_log);
    case Fn::log1p: return log1p(x, known);
    case Fn::sin: return sine(x, false);
    case Fn::cos: return sine(x, true);
    case Fn::tanh: return known.is_rough ? rough_tanh(x) : tanh(x, known);
    case Fn::erf: return is_double(x) ? double_erf(x) : known.is_rough ? rough_erf(x) : erf(x);
    case Fn::log10: return logarithm(x, decimal_log);
    case Fn::tan: return tangent(x);
    case Fn::asin: return angle(x, root(fma(-x, x, 1)));
    case Fn::acos: return angle(root(fma(-x, x, 1)), x);
    case Fn::atan: return angle(x, x.code->constant(x.type, 1));
    case Fn::sinh: return sinh(x);
    case Fn::cosh: return cosh(x);
    case Fn::asinh: return asinh(x);
    case Fn::acosh: return acosh(x);
    case Fn::atanh: return atanh(x);
    case Fn::erfc: return erfc(x);
    case Fn::atan2: return angle(x, operands[1]);
    default: throw Error("internal error: the CPU has no formula for {}", ir::info(fn).name);
  }
}

}  // namespace

bool has_formula(Fn fn, DType dtype) {
  return dtype == f32 || ir::info(fn).cost == ir::Cost::polynomial || fn == Fn::erf || fn == Fn::sin ||
         fn == Fn::cos;
}

Value math_function(Fn fn, const Shortcuts& known, Operands operands) {
  const std::string_view name = ir::info(fn).name;
  const Value& x = operands.front();
  const DType dtype = is_double(x) ? f64 : f32;
  if (!has_formula(fn, dtype)) return library_function(name, operands);
  int lanes = std::max(x.type.lanes, operands.back().type.lanes);
  std::vector<Value> vectors;
  for (const Value& operand : operands) vectors.push_back(splat(operand, lanes));
  return x.code->call_helper(
      fmt::format("{}{}{}{}{}{}.{}x{}", known.is_rough ? "rough_" : "", name,
                  known.is_never_negative ? ".from_0" : "", known.is_never_positive ? ".up_to_0" : "",
                  known.is_at_most_one ? ".up_to_1" : "", known.is_added_to_one ? ".beside_1" : "", dtype,
                  lanes),
      {"x", "y"}, vectors, [&](Operands inputs) { return inline_function(fn, known, inputs); });
}

Value truncated_remainder(const Value& a, const Value& b) {
  Value dividend = magnitude(a), divisor = magnitude(b);
  // Rounding may make the quotient one too large. The rest is exact either way.
  Value quotient = intrinsic("trunc", {dividend / divisor});
  Value rest = fma(-quotient, divisor, dividend);
  Value is_huge = quotient >= std::ldexp(1, fraction_bits(rest));
  Value mended = with_sign_of(select(rest < 0, rest + divisor, rest), a);
  return or_library(select(quotient == 0, a, mended), is_huge, "fmod", {{a, b}});
}

}  // namespace fusewright::cpugen
