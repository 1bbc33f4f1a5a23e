"""Pointwise operations and factories. They broadcast and promote as PyTorch's do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fusewright._dtypes import as_dtype, option_for
from fusewright._trace import Operand, apply, spread

if TYPE_CHECKING:
    from fusewright._value import Value

Unary = Callable[[Operand], "Value"]
Binary = Callable[[Operand, Operand], "Value"]


def unary(name: str, doc: str) -> Unary:
    def operation(input: Operand) -> Value:
        return apply(name, input)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = doc
    return operation


def binary(name: str, doc: str) -> Binary:
    def operation(input: Operand, other: Operand) -> Value:
        return apply(name, input, other)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = doc
    return operation


neg: Unary = unary("neg", "-input.")
abs: Unary = unary("abs", "The absolute value.")
sign: Unary = unary("sign", "-1, 0 or 1. NaN gives 0.")
square: Unary = unary("square", "input * input.")
reciprocal: Unary = unary("reciprocal", "1 / input.")
floor: Unary = unary("floor", "Rounds down.")
ceil: Unary = unary("ceil", "Rounds up.")
round: Unary = unary("round", "Rounds to the nearest integer, and ties to even.")
trunc: Unary = unary("trunc", "Rounds towards zero.")
sqrt: Unary = unary("sqrt", "The square root.")
rsqrt: Unary = unary("rsqrt", "1 / sqrt(input).")
exp: Unary = unary("exp", "e to the power of input.")
exp2: Unary = unary("exp2", "2 to the power of input.")
expm1: Unary = unary("expm1", "exp(input) - 1, accurate near 0.")
log: Unary = unary("log", "The natural logarithm.")
log2: Unary = unary("log2", "The logarithm to base 2.")
log1p: Unary = unary("log1p", "log(1 + input), accurate near 0.")
sin: Unary = unary("sin", "The sine.")
cos: Unary = unary("cos", "The cosine.")
tanh: Unary = unary("tanh", "The hyperbolic tangent.")
erf: Unary = unary("erf", "The error function.")
isnan: Unary = unary("isnan", "Whether each element is NaN.")
isinf: Unary = unary("isinf", "Whether each element is an infinity.")
logical_not: Unary = unary("logical_not", "Whether each element is zero.")
bitwise_not: Unary = unary("bitwise_not", "~input, for integers and booleans.")

mul: Binary = binary("mul", "input * other.")
floor_divide: Binary = binary("floor_divide", "input // other. An integer divided by zero gives 0.")
remainder: Binary = binary("remainder", "input % other. An integer modulo zero gives 0.")
minimum: Binary = binary("minimum", "The smaller operand, or NaN if either is.")
maximum: Binary = binary("maximum", "The larger operand, or NaN if either is.")
eq: Binary = binary("eq", "input == other.")
ne: Binary = binary("ne", "input != other.")
lt: Binary = binary("lt", "input < other.")
le: Binary = binary("le", "input <= other.")
gt: Binary = binary("gt", "input > other.")
ge: Binary = binary("ge", "input >= other.")
logical_and: Binary = binary("logical_and", "Whether both are nonzero.")
logical_or: Binary = binary("logical_or", "Whether either is nonzero.")
logical_xor: Binary = binary("logical_xor", "Whether exactly one is nonzero.")
bitwise_and: Binary = binary("bitwise_and", "input & other.")
bitwise_or: Binary = binary("bitwise_or", "input | other.")
bitwise_xor: Binary = binary("bitwise_xor", "input ^ other.")
bitwise_left_shift: Binary = binary("bitwise_left_shift", "input << other.")
bitwise_right_shift: Binary = binary("bitwise_right_shift", "input >> other.")


def _combine(name: str, input: Operand, other: Operand, alpha: Operand | None) -> Value:
    plain = apply(name, input, other)
    if alpha is None:
        return plain
    # alpha has no say in the result's type.
    widens = isinstance(other, type(plain)) and other.dtype != plain.dtype
    scaled = apply(name, input, (cast(other, plain.dtype) if widens else other) * alpha)
    return scaled if scaled.dtype == plain.dtype else cast(scaled, plain.dtype)


def add(input: Operand, other: Operand, *, alpha: Operand | None = None) -> Value:
    """input + alpha * other."""
    return _combine("add", input, other, alpha)


def sub(input: Operand, other: Operand, *, alpha: Operand | None = None) -> Value:
    """input - alpha * other."""
    return _combine("sub", input, other, alpha)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Value:
    """input / other, or input // other if `rounding_mode` is "floor"."""
    if rounding_mode not in (None, "floor"):
        raise ValueError(f"div: rounding_mode must be None or 'floor', got {rounding_mode!r}")
    return apply("floor_divide" if rounding_mode else "div", input, other)


def pow(input: Operand, exponent: Operand) -> Value:
    """input ** exponent."""
    return apply("pow", input, exponent)


def isfinite(input: Operand) -> Value:
    """Whether each element is neither NaN nor an infinity."""
    return logical_not(logical_or(isnan(input), isinf(input)))


def clamp(input: Operand, min: Operand | None = None, max: Operand | None = None) -> Value:
    """Limits input to its bounds, of which it needs at least one. Where they cross, `max` wins."""
    return apply("clamp", input, min, max)


def where(condition: Operand, input: Operand, other: Operand) -> Value:
    """input where the boolean `condition` holds, and other elsewhere."""
    return apply("where", condition, input, other)


def masked_fill(input: Value, mask: Value, value: Operand) -> Value:
    """`value`, in input's type, where `mask` holds, and input elsewhere."""
    return where(mask, cast(value, input.dtype), input)


def cast(input: Operand, dtype: object) -> Value:
    """Floats round to nearest even, integers wrap, and floats saturate into integers."""
    return apply("cast", input, option=as_dtype(dtype, "cast").value)


def full(size: Sequence[int], fill_value: Operand, *, dtype: object = None) -> Value:
    """A tensor filled with a number or a 0-d value, on the device of the call."""
    return apply("full", fill_value, integers=size, option=option_for(dtype, "full"))


def zeros(*size: int | Sequence[int], dtype: object = None) -> Value:
    """Zeros, by default float32."""
    return full(spread(size), 0.0, dtype=dtype)


def ones(*size: int | Sequence[int], dtype: object = None) -> Value:
    """Ones, by default float32."""
    return full(spread(size), 1.0, dtype=dtype)


def full_like(input: Value, fill_value: Operand, *, dtype: object = None) -> Value:
    """`full` with input's shape, and by default its type."""
    return full(input.shape, fill_value, dtype=input.dtype if dtype is None else dtype)


def zeros_like(input: Value, *, dtype: object = None) -> Value:
    """Zeros with input's shape, and by default its type."""
    return full_like(input, 0, dtype=dtype)


def ones_like(input: Value, *, dtype: object = None) -> Value:
    """Ones with input's shape, and by default its type."""
    return full_like(input, 1, dtype=dtype)


def arange(
    start: Operand, end: Operand | None = None, step: Operand = 1, *, dtype: object = None
) -> Value:
    """start, start + step, ... short of end. The bounds come from constants and `size` alone."""
    bounds = (0, start) if end is None else (start, end)
    return apply("arange", *bounds, step, option=option_for(dtype, "arange"))
