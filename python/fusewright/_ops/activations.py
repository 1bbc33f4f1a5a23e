"""Activations. None overflows or cancels on the way to its result."""

from __future__ import annotations

from fusewright._trace import Operand, Value, apply, unary

relu = unary("relu", "max(input, 0).")
squared_relu = unary("squared_relu", "relu(input) ** 2.")
sigmoid = unary("sigmoid", "1 / (1 + exp(-input)).")
logsigmoid = unary("logsigmoid", "log(sigmoid(input)).")
silu = unary("silu", "input * sigmoid(input).")
mish = unary("mish", "input * tanh(softplus(input)).")
hardsigmoid = unary("hardsigmoid", "clamp(input + 3, 0, 6) / 6.")
hardswish = unary("hardswish", "input * hardsigmoid(input).")


def leaky_relu(input: Operand, negative_slope: Operand = 0.01) -> Value:
    """input where it is positive, and negative_slope * input elsewhere."""
    return apply("leaky_relu", input, negative_slope)


def elu(input: Operand, alpha: Operand = 1.0) -> Value:
    """input where it is positive, and alpha * expm1(input) elsewhere."""
    return apply("elu", input, alpha)


def gelu(input: Operand, approximate: str = "none") -> Value:
    """input times its normal distribution function, or that function's "tanh" approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return apply("gelu", input, option=approximate == "tanh")


def softplus(input: Operand, beta: Operand = 1.0, threshold: Operand = 20.0) -> Value:
    """log1p(exp(beta * input)) / beta, or input itself where beta * input is above `threshold`."""
    return apply("softplus", input, beta, threshold)


def smelu(input: Operand, beta: Operand = 2.0) -> Value:
    """relu, but (input + beta) ** 2 / (4 * beta) where abs(input) < beta."""
    return apply("smelu", input, beta)
