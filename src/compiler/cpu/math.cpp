// Coefficients are minimax fits of the relative error, rounded to f32 one at a time from the lowest power up.

#include "compiler/cpu/math.h"

#include <bit>
#include <limits>
#include <numbers>

namespace fusewright::cpugen {
namespace {

using ir::Fn;
using std::numbers::ln2, std::numbers::log2e;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kFractionBits = 23;
constexpr int kExponentBias = 127;
// Adding this rounds a small number to an integer, which is left in the sum's low bits.
constexpr float kRounder = 0x1.8p23;

Value fma(const Value& a, const Value& b, const Value& c) { return intrinsic("fma", {a, b, c}); }
Value magnitude(const Value& x) { return intrinsic("fabs", {x}); }
Value with_sign_of(const Value& x, const Value& sign) { return intrinsic("copysign", {x, sign}); }
Value bits(const Value& x) { return bitcast(x, Element::i32); }
Value real(const Value& x) { return bitcast(x, Element::f32); }
// Both keep a NaN.
Value at_most(const Value& x, float bound) { return select(x > bound, bound, x); }
Value at_least(const Value& x, float bound) { return select(x < bound, bound, x); }
/// 2 to the power of the low bits of `biased`, less the bias.
Value power_of_two(const Value& biased) { return real(biased << kFractionBits); }

/// c[0] + c[1] x + c[2] x^2 + ...
Value polynomial(const Value& x, std::initializer_list<float> c) {
  Value sum = *std::rbegin(c);
  for (auto next = std::rbegin(c) + 1; next != std::rend(c); ++next) sum = fma(sum, x, *next);
  return sum;
}

/// x times `scale` is nearest the integer n, which `tag` holds in its low bits, with `bias` added.
struct Nearest {
  Value tag, n;
  Nearest(const Value& x, const Value& scale, int bias)
      : tag(scale.is_integer(1) ? x + (kRounder + bias) : fma(x, scale, kRounder + bias)),
        n(tag - (kRounder + bias)) {}
};

/// x - n ln 2, with ln 2 in two parts.
Value less_ln2s(const Value& x, const Value& n) { return fma(n, 1.9046542e-9F, fma(n, -ln2, x)); }

/// (e^r - 1 - r) / r^2. Here and below, "near zero" is within half an octave.
Value exp_curvature(const Value& r) {
  return polynomial(r, {0.49999997, 0.16666545, 0.041667435, 0.008366452, 0.001387089});
}
Value expm1_near_zero(const Value& r) {
  Value square = r * r;
  return fma(square, exp_curvature(r), r);
}
Value exp2_near_zero(const Value& r) {
  return polynomial(r, {1, 0.6931472, 0.24022648, 0.055503596, 0.009618499, 0.001339097, 0.0001532931});
}

/// x 2^n, given n plus twice the bias. Two factors reach the subnormals and infinity with one rounding.
Value scale(const Value& x, const Value& tag) {
  Value both = bits(tag), half = both >> 1;
  Value partly = x * power_of_two(half);
  return partly * power_of_two(both - half);
}

Value exp(const Value& x) {
  Value bounded = at_most(x, 89);
  Nearest octaves(bounded, log2e, 2 * kExponentBias);
  Value r = less_ln2s(bounded, octaves.n);
  Value result = scale(fma(fma(exp_curvature(r), r, 1), r, 1), octaves.tag);
  // Not a clamp: underflow is slow, and masked attention is full of -inf.
  return select(x < -104, 0, result);
}

Value exp2(const Value& x) {
  Value bounded = at_most(x, 129);
  Nearest octaves(bounded, 1, 2 * kExponentBias);
  Value result = scale(exp2_near_zero(bounded - octaves.n), octaves.tag);
  return select(x < -151, 0, result);
}

Value expm1(const Value& x) {
  Value bounded = at_least(at_most(x, 89), -20);
  Nearest octaves(bounded, log2e, kExponentBias - 1);
  Value near_zero = expm1_near_zero(less_ln2s(bounded, octaves.n));
  // Half of the result is computed, since 2^n alone may overflow.
  Value half_scale = power_of_two(bits(octaves.tag));
  Value result = fma(half_scale, near_zero, half_scale - 0.5) * 2;
  return select(magnitude(x) < 0x1p-24, x, result);
}

Value tanh(const Value& x) {
  Value twice = at_most(magnitude(x), 10) * 2;
  Nearest octaves(twice, log2e, kExponentBias);
  Value near_zero = expm1_near_zero(fma(octaves.n, -ln2, twice));
  Value scale = power_of_two(bits(octaves.tag));
  Value expm1 = fma(scale, near_zero, scale - 1);
  return with_sign_of(expm1 / (expm1 + 2), x);
}

Value erf(const Value& x) {
  Value a = at_most(magnitude(x), 4);
  Value excess =
      polynomial(a * a, {0.12837912, -0.37612325, 0.11280175, -0.026711227, 0.004917484, -0.00056312163});
  Value below_one = fma(a, excess, a);
  Value log2_erfc =
      polynomial(a - 1, {-2.6684167, -3.807215, -1.2165029, -0.059226573, 0.013058365, -0.0016714007});
  Nearest octaves(log2_erfc, 1, kExponentBias);
  Value fraction = exp2_near_zero(log2_erfc - octaves.n);
  Value above_one = fma(-fraction, power_of_two(bits(octaves.tag)), 1);
  return with_sign_of(select(a >= 1, above_one, below_one), x);
}

// The rough forms serve 16-bit results. They are within 4e-7, but lose what is near the subnormals.

/// 2^r, times `factor`.
Value rough_exp2_near_zero(const Value& r, float factor) {
  return polynomial(r, {factor, factor * 0.693147F, factor * 0.24022242F, factor * 0.055507336F,
                        factor * 0.009671516F, factor * 0.0013264737F});
}

Value rough_exp(const Value& x) {
  Value bounded = at_most(x, 89);
  // One octave is left to the polynomial, since 2^n alone may overflow.
  Nearest octaves(bounded, log2e, kExponentBias - 1);
  Value fraction = rough_exp2_near_zero(fma(bounded, log2e, -octaves.n), 2);
  Value result = fraction * power_of_two(bits(octaves.tag));
  return select(x < -86, 0, result);
}

/// The fit is of the absolute error.
Value rough_erf(const Value& x) {
  Value a = at_most(magnitude(x), 4);
  Value slope =
      polynomial(a, {-1.627925, -0.91816545, -0.14969954, 0.030896306, -0.0036643392, 0.00014205414});
  Nearest octaves(a, slope, kExponentBias);
  Value fraction = rough_exp2_near_zero(fma(a, slope, -octaves.n), -1);
  return with_sign_of(fma(fraction, power_of_two(bits(octaves.tag)), 1), x);
}

/// A positive normal number as 2^exponent (1 + f), with 1 + f within half an octave of 1.
struct Decomposed {
  Value exponent, f;
  explicit Decomposed(const Value& x) {
    Value all = bits(x);
    exponent = (all - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> kFractionBits;
    f = real(all - (exponent << kFractionBits)) - 1;
  }
};

Value natural_log(const Decomposed& x) {
  Value slope = polynomial(x.f, {-0.4999999, 0.33333948, -0.25001785, 0.19962157, -0.1657003, 0.14916763,
                                 -0.14309868, 0.087405376});
  Value near_one = fma(x.f * x.f, slope, x.f);
  return fma(cast("sitofp", x.exponent, Element::f32), ln2, near_one);
}

Value binary_log(const Decomposed& x) {
  Value slope = polynomial(x.f, {1.442695, -0.7213474, 0.480909, -0.36070052, 0.28795245, -0.23901615,
                                 0.21549211, -0.20678112, 0.12580463});
  return fma(x.f, slope, cast("sitofp", x.exponent, Element::f32));
}

/// `result` where x is positive and finite, and elsewhere what every logarithm of x is.
Value with_log_limits(const Value& x, const Value& result) {
  Value finite = select(x < kInfinity, result, x);
  Value positive = select(x == 0, -kInfinity, finite);
  return select(x < 0, std::numeric_limits<float>::quiet_NaN(), positive);
}

Value logarithm(const Value& x, Value (*of_parts)(const Decomposed&)) {
  Value subnormal = x < std::numeric_limits<float>::min();
  Decomposed parts(select(subnormal, x * 0x1p23, x));
  parts.exponent = select(subnormal, parts.exponent - 23, parts.exponent);
  return with_log_limits(x, of_parts(parts));
}

Value log1p(const Value& x) {
  Value sum = x + 1;
  Decomposed parts(sum);
  // What the sum lost to rounding goes back into f.
  Value lost = x - (sum - 1);
  parts.f = fma(lost, power_of_two(intrinsic("smax", {kExponentBias - parts.exponent, 0})), parts.f);
  return with_log_limits(sum, with_sign_of(natural_log(parts), x));
}

Value sine(const Value& x, bool is_cosine) {
  // Up to here, three parts of pi leave enough bits near every zero.
  constexpr float kLargestReduced = 0x1p15;
  Value a = magnitude(x);
  Value turns = a * std::numbers::inv_pi;
  Nearest half_turns(is_cosine ? turns + 0.5 : turns, 1, 0);
  Value n = is_cosine ? half_turns.n - 0.5 : half_turns.n;
  Value r = fma(n, 3.430249e-15F, fma(n, 8.742278e-8F, fma(n, -std::numbers::pi, a)));
  Value square = r * r;
  Value slope = polynomial(square, {-0.16666667, 0.0083333505, -0.000198431, 2.7627711e-6, -2.5520563e-8});
  Value near_zero = at_least(at_most(fma(r * square, slope, r), 1), -1);
  Value odd = bits(half_turns.tag) << 31;
  Value sign = is_cosine ? odd : odd ^ (bits(x) & std::numeric_limits<int32_t>::min());

  Code& code = *x.code;
  Value result = code.variable("result", x.type), large = a > kLargestReduced;
  Value reduced = real(bits(near_zero) ^ sign);
  store(reduced, result);
  code.branch("large", mask_bits(large) != 0, [&] {
    store(select(large, library_function(is_cosine ? "cos" : "sin", {&x, 1}), reduced), result);
  });
  return load(x.type, result);
}

Value inline_f32(Fn fn, bool rough, const Value& x) {
  switch (fn) {
    case Fn::exp: return rough ? rough_exp(x) : exp(x);
    case Fn::exp2: return exp2(x);
    case Fn::expm1: return expm1(x);
    case Fn::log: return logarithm(x, natural_log);
    case Fn::log2: return logarithm(x, binary_log);
    case Fn::log1p: return log1p(x);
    case Fn::sin: return sine(x, false);
    case Fn::cos: return sine(x, true);
    case Fn::tanh: return tanh(x);
    case Fn::erf: return rough ? rough_erf(x) : erf(x);
    default: throw Error("internal: {} is not transcendental", ir::info(fn).name);
  }
}

}  // namespace

Value transcendental(Fn fn, bool approximate, const Value& x) {
  std::string_view name = ir::info(fn).name;
  if (x.type.element == Element::f64) return library_function(name, {&x, 1});
  bool rough = approximate && (fn == Fn::exp || fn == Fn::erf);
  return x.code->call_helper(fmt::format("{}{}.x{}", rough ? "rough_" : "", name, x.type.lanes), {"x"},
                             {&x, 1}, [&](Operands inputs) { return inline_f32(fn, rough, inputs[0]); });
}

Value library_function(std::string_view name, Operands operands) {
  Code& code = *operands[0].code;
  Type type = operands[0].type, scalar{type.element};
  for (const Value& operand : operands) type.lanes = std::max(type.lanes, operand.type.lanes);
  std::string symbol = std::string(name) + (type.element == Element::f32 ? "f" : "");
  if (type == scalar) return code.call_library(symbol, scalar, operands);

  std::vector<Value> spilled;
  for (const Value& operand : operands) {
    spilled.push_back(code.variable("lanes", type));
    store(splat(operand, type.lanes), spilled.back());
  }
  code.loop("lane", 0, type.lanes, 1, [&](const Value& lane) {
    std::vector<Value> arguments;
    for (const Value& lanes : spilled) arguments.push_back(load(scalar, advance(lanes, type.element, lane)));
    Value result = code.call_library(symbol, scalar, arguments);
    store(result, advance(spilled[0], type.element, lane));
  });
  return load(type, spilled[0]);
}

}  // namespace fusewright::cpugen
