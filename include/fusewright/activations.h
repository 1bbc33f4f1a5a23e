#pragma once

// Activations. Each is right over the whole range of its type: none overflows or cancels on the way.

#include <fusewright/value.h>

namespace fusewright {

Value relu(Value x);
/// relu(x)².
Value squared_relu(Value x);

struct LeakyReluOptions {
  Value negative_slope = 0.01;
};
Value leaky_relu(Value x, const LeakyReluOptions& options = {});

struct EluOptions {
  Value alpha = 1.0;
};
Value elu(Value x, const EluOptions& options = {});

Value sigmoid(Value x);
Value logsigmoid(Value x);
Value silu(Value x);

struct GeluOptions {
  bool tanh = false;  ///< The tanh approximation, in place of the definition by erf.
};
Value gelu(Value x, const GeluOptions& options = {});

struct SoftplusOptions {
  Value beta = 1.0;
  Value threshold = 20.0;  ///< Where `beta * x` is above this, the result is x itself.
};
Value softplus(Value x, const SoftplusOptions& options = {});

struct SmeluOptions {
  Value beta = 2.0;  ///< Positive.
};
/// relu, with its corner replaced by the parabola (x + beta)² / (4 beta) where |x| < beta.
Value smelu(Value x, const SmeluOptions& options = {});

Value mish(Value x);
Value hardsigmoid(Value x);
Value hardswish(Value x);

}  // namespace fusewright
