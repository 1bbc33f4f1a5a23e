#include <fusewright/activations.h>
#include <fusewright/math.h>

#include <limits>
#include <numbers>

#include "ops/builder.h"
#include "ops/promotion.h"
#include "ops/ranges.h"

namespace fusewright {

using namespace ops;

namespace {

// Past this, tanh(softplus(x)) is 1 even in f64, and the square of exp(x) still fits in f32.
constexpr double kMishSaturation = 20;

// A call whose body is given x as a float.
template <class Body>
Value activation(std::string_view name, const std::vector<Value>& arguments, const Body& body) {
  return call(name, arguments, [&] { return body(as_floating(arguments.front())); });
}

// log(1 + exp(x)) less max(x, 0), which cannot overflow.
Value softplus_excess(Value x) { return log1p(exp(-abs(x))); }

}  // namespace

Value relu(Value x) {
  return call("relu", {x}, [&] { return maximum(x, false); });  // `false` is the zero that widens no type.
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
    return where(v > 0, v, is_constant(options.alpha, 1) ? expm1(v) : expm1(v) * options.alpha);
  });
}

Value sigmoid(Value x) {
  return activation("sigmoid", {x}, [](Value v) { return 1 / (1 + exp(-v)); });
}

Value logsigmoid(Value x) {
  return activation("logsigmoid", {x}, [](Value v) { return minimum(v, 0) - softplus_excess(v); });
}

Value silu(Value x) {
  return activation("silu", {x}, [](Value v) { return v / (1 + exp(-v)); });
}

Value gelu(Value x, const GeluOptions& options) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  return activation("gelu", {x}, [&](Value v) {
    if (!options.tanh) return v * (0.5 * erf(v * (sqrt2 / 2)) + 0.5);
    // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
    constexpr double kLinear = -2 * sqrt2 * inv_sqrtpi;
    constexpr double kCubic = 0.044715 * kLinear;
    return v / (1 + exp(v * (v * v * kCubic + kLinear)));
  });
}

Value softplus(Value x, const SoftplusOptions& options) {
  return activation("softplus", {x, options.beta, options.threshold}, [&](Value v) {
    bool scaled = !is_constant(options.beta, 1);
    Value z = scaled ? v * options.beta : v;
    Value smooth = maximum(z, 0) + softplus_excess(z);
    return where(z > options.threshold, v, scaled ? smooth / options.beta : smooth);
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
    Value e = exp(minimum(v, kMishSaturation));
    Value n = e * (e + 2);
    return v * (n / (n + 2));
  });
}

Value hardsigmoid(Value x) {
  return activation("hardsigmoid", {x}, [](Value v) { return clamp(v + 3, 0, 6) * (1.0 / 6); });
}

Value hardswish(Value x) {
  return activation("hardswish", {x}, [](Value v) { return v * hardsigmoid(v); });
}

}  // namespace fusewright
