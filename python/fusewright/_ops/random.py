"""Random values that depend only on a seed, a salt and an element's position.

A seed or a salt is an integer or a 0-d integer tensor, and no two draws may share both. Without a
seed, each call of the function draws one from PyTorch's generator, and each draw has its own salt.
"""

from __future__ import annotations

from fusewright._trace import Operand, Value, apply, next_draw

ACTIVATIONS = (None, "relu", "leaky_relu", "gelu", "squared_relu", "smelu")


def _key(name: str, seed: Operand | None, salt: Operand | None) -> tuple[Operand, Operand]:
    if seed is not None:
        return seed, 0 if salt is None else salt
    if salt is not None:
        raise TypeError(f"{name}: a salt needs a seed; without either, each draw is independent")
    return next_draw(name)


def _dropout_key(
    name: str, p: Operand, seed: Operand | None, salt: Operand | None
) -> tuple[Operand, Operand]:
    draws_nothing = isinstance(p, int | float) and p == 0
    return (0, 0) if draws_nothing else _key(name, seed, salt)


def dropout(
    input: Value,
    p: Operand = 0.5,
    seed: Operand | None = None,
    *,
    salt: Operand | None = None,
    training: bool = True,
) -> Value:
    """Zeroes each element with probability `p`, and divides the others by 1 - p.

    No mask is stored: the backward draws it again. Without a seed, PyTorch's generator gives one.
    """
    p = p if training else 0
    return apply("dropout", input, p, *_dropout_key("dropout", p, seed, salt))


def _activation_number(name: str, activation: str | None) -> int:
    if activation == "none":
        return 0
    if activation not in ACTIVATIONS:
        raise ValueError(f"{name}: activation must be one of {ACTIVATIONS}, got {activation!r}")
    return ACTIVATIONS.index(activation)


def dropout_bias(
    input: Value,
    p: Operand = 0.5,
    seed: Operand | None = None,
    *,
    bias: Value | None = None,
    activation: str | None = None,
    salt: Operand | None = None,
    training: bool = True,
) -> Value:
    """dropout(activation(input + bias)), with relu, leaky_relu, gelu, squared_relu or smelu."""
    name = "dropout_bias"
    p = p if training else 0
    key = _dropout_key(name, p, seed, salt)
    return apply(name, input, p, *key, bias, option=_activation_number(name, activation))


def uniform_like(
    input: Value, seed: Operand | None = None, *, salt: Operand | None = None
) -> Value:
    """Uniform in [0, 1), with input's shape and float type."""
    return apply("uniform_like", input, *_key("uniform_like", seed, salt))


def normal_like(input: Value, seed: Operand | None = None, *, salt: Operand | None = None) -> Value:
    """Standard normal, with input's shape and float type."""
    return apply("normal_like", input, *_key("normal_like", seed, salt))


rand_like, randn_like = uniform_like, normal_like
