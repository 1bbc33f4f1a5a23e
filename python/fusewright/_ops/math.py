"""Pointwise operations and factories. They broadcast and promote as PyTorch's do."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright._dtypes import as_dtype, option_for
from fusewright._trace import Operand, Value, apply, binary, spread, unary

neg = unary("neg", "-input.")
abs = unary("abs", "The absolute value.")
sign = unary("sign", "-1, 0 or 1. NaN gives 0.")
square = unary("square", "input * input.")
reciprocal = unary("reciprocal", "1 / input.")
floor = unary("floor", "Rounds down.")
ceil = unary("ceil", "Rounds up.")
round = unary("round", "Rounds to the nearest integer, and ties to even.")
trunc = unary("trunc", "Rounds towards zero.")
sqrt = unary("sqrt", "The square root.")
rsqrt = unary("rsqrt", "1 / sqrt(input).")
exp = unary("exp", "e to the power of input.")
exp2 = unary("exp2", "2 to the power of input.")
expm1 = unary("expm1", "exp(input) - 1, accurate near 0.")
log = unary("log", "The natural logarithm.")
log2 = unary("log2", "The logarithm to base 2.")
log1p = unary("log1p", "log(1 + input), accurate near 0.")
sin = unary("sin", "The sine.")
cos = unary("cos", "The cosine.")
tanh = unary("tanh", "The hyperbolic tangent.")
erf = unary("erf", "The error function.")
log10 = unary("log10", "The logarithm to base 10.")
tan = unary("tan", "The tangent.")
asin = unary("asin", "The inverse sine.")
acos = unary("acos", "The inverse cosine.")
atan = unary("atan", "The inverse tangent.")
sinh = unary("sinh", "The hyperbolic sine.")
cosh = unary("cosh", "The hyperbolic cosine.")
asinh = unary("asinh", "The inverse hyperbolic sine.")
acosh = unary("acosh", "The inverse hyperbolic cosine.")
atanh = unary("atanh", "The inverse hyperbolic tangent.")
erfc = unary("erfc", "1 - erf(input), accurate where that is small.")
isnan = unary("isnan", "Whether each element is NaN.")
isinf = unary("isinf", "Whether each element is an infinity.")
logical_not = unary("logical_not", "Whether each element is zero.")
bitwise_not = unary("bitwise_not", "~input, for integers and booleans.")

mul = binary("mul", "input * other.")
floor_divide = binary("floor_divide", "input // other. An integer divided by zero gives 0.")
remainder = binary("remainder", "input % other. An integer modulo zero gives 0.")
fmod = binary("fmod", "The remainder that takes input's sign. An integer modulo zero gives 0.")
atan2 = binary("atan2", "The angle of the point (other, input).")
copysign = binary("copysign", "The magnitude of input with the sign of other.")
logaddexp = binary("logaddexp", "log(exp(input) + exp(other)), without overflow.")
minimum = binary("minimum", "The smaller operand, or NaN if either is.")
maximum = binary("maximum", "The larger operand, or NaN if either is.")
eq = binary("eq", "input == other.")
ne = binary("ne", "input != other.")
lt = binary("lt", "input < other.")
le = binary("le", "input <= other.")
gt = binary("gt", "input > other.")
ge = binary("ge", "input >= other.")
logical_and = binary("logical_and", "Whether both are nonzero.")
logical_or = binary("logical_or", "Whether either is nonzero.")
logical_xor = binary("logical_xor", "Whether exactly one is nonzero.")
bitwise_and = binary("bitwise_and", "input & other.")
bitwise_or = binary("bitwise_or", "input | other.")
bitwise_xor = binary("bitwise_xor", "input ^ other.")
bitwise_left_shift = binary("bitwise_left_shift", "input << other.")
bitwise_right_shift = binary("bitwise_right_shift", "input >> other.")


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


def lerp(input: Operand, end: Operand, weight: Operand) -> Value:
    """input + weight * (end - input), which is exact at both ends."""
    return apply("lerp", input, end, weight)


def nan_to_num(
    input: Operand,
    nan: Operand | None = 0.0,
    posinf: Operand | None = None,
    neginf: Operand | None = None,
) -> Value:
    """Replaces NaN, and the infinities by default with the type's extreme finite values."""
    return apply("nan_to_num", input, 0.0 if nan is None else nan, posinf, neginf)


def clamp(input: Operand, min: Operand | None = None, max: Operand | None = None) -> Value:
    """Limits input to its bounds, of which it needs at least one. Where they cross, `max` wins."""
    return apply("clamp", input, min, max)


def where(condition: Operand, input: Operand, other: Operand) -> Value:
    """input where the boolean `condition` holds, and other elsewhere."""
    return apply("where", condition, input, other)


def masked_fill(input: Value, mask: Value, value: Operand) -> Value:
    """`value`, in input's type, where `mask` holds, and input elsewhere."""
    return where(mask, cast(value, input.dtype), input)


def cast(input: Operand, dtype: object, *, saturate: bool = False) -> Value:
    """Floats round to nearest even, integers wrap, and floats saturate into integers.

    With `saturate`, what is beyond the type's finite values becomes the nearest of them.
    """
    return apply("cast", input, integers=[bool(saturate)], option=as_dtype(dtype, "cast").value)


def bitcast(input: Operand, dtype: object) -> Value:
    """The same bits as another type of the same width."""
    return apply("bitcast", input, option=as_dtype(dtype, "bitcast").value)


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
