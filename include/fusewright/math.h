#pragma once

// Pointwise operations. They broadcast and promote as PyTorch's do, and any operand may be a number.

#include <fusewright/value.h>

#include <optional>

namespace fusewright {

Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
/// True division: integers give f32.
Value operator/(Value a, Value b);
/// `remainder`.
Value operator%(Value a, Value b);
Value operator-(Value x);

/// Rounds towards minus infinity. An integer divided by zero gives 0.
Value floor_divide(Value a, Value b);
/// Takes the divisor's sign. An integer modulo zero gives 0.
Value remainder(Value a, Value b);
/// Takes the dividend's sign, as C's does. An integer modulo zero gives 0.
Value fmod(Value a, Value b);
Value pow(Value base, Value exponent);
Value square(Value x);
Value reciprocal(Value x);
Value abs(Value x);
/// -1, 0 or 1. NaN gives 0.
Value sign(Value x);
/// NaN if either operand is.
Value minimum(Value a, Value b);
Value maximum(Value a, Value b);

struct ClampOptions {
  std::optional<Value> min = {};
  std::optional<Value> max = {};
};
/// At least one bound is needed. Where they cross, `max` wins.
Value clamp(Value x, std::optional<Value> min, std::optional<Value> max);
Value clamp(Value x, const ClampOptions& bounds);

Value operator==(Value a, Value b);
Value operator!=(Value a, Value b);
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator>(Value a, Value b);
Value operator>=(Value a, Value b);
Value isnan(Value x);
Value isinf(Value x);
/// `condition` must be boolean.
Value where(Value condition, Value a, Value b);

/// These take any type, and anything but zero is true.
Value logical_and(Value a, Value b);
Value logical_or(Value a, Value b);
Value logical_xor(Value a, Value b);
Value logical_not(Value x);
inline Value operator&&(Value a, Value b) { return logical_and(a, b); }
inline Value operator||(Value a, Value b) { return logical_or(a, b); }
inline Value operator!(Value x) { return logical_not(x); }

/// These take integers and booleans.
Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value operator^(Value a, Value b);
Value operator~(Value x);
/// A count that is negative or past the type's width shifts everything out.
Value operator<<(Value x, Value count);
Value operator>>(Value x, Value count);

/// `x += y` is `x = x + y`: it makes `x` name a new value, and writes no memory.
inline Value& operator+=(Value& a, Value b) { return a = a + b; }
inline Value& operator-=(Value& a, Value b) { return a = a - b; }
inline Value& operator*=(Value& a, Value b) { return a = a * b; }
inline Value& operator/=(Value& a, Value b) { return a = a / b; }
inline Value& operator%=(Value& a, Value b) { return a = a % b; }
inline Value& operator&=(Value& a, Value b) { return a = a & b; }
inline Value& operator|=(Value& a, Value b) { return a = a | b; }
inline Value& operator^=(Value& a, Value b) { return a = a ^ b; }
inline Value& operator<<=(Value& a, Value b) { return a = a << b; }
inline Value& operator>>=(Value& a, Value b) { return a = a >> b; }

/// These leave integers as they are. `round` takes ties to even.
Value floor(Value x);
Value ceil(Value x);
Value round(Value x);
Value trunc(Value x);

/// These give f32 for integers and booleans.
Value sqrt(Value x);
Value rsqrt(Value x);
Value exp(Value x);
Value exp2(Value x);
Value expm1(Value x);
Value log(Value x);
Value log2(Value x);
Value log1p(Value x);
Value sin(Value x);
Value cos(Value x);
Value tanh(Value x);
Value erf(Value x);
Value log10(Value x);
Value tan(Value x);
Value asin(Value x);
Value acos(Value x);
Value atan(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value asinh(Value x);
Value acosh(Value x);
Value atanh(Value x);
Value erfc(Value x);
/// The angle of the point (x, y).
Value atan2(Value y, Value x);
/// The magnitude of `x` with the sign of `sign`.
Value copysign(Value x, Value sign);
/// log(exp(a) + exp(b)), without overflow.
Value logaddexp(Value a, Value b);
/// start + weight * (end - start), which is exactly `end` at a weight of 1.
Value lerp(Value start, Value end, Value weight);

struct NanToNumOptions {
  Value nan = 0.0;
  std::optional<Value> posinf = {};  ///< By default the type's greatest finite value.
  std::optional<Value> neginf = {};  ///< By default its least.
};
/// Replaces NaN and the infinities. It leaves integers as they are.
Value nan_to_num(Value x, const NanToNumOptions& options = {});

/// Floats round to nearest even, integers wrap, and floats saturate into integers, NaN giving 0.
Value cast(Value x, DType dtype);

struct CastOptions {
  bool saturate = false;  ///< What is beyond the type's finite values becomes the nearest of them. NaN stays.
};
Value cast(Value x, DType dtype, const CastOptions& options);

/// The same bits as another type of the same width. No gradient flows through it.
Value bitcast(Value x, DType dtype);

/// A tensor filled with a number or a 0-d value. A number gives boolean, i64 or f32 by default.
Value full(const Shape& shape, Value value, std::optional<DType> dtype = {});
/// `start`, `start + step`, ... short of `end`: by default i64 if all are integers, else f32. They fix a
/// shape, so they must be constants, `size`s, or sums, products and quotients of those.
Value arange(Value start, Value end, Value step = 1, std::optional<DType> dtype = {});
Value arange(Value end, std::optional<DType> dtype = {});

}  // namespace fusewright
