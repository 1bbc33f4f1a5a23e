#include <fusewright/activations.h>
#include <fusewright/math.h>

#include <limits>
#include <numbers>

#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/gradients.h"
#include "ops/promotion.h"
#include "ops/statistics.h"

namespace fusewright {

using namespace ops;

namespace {

// Past this, tanh(softplus(x)) is 1 even in f64, and the square of exp(x) still fits in f32.
constexpr double kMishSaturation = 20;

// Past this x², the tanh form of gelu has a slope of 0 or 1 even in f64.
constexpr double kGeluSaturation = 400;

// A call whose body is given x as a float.
template <class Body>
Value activation(std::string_view name, const std::vector<Value>& arguments, const Body& body) {
  return call(name, arguments, [&] { return body(as_floating(arguments.front())); });
}

// y, whose derivative by x is `slope()`. It is traced only if a gradient is taken.
template <class Slope>
Value with_slope(std::string_view name, Value y, Value x, Slope slope) {
  return ruled(name, y, {x}, [slope](Value dy, Value) { return Values{dy * slope()}; });
}

Value exact_gelu(Value x) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  Value u = x * (sqrt2 / 2);
  Value cdf = 0.5 * erf(u) + 0.5;
  return with_slope("gelu", x * cdf, x, [=] { return u * inv_sqrtpi * exp(-(u * u)) + cdf; });
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
Value tanh_gelu(Value x) {
  constexpr double kLinear = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kLinear;
  Value exponent = x * (x * x * kCubic + kLinear);
  return with_slope("gelu", x / (1 + exp(exponent)), x, [=] {
    Value s = sigmoid(-exponent);
    return x * s * (s - 1) * (minimum(x * x, kGeluSaturation) * (3 * kCubic) + kLinear) + s;
  });
}

// log(1 + exp(x)) less max(x, 0), which cannot overflow.
Value softplus_excess(Value x) { return log1p(exp(-abs(x))); }

}  // namespace

Value relu(Value x) {
  return call("relu", {x}, [&] {
    // `false` is the zero that widens no type.
    return ruled("relu", maximum(x, false), {x},
                 [](Value dy, Value y) { return Values{where(y <= 0, 0, dy)}; });
  });
}

Value squared_relu(Value x) {
  // PyTorch has no such operation, so eager mode runs its two parts.
  Operation operation("squared_relu");
  return square(relu(x));
}

Value leaky_relu(Value x, const LeakyReluOptions& options) {
  return activation("leaky_relu", {x, options.negative_slope},
                    [&](Value v) { return where(v > 0, v, v * options.negative_slope); });
}

Value elu(Value x, const EluOptions& options) {
  return activation("elu", {x, options.alpha}, [&](Value v) {
    // The branch that is not taken gets a zero cotangent, which must not meet an infinite slope.
    Value curve = with_slope("elu", expm1(v), v, [=] { return exp(where(v > 0, 0, v)); });
    return where(v > 0, v, is_constant(options.alpha, 1) ? curve : where(v > 0, 0, curve) * options.alpha);
  });
}

Value sigmoid(Value x) {
  return activation("sigmoid", {x}, [](Value v) {
    return with_slope("sigmoid", 1 / (1 + exp(-v)), v, [=] { return sigmoid_slope(v); });
  });
}

Value logsigmoid(Value x) {
  return activation("logsigmoid", {x}, [](Value v) {
    return with_slope("logsigmoid", minimum(v, 0) - softplus_excess(v), v, [=] { return sigmoid(-v); });
  });
}

Value silu(Value x) {
  return activation("silu", {x}, [](Value v) {
    return with_slope("silu", v / (1 + exp(-v)), v, [=] {
      Value s = sigmoid(v);
      return s * (1 + v * (1 - s));
    });
  });
}

Value gelu(Value x, const GeluOptions& options) {
  return activation("gelu", {x}, options.tanh ? tanh_gelu : exact_gelu);
}

Value softplus(Value x, const SoftplusOptions& options) {
  return activation("softplus", {x, options.beta, options.threshold}, [&](Value v) {
    bool scaled = !is_constant(options.beta, 1);
    Value z = scaled ? v * options.beta : v;
    Value smooth = with_slope("softplus", maximum(z, 0) + softplus_excess(z), z, [=] { return sigmoid(z); });
    // PyTorch holds this threshold against the product in f32, so it is not rounded to 16 bits.
    return where(widened(z) > options.threshold, v, scaled ? smooth / options.beta : smooth);
  });
}

Value smelu(Value x, const SmeluOptions& options) {
  return activation("smelu", {x, options.beta}, [&](Value v) {
    using Limits = std::numeric_limits<double>;
    require_within(options.beta, Limits::min(), Limits::max(), "beta must be positive and finite");
    Value beta = promote(options.beta, v.dtype());
    Value rise = clamp(v, -beta, beta) + beta;
    return where(v >= beta, v, rise * (rise * (0.25 / beta)));
  });
}

Value mish(Value x) {
  return activation("mish", {x}, [](Value v) {
    // With e = exp(x), tanh(log(1 + e)) is n / (n + 2), where n = e * (e + 2).
    Value capped = minimum(v, kMishSaturation);
    Value e = exp(capped);
    Value n = e * (e + 2);
    return with_slope("mish", v * (n / (n + 2)), v, [=] {
      Value r = 1 / (n + 2);
      return r * (n + 4 * (capped * e) * (e + 1) * r);
    });
  });
}

Value hardsigmoid(Value x) {
  return activation("hardsigmoid", {x}, [](Value v) {
    return ruled("hardsigmoid", clamp(v + 3, 0, 6) * (1.0 / 6), {v},
                 [v](Value dy, Value) { return Values{where(abs(v) < 3, dy * (1.0 / 6), 0)}; });
  });
}

Value hardswish(Value x) {
  return activation("hardswish", {x}, [](Value v) { return v * hardsigmoid(v); });
}

}  // namespace fusewright
