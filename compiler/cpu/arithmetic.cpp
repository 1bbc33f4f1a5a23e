#include "compiler/cpu/arithmetic.h"

#include <cmath>
#include <limits>

#include "compiler/ir/scalar.h"

namespace fusewright::cpugen {
namespace {

using ir::Fn;

bool is_unsigned(DType dtype) { return detail::info(dtype).kind <= detail::TypeInfo::natural; }

/// The bits of an f32 whose high half is the nearest bf16. The hardware's conversion flushes subnormals.
Value bf16_rounded(const Value& value, LowBits low_bits) {
  Value bits = bitcast(value, Element::i32);
  if (low_bits == LowBits::zero) return bits;
  Value odd = binary("lshr", bits, 16) & 1;
  Value rounded = bits + 0x7fff + odd;
  // A NaN's low bits could carry into its sign.
  return low_bits == LowBits::any ? select(is_nan(value), 0x7fc00000, rounded) : rounded;
}

Value high_halves(const Value& words) {
  const Value halves = regrouped(words, Element::i16);
  return shuffle(halves, halves, words.type.lanes, [](int lane) { return 2 * lane + 1; });
}

Value widened_f16(const Value& bits) { return cast("fpext", bitcast(bits, Element::f16), Element::f32); }

/// The nearest e4m3 or e5m2, in the low byte of an i32. Codes rise with magnitudes up to `overflow`.
Value byte_float_code(const Value& value, int fraction_bits, int least_exponent, int overflow) {
  int dropped = 23 - fraction_bits;
  Value size = intrinsic("fabs", {value}), bits = bitcast(size, Element::i32);
  // Beside this power of two, an f32's last bit is worth the least subnormal.
  Value subnormal = bitcast(size + std::ldexp(1, least_exponent + dropped), Element::i32) & 0xff;
  Value odd = binary("lshr", bits, dropped) & 1;
  int64_t rounding = (1 << (dropped - 1)) - 1, excess_bias = (126 + least_exponent) << 23;
  Value normal =
      intrinsic("umin", {binary("lshr", bits + (rounding - excess_bias) + odd, dropped), overflow});
  Value code = select(size < std::ldexp(1, least_exponent), subnormal, normal);
  if (overflow != 0x7f) code = select(is_nan(value), 0x7f, code);
  return code | (binary("lshr", bitcast(value, Element::i32), 24) & 0x80);
}

Value e8m0_code(const Value& value) {
  Value bits = bitcast(value, Element::i32) & 0x7fffffff;
  Value rounded = bits + resize(bits < 0x800000, Element::i32) + 0x400000;
  return intrinsic("umin", {binary("lshr", rounded, 23), 0xff});
}

/// Its fields are moved into an f16, whose bias is 8 greater.
Value widened_e4m3(const Value& byte) {
  Value bits = (resize(byte, Element::i16) << 7) & -0x4080;
  Value not_a_number = bits | 0x4000;
  return widened_f16(select((bits & 0x3f80) == 0x3f80, not_a_number, bits)) * 256;
}

/// The first code is a subnormal and the last is NaN, and both have the fraction's first bit set.
Value widened_e8m0(const Value& byte) {
  Value code = resize(byte, Element::i32, false), bits = code << 23, marked = bits | 0x400000;
  return bitcast(select(compare("icmp ugt", code - 1, 253), marked, bits), Element::f32);
}

Value less(const Value& a, const Value& b, DType dtype) {
  return is_unsigned(dtype) ? compare("icmp ult", a, b) : a < b;
}

Value extreme(bool greatest, const Value& a, const Value& b, DType dtype) {
  if (dtype == boolean) return greatest ? a | b : a & b;
  if (dtype == u8) return intrinsic(greatest ? "umax" : "umin", {a, b});
  if (is_integer(dtype)) return intrinsic(greatest ? "smax" : "smin", {a, b});
  // The first select is one instruction that keeps a's NaN, and a number b needs no second.
  if (a.is_constant() && !b.is_constant()) return extreme(greatest, b, a, dtype);
  Value ordered = select(greatest ? b > a : b < a, b, a);
  return b.is_constant() && !std::isnan(b.number.as<double>()) ? ordered : select(is_nan(b), b, ordered);
}

/// Whether a truncated division that left `rest` ended above the floor.
Value overshot(const Value& rest, const Value& divisor) {
  Value inexact = rest != 0, rest_negative = rest < 0;
  return inexact & (rest_negative ^ (divisor < 0));
}

Value float_division(Fn fn, const Value& a, const Value& b) {
  Value rest = truncated_remainder(a, b);
  Value over = overshot(rest, b);
  if (fn == Fn::remainder) return select(over, rest + b, rest);
  Value truncated = (a - rest) / b, plain = a / b;
  Value quotient = select(over, truncated - 1, truncated);
  // It is an integer but for rounding.
  Value below = intrinsic("floor", {quotient});
  Value above = below + 1;
  Value nearest = select(quotient - below > 0.5, above, below);
  Value zero = intrinsic("copysign", {0, plain});
  nearest = select(quotient == 0, zero, nearest);
  return select(b == 0, plain, nearest);
}

Value integer_division(Fn fn, const Value& a, const Value& b, DType dtype) {
  // No lane may trap, not even an idle one: 0 and -1 are replaced by 1, and their results mended.
  Value by_zero = b == 0;
  if (dtype == u8) {
    Value divisor = select(by_zero, 1, b);
    return fn == Fn::remainder ? binary("urem", a, divisor) : select(by_zero, 0, binary("udiv", a, divisor));
  }
  Value trivial = by_zero | (b == -1);
  Value divisor = select(trivial, 1, b);
  Value quotient = a / divisor;
  Value rest = a - binary("mul", quotient, divisor);
  Value over = overshot(rest, divisor);
  if (fn == Fn::remainder) return select(over, rest + divisor, rest);
  Value floored = select(over, quotient - 1, quotient);
  return select(trivial, binary("mul", a, b), floored);
}

Value integer_power(const Value& a, const Value& b, DType dtype) {
  Code& code = *a.code;
  Type type{a.type.element, std::max(a.type.lanes, b.type.lanes)};
  Value result = code.variable("power", type), base = code.variable("base", type);
  Value exponent = code.variable("exponent", type);
  Value negative = less(b, 0, dtype);
  store(code.constant(type, 1), result);
  store(splat(a, type.lanes), base);
  store(splat(select(negative, b & 1, b), type.lanes), exponent);
  code.loop_while(
      "square", [&] { return mask_bits(load(type, exponent) != 0) != 0; },
      [&] {
        Value so_far = load(type, result), factor = load(type, base), bits = load(type, exponent);
        Value product = so_far * factor;
        store(select((bits & 1) != 0, product, so_far), result);
        store(factor * factor, base);
        store(binary("lshr", bits, 1), exponent);
      });
  Value not_one = a != 1, not_minus_one = a != -1;
  Value vanishes = negative & not_one & not_minus_one;
  return select(vanishes, 0, load(type, result));
}

Value shift(Fn fn, const Value& a, const Value& count, DType dtype) {
  int width = bits_of(a.type.element);
  Value within = compare("icmp ult", count, width);
  if (fn == Fn::shift_right && dtype != u8) return a >> select(within, count, width - 1);
  return select(within, binary(fn == Fn::shift_left ? "shl" : "lshr", a, count), 0);
}

/// LLVM's saturating conversion works a lane at a time, so the limits are selected here.
Value float_to_integer(const Value& value, DType to) {
  auto least = ir::convert(-std::numeric_limits<double>::infinity(), to).as<int64_t>();
  auto greatest = ir::convert(std::numeric_limits<double>::infinity(), to).as<int64_t>();
  if (size_of(to) < size_of(i32)) {
    // These limits are exact as floats.
    Value bounded = select(value > least, value, least);
    bounded = select(bounded < greatest, bounded, greatest);
    return resize(cast("fptosi", select(is_nan(value), 0, bounded), Element::i32), register_element(to));
  }
  Value result = cast("fptosi", value, to == i64 ? Element::i64 : Element::i32);
  result = select(value <= static_cast<double>(least), least, result);
  result = select(value >= static_cast<double>(greatest) + 1, greatest, result);
  return select(is_nan(value), 0, result);
}

}  // namespace

Element register_element(DType dtype) {
  return dtype == boolean ? Element::i1 : memory_element(ir::compute_type(dtype));
}

Element memory_element(DType dtype) {
  return dtype == f32 ? Element::f32 : dtype == f64 ? Element::f64 : integer_of(8 * size_of(dtype));
}

Value from_memory(const Value& stored, DType dtype) {
  switch (dtype) {
    case boolean: return stored != 0;
    case f16: return widened_f16(stored);
    case bf16: return bitcast(resize(stored, Element::i32, false) << 16, Element::f32);
    case f8_e4m3: return widened_e4m3(stored);
    case f8_e5m2: return widened_f16(resize(stored, Element::i16, false) << 8);
    case f8_e8m0: return widened_e8m0(stored);
    default: return stored;
  }
}

Value to_memory(const Value& value, DType dtype, LowBits low_bits) {
  switch (dtype) {
    case boolean: return resize(value, Element::i8, false);
    case f16: return bitcast(cast("fptrunc", value, Element::f16), Element::i16);
    case bf16: return high_halves(bf16_rounded(value, low_bits));
    case f8_e4m3: return resize(byte_float_code(value, 3, -6, 0x7f), Element::i8);
    case f8_e5m2: return resize(byte_float_code(value, 2, -14, 0x7c), Element::i8);
    case f8_e8m0: return resize(e8m0_code(value), Element::i8);
    default: return value;
  }
}

Value round_to(const Value& value, DType narrow, LowBits low_bits) {
  if (narrow == f16) return cast("fpext", cast("fptrunc", value, Element::f16), Element::f32);
  if (narrow == bf16)
    return low_bits == LowBits::zero ? value
                                     : bitcast(bf16_rounded(value, low_bits) & -0x10000, Element::f32);
  return from_memory(to_memory(value, narrow), narrow);
}

Value reinterpret(const Value& value, DType real) {
  if (value.type.is_float()) return bitcast(to_memory(value, real), integer_of(8 * size_of(real)));
  return from_memory(bitcast(value, memory_element(real)), real);
}

Value convert(const Value& value, DType from, DType to) {
  Element element = register_element(to);
  if (to == boolean) return value != 0;
  if (is_floating(from) && is_floating(to)) return cast(to == f64 ? "fpext" : "fptrunc", value, element);
  if (is_floating(from)) return float_to_integer(value, to);
  if (is_floating(to)) return cast(is_unsigned(from) ? "uitofp" : "sitofp", value, element);
  return resize(value, element, !is_unsigned(from));
}

Value apply_fn(Fn fn, DType dtype, Operands operands, const Shortcuts& shortcuts) {
  const Value &a = operands.front(), &b = operands.back();
  bool floating = is_floating(dtype);
  switch (fn) {
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::neg: return -a;
    case Fn::abs: return floating ? intrinsic("fabs", {a}) : dtype == u8 ? a : intrinsic("smax", {a, -a});
    case Fn::floor_divide:
    case Fn::remainder: return floating ? float_division(fn, a, b) : integer_division(fn, a, b, dtype);
    case Fn::pow: return floating ? math_function(fn, shortcuts, operands) : integer_power(a, b, dtype);
    case Fn::minimum: return extreme(false, a, b, dtype);
    case Fn::maximum: return extreme(true, a, b, dtype);
    case Fn::eq: return a == b;
    case Fn::ne: return a != b;
    case Fn::lt: return less(a, b, dtype);
    case Fn::le: return is_unsigned(dtype) ? compare("icmp ule", a, b) : a <= b;
    case Fn::bit_and: return a & b;
    case Fn::bit_or: return a | b;
    case Fn::bit_xor: return a ^ b;
    case Fn::bit_not: return ~a;
    case Fn::shift_left:
    case Fn::shift_right: return shift(fn, a, b, dtype);
    case Fn::select: return select(a, operands[1], b);
    case Fn::div: return a / b;
    case Fn::fma: return intrinsic("fma", {a, operands[1], b});
    case Fn::floor:
    case Fn::ceil:
    case Fn::trunc:
    case Fn::sqrt: return intrinsic(ir::info(fn).name, {a});
    case Fn::copysign: return intrinsic("copysign", {a, b});
    case Fn::fmod: return truncated_remainder(a, b);
    case Fn::round: return intrinsic("roundeven", {a});
    case Fn::rsqrt: return 1 / intrinsic("sqrt", {a});
    default: return math_function(fn, shortcuts, operands);
  }
}

}  // namespace fusewright::cpugen
