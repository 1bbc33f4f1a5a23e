#include <fusewright/activations.h>
#include <fusewright/math.h>

#include <algorithm>
#include <limits>

#include "compiler/ir/scalar.h"
#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/gradients.h"
#include "ops/promotion.h"

namespace fusewright {

using namespace ops;
using ir::Fn;

namespace {

// Applies a primitive to operands promoted to `dtype`.
Value apply_in(DType dtype, Fn fn, std::vector<Value> operands) {
  if (!ir::accepts(ir::info(fn).domain, dtype)) {
    std::vector<std::string> types(operands.size());
    std::ranges::transform(operands, types.begin(), describe);
    fail("is not defined on {}, got {}", dtype, fmt::join(types, " and "));
  }
  common_shape(operands);  // Fails with the types that the user gave.
  for (Value& operand : operands) operand = promote(operand, dtype);
  return ops::apply(fn, operands);
}

// Booleans add as "or" and multiply as "and"; as numbers they are 0 and 1.
Value arithmetic(std::string_view name, Fn fn, const std::vector<Value>& operands) {
  return call(name, operands, [&] {
    DType dtype = common_type(operands);
    if (dtype == boolean && std::ranges::all_of(operands, is_number)) dtype = i64;
    if (dtype == boolean && fn == Fn::add) return apply_in(dtype, Fn::bit_or, operands);
    if (dtype == boolean && fn == Fn::mul) return apply_in(dtype, Fn::bit_and, operands);
    return apply_in(dtype, fn, operands);
  });
}

// For primitives whose result would change if an operand were wrapped into the common type first.
Value exact(std::string_view name, Fn fn, const std::vector<Value>& operands) {
  return call(name, operands,
              [&] { return promote(apply_in(exact_type(operands), fn, operands), common_type(operands)); });
}

// The same for primitives that compare their operands, or whose result jumps with them.
Value comparing(std::string_view name, Fn fn, Value a, Value b) {
  return call(name, {a, b}, [&] {
    common_shape({a, b});
    DType dtype = common_type({a, b});
    return is_half(dtype) ? exact(name, fn, {comparable(a, dtype), comparable(b, dtype)})
                          : exact(name, fn, {a, b});
  });
}

Value bitwise(std::string_view name, Fn fn, const std::vector<Value>& operands) {
  return call(name, operands, [&] { return apply_in(common_type(operands), fn, operands); });
}

Value logical(std::string_view name, Fn fn, const std::vector<Value>& operands) {
  return call(name, operands, [&] { return apply_in(boolean, fn, operands); });
}

Value floating(std::string_view name, Fn fn, const std::vector<Value>& operands) {
  return call(name, operands, [&] { return apply_in(floating_type(operands), fn, operands); });
}

Value rounding(std::string_view name, Fn fn, Value x) {
  return call(name, {x}, [&] { return is_floating(x.dtype()) ? ops::apply(fn, {x}) : x; });
}

Value compare(std::string_view name, Fn fn, Value a, Value b, bool swapped = false) {
  return call(name, {a, b}, [&] {
    common_shape({a, b});
    DType dtype = exact_type({a, b});
    return apply_in(dtype, fn, {comparable(swapped ? b : a, dtype), comparable(swapped ? a : b, dtype)});
  });
}

// The exponents for which PyTorch avoids the general function.
std::optional<Value> simple_power(Value x, double exponent) {
  if (exponent == 0)
    return broadcast(is_number(x) ? promote(1, x.dtype()) : convert(1, x.dtype()), x.shape());
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (!is_floating(x.dtype())) return std::nullopt;
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  if (exponent == -1) return 1 / x;
  if (exponent != -2) return std::nullopt;
  // The quotient rule would divide by the fourth power, which overflows early.
  return ruled("pow", 1 / (x * x), {x}, [x](Value dy, Value) { return std::vector{dy * -2 / x / x / x}; });
}

// A tie goes to x whole, where `minimum` and `maximum` would share it.
std::vector<Value> clamp_gradients(Value x, std::optional<Value> min, std::optional<Value> max, Value dy) {
  Value inside = min && max ? x >= *min && x <= *max : min ? x >= *min : x <= *max;
  std::vector gradients{where(inside, dy, 0)};
  if (min) gradients.push_back(where(max ? x < *min && *min < *max : x < *min, dy, 0));
  if (max) gradients.push_back(where(min ? x > *max || *max < *min : x > *max, dy, 0));
  return gradients;
}

}  // namespace

Value operator+(Value a, Value b) { return arithmetic("add", Fn::add, {a, b}); }
Value operator-(Value a, Value b) { return arithmetic("sub", Fn::sub, {a, b}); }
Value operator*(Value a, Value b) { return arithmetic("mul", Fn::mul, {a, b}); }
Value operator/(Value a, Value b) { return floating("div", Fn::div, {a, b}); }
Value operator%(Value a, Value b) { return remainder(a, b); }
Value operator-(Value x) { return arithmetic("neg", Fn::neg, {x}); }
Value abs(Value x) { return arithmetic("abs", Fn::abs, {x}); }

Value floor_divide(Value a, Value b) { return exact("floor_divide", Fn::floor_divide, {a, b}); }
Value remainder(Value a, Value b) { return comparing("remainder", Fn::remainder, a, b); }
Value minimum(Value a, Value b) { return comparing("minimum", Fn::minimum, a, b); }
Value maximum(Value a, Value b) { return comparing("maximum", Fn::maximum, a, b); }

Value pow(Value base, Value exponent) {
  return call("pow", {base, exponent}, [&] {
    if (std::optional<Number> number = constant_of(exponent)) {
      auto power = number->as<double>();
      if (is_number(base) && power < 0) base = as_floating(base);  // As in Python, 2 ** -1 is 0.5.
      Value x = promote(base, common_type({base, exponent}));
      if (std::optional<Value> result = simple_power(x, power)) return *result;
    }
    return exact("pow", Fn::pow, {base, exponent});
  });
}

Value square(Value x) {
  return call("square", {x}, [&] { return pow(x, 2); });
}

Value reciprocal(Value x) {
  return call("reciprocal", {x}, [&] { return 1 / x; });
}

Value sign(Value x) {
  return call("sign", {x}, [&] {
    return x.dtype() == boolean ? x : promote(x > 0, x.dtype()) - promote(x < 0, x.dtype());
  });
}

Value clamp(Value x, std::optional<Value> min, std::optional<Value> max) {
  std::vector<Value> operands = given({x, min, max});
  return call("clamp", operands, [&] {
    if (!min && !max) fail("needs at least one of min and max");
    common_shape(operands);
    DType dtype = exact_type(operands);
    Value y = comparable(x, dtype);
    if (min) y = apply_in(dtype, Fn::maximum, {y, comparable(*min, dtype)});
    if (max) y = apply_in(dtype, Fn::minimum, {y, comparable(*max, dtype)});
    return ruled("clamp", promote(y, common_type(operands)), operands, [=](Value dy, Value) {
      auto bound = [&](std::optional<Value> at) { return at ? std::optional(comparable(*at, dtype)) : at; };
      return clamp_gradients(comparable(x, dtype), bound(min), bound(max), dy);
    });
  });
}

Value clamp(Value x, const ClampOptions& bounds) { return clamp(x, bounds.min, bounds.max); }

Value operator==(Value a, Value b) { return compare("eq", Fn::eq, a, b); }
Value operator!=(Value a, Value b) { return compare("ne", Fn::ne, a, b); }
Value operator<(Value a, Value b) { return compare("lt", Fn::lt, a, b); }
Value operator<=(Value a, Value b) { return compare("le", Fn::le, a, b); }
Value operator>(Value a, Value b) { return compare("gt", Fn::lt, a, b, /*swapped=*/true); }
Value operator>=(Value a, Value b) { return compare("ge", Fn::le, a, b, /*swapped=*/true); }

Value isnan(Value x) {
  return call("isnan", {x}, [&] { return ops::apply(Fn::ne, {x, x}); });
}

Value isinf(Value x) {
  return call("isinf", {x}, [&] { return abs(as_floating(x)) == std::numeric_limits<double>::infinity(); });
}

Value where(Value condition, Value a, Value b) {
  return movement("where", {condition, a, b}, [&] {
    if (condition.dtype() != boolean) fail("the condition must be boolean, got {}", describe(condition));
    common_shape({condition, a, b});
    // Being boolean, the condition widens nothing; it only says whether the result is a tensor.
    DType dtype = common_type({condition, a, b});
    return ops::apply(Fn::select, {condition, comparable(a, dtype), comparable(b, dtype)});
  });
}

Value logical_and(Value a, Value b) { return logical("logical_and", Fn::bit_and, {a, b}); }
Value logical_or(Value a, Value b) { return logical("logical_or", Fn::bit_or, {a, b}); }
Value logical_xor(Value a, Value b) { return logical("logical_xor", Fn::bit_xor, {a, b}); }
Value logical_not(Value x) { return logical("logical_not", Fn::bit_not, {x}); }

Value operator&(Value a, Value b) { return bitwise("bitwise_and", Fn::bit_and, {a, b}); }
Value operator|(Value a, Value b) { return bitwise("bitwise_or", Fn::bit_or, {a, b}); }
Value operator^(Value a, Value b) { return bitwise("bitwise_xor", Fn::bit_xor, {a, b}); }
Value operator~(Value x) { return bitwise("bitwise_not", Fn::bit_not, {x}); }
Value operator<<(Value x, Value count) { return exact("bitwise_left_shift", Fn::shift_left, {x, count}); }
Value operator>>(Value x, Value count) { return exact("bitwise_right_shift", Fn::shift_right, {x, count}); }

Value floor(Value x) { return rounding("floor", Fn::floor, x); }
Value ceil(Value x) { return rounding("ceil", Fn::ceil, x); }
Value round(Value x) { return rounding("round", Fn::round, x); }
Value trunc(Value x) { return rounding("trunc", Fn::trunc, x); }

Value sqrt(Value x) { return floating("sqrt", Fn::sqrt, {x}); }
Value rsqrt(Value x) { return floating("rsqrt", Fn::rsqrt, {x}); }
Value exp(Value x) { return floating("exp", Fn::exp, {x}); }
Value exp2(Value x) { return floating("exp2", Fn::exp2, {x}); }
Value expm1(Value x) { return floating("expm1", Fn::expm1, {x}); }
Value log(Value x) { return floating("log", Fn::log, {x}); }
Value log2(Value x) { return floating("log2", Fn::log2, {x}); }
Value log1p(Value x) { return floating("log1p", Fn::log1p, {x}); }
Value sin(Value x) { return floating("sin", Fn::sin, {x}); }
Value cos(Value x) { return floating("cos", Fn::cos, {x}); }
Value tanh(Value x) { return floating("tanh", Fn::tanh, {x}); }
Value erf(Value x) { return floating("erf", Fn::erf, {x}); }
Value log10(Value x) { return floating("log10", Fn::log10, {x}); }
Value tan(Value x) { return floating("tan", Fn::tan, {x}); }
Value asin(Value x) { return floating("asin", Fn::asin, {x}); }
Value acos(Value x) { return floating("acos", Fn::acos, {x}); }
Value atan(Value x) { return floating("atan", Fn::atan, {x}); }
Value sinh(Value x) { return floating("sinh", Fn::sinh, {x}); }
Value cosh(Value x) { return floating("cosh", Fn::cosh, {x}); }
Value asinh(Value x) { return floating("asinh", Fn::asinh, {x}); }
Value acosh(Value x) { return floating("acosh", Fn::acosh, {x}); }
Value atanh(Value x) { return floating("atanh", Fn::atanh, {x}); }
Value erfc(Value x) { return floating("erfc", Fn::erfc, {x}); }
Value atan2(Value y, Value x) { return floating("atan2", Fn::atan2, {y, x}); }
Value copysign(Value x, Value sign) { return floating("copysign", Fn::copysign, {x, sign}); }

Value fmod(Value a, Value b) {
  return call("fmod", {a, b}, [&] {
    if (is_floating(common_type({a, b}))) return comparing("fmod", Fn::fmod, a, b);
    Value floored = apply_in(exact_type({a, b}), Fn::remainder, {a, b});
    return promote(where(floored != 0 && (a < 0) != (b < 0), floored - b, floored), common_type({a, b}));
  });
}

Value logaddexp(Value a, Value b) {
  return call("logaddexp", {a, b}, [&] {
    common_shape({a, b});
    Value u = promote(a, floating_type({a, b})), v = promote(b, u.dtype());
    // Equal infinities have no difference.
    Value y = maximum(u, v) + log1p(exp(where(u == v, 0, -abs(u - v))));
    return ruled("logaddexp", y, {u, v},
                 [=](Value dy, Value) { return Values{dy * sigmoid(u - v), dy * sigmoid(v - u)}; });
  });
}

Value lerp(Value start, Value end, Value weight) {
  return call("lerp", {start, end, weight}, [&] {
    common_shape({start, end, weight});
    DType dtype = floating_type({start, end, weight});
    Value from = promote(start, dtype), to = promote(end, dtype), w = promote(weight, dtype);
    // From the nearer end, so that both ends are exact.
    Value is_near = abs(w) < 0.5;
    return where(is_near, w, w - 1) * (to - from) + where(is_near, from, to);
  });
}

Value nan_to_num(Value x, const NanToNumOptions& options) {
  return call("nan_to_num", given({x, options.nan, options.posinf, options.neginf}), [&] {
    if (!is_floating(x.dtype())) return x;
    auto replacement = [&](std::string_view role, Value value) {
      require_single(role, value);
      return is_number(x) ? promote(value, f64) : convert(value, x.dtype());
    };
    double most = ir::greatest_finite(x.dtype());
    // A computed 16-bit value is infinite if storing it would make it so.
    Value v = is_half(x.dtype()) ? cast(x, x.dtype()) : x;
    Value above = replacement("posinf", options.posinf.value_or(most));
    Value below = replacement("neginf", options.neginf.value_or(-most));
    return where(isnan(v), replacement("nan", options.nan), where(isinf(v), where(v > 0, above, below), v));
  });
}

Value cast(Value x, DType dtype) {
  Operation operation("cast");
  if (is_number(x)) return convert(x, dtype);
  if (x.dtype() != dtype) return movement("cast", {x}, [&] { return convert(x, dtype); });
  // PyTorch runs no kernel here, but a computed 16-bit value still has to be rounded.
  const ir::Node* source = &node_of(x);
  while (source->is_view()) source = &graph()[source->operands[0]];
  return source->is<ir::Input>() ? x : convert(x, dtype);
}

Value cast(Value x, DType dtype, const CastOptions& options) {
  if (!options.saturate || dtype == boolean) return cast(x, dtype);
  return movement("cast", {x}, [&] {
    if (is_floating(dtype)) {
      double most = ir::greatest_finite(dtype);
      Value real = promote(x, x.dtype() == f64 || dtype == f64 ? f64 : f32);
      return convert(clamp(real, -most, most), dtype);
    }
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    // A float saturates by itself.
    if (!is_integer(x.dtype())) return convert(x, dtype);
    return convert(clamp(x, ir::convert(-kInfinity, dtype), ir::convert(kInfinity, dtype)), dtype);
  });
}

Value bitcast(Value x, DType dtype) {
  return movement("bitcast", {x}, [&] {
    Value v = is_number(x) ? convert(x, x.dtype()) : x;
    int width = size_of(dtype);
    if (size_of(v.dtype()) != width)
      fail("cannot read {} as {}, which has another width", describe(v), dtype);
    if (v.dtype() == dtype) return convert(v, dtype);
    // The primitive goes between a float and the integer of its width. Among integers, a cast keeps the bits.
    DType bits = width == 1 ? u8 : width == 2 ? i16 : width == 4 ? i32 : i64;
    auto reread = [](Value from, DType to) {
      ir::Cast op{.rounds = true, .keeps_bits = true};
      return value_of(graph().add({{id_of(from)}, op, to, from.shape()}));
    };
    if (is_floating(v.dtype())) v = reread(v, bits);
    return is_floating(dtype) ? reread(convert(v, bits), dtype) : convert(v, dtype);
  });
}

}  // namespace fusewright
