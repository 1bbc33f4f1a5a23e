#pragma once

// Random values that are a pure function of a seed, a salt and an element's row-major position. So they are
// the same on every device and in every layout, and a backward function draws them again instead of reading
// them. A seed or a salt is an integer, or a 0-d integer tensor that the kernel reads. No two draws in one
// function may share both.

#include <fusewright/value.h>

#include <optional>

namespace fusewright {

struct RandomOptions {
  Value salt = 0;  ///< Tells apart the draws made from one seed, such as those of different layers.
};

/// Zeroes each element with probability `p`, and divides the others by 1 - p. A number outside [0, 1] is an
/// error; a `p` that is computed or read from a tensor gives NaN everywhere instead.
Value dropout(Value x, Value p, Value seed, const RandomOptions& options = {});

enum class Activation { none, relu, leaky_relu, gelu, squared_relu, smelu };

struct DropoutBiasOptions {
  std::optional<Value> bias = {};
  Activation activation = Activation::none;  ///< With its default options.
  Value salt = 0;
};
/// dropout(activation(x + bias)).
Value dropout_bias(Value x, Value p, Value seed, const DropoutBiasOptions& options = {});

/// Uniform in [0, 1), with x's shape and float type.
Value uniform_like(Value x, Value seed, const RandomOptions& options = {});
/// Standard normal, with x's shape and float type.
Value normal_like(Value x, Value seed, const RandomOptions& options = {});

}  // namespace fusewright
