"""Pointwise operations, their gradients, copies and constants."""

import math
from collections.abc import Callable
from typing import Any

import torch

from fusewright import _ops as fw
from fusewright._value import Value

from .table import HALVES, LOWERINGS, Result, Unsupported, lowers, widened


def _same_as(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda _, *args, **kwargs: function(*args, **kwargs)


def _gradient_of(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda _, dy, x, *args, **kwargs: fw.grad(function(x, *args, **kwargs), x, dy)


def _comparing(function: Callable[..., Value]) -> Callable[..., Value]:
    """Rounds 16-bit operands as storing would, or a maximum might equal none of its elements."""

    def rounded(x: Any) -> Any:
        return x.to(x.dtype) if isinstance(x, Value) and x.dtype in HALVES else x

    def lowering(_: Result, x: Value, other: Any) -> Value:
        # A float number makes an integer tensor one of PyTorch's default type, but of our f32.
        is_number = not isinstance(other, Value) or (x + other).dtype is not other.dtype
        if not _is_float(x) and _is_float(other) and is_number:
            x = x.to(torch.get_default_dtype())
        return function(rounded(x), rounded(other))

    return lowering


def _is_float(x: Any) -> bool:
    return "float" in x.dtype.name if isinstance(x, Value) else isinstance(x, float)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_name}.Tensor {_name}.Scalar")(_comparing(getattr(fw, _name)))
for _name in ("gelu", "hardsigmoid", "hardswish", "mish", "silu", "softplus"):
    lowers(f"{_name}_backward")(_gradient_of(getattr(fw, _name)))

lowers("isposinf")(lambda _, x: x == math.inf)
lowers("isneginf")(lambda _, x: x == -math.inf)
lowers("__lshift__.Tensor __lshift__.Scalar")(_same_as(fw.bitwise_left_shift))
lowers("__rshift__.Tensor __rshift__.Scalar")(_same_as(fw.bitwise_right_shift))
lowers("sgn")(_same_as(fw.sign))
lowers("clamp_min clamp_min.Tensor")(_same_as(fw.clamp))
lowers("clamp_max clamp_max.Tensor")(lambda _, x, bound: fw.clamp(x, max=bound))
lowers("fmax")(lambda _, x, y: fw.where(x.isnan(), y, fw.where(y.isnan(), x, fw.maximum(x, y))))
lowers("fmin")(lambda _, x, y: fw.where(x.isnan(), y, fw.where(y.isnan(), x, fw.minimum(x, y))))
lowers("signbit")(lambda _, x: fw.copysign(1.0, x) < 0 if _is_float(x) else x < 0)
lowers("threshold_backward")(lambda _, dy, x, threshold: fw.where(x <= threshold, 0, dy))
lowers("hardshrink_backward softshrink_backward")(
    lambda _, dy, x, bound: fw.where((x >= -bound) & (x <= bound), 0, dy)
)


@lowers("round.decimals")
def round_to(result: Result, x: Value, decimals: int) -> Value:
    power, wide = 10.0 ** abs(decimals), widened(x)
    rounded = (wide * power).round() / power if decimals >= 0 else (wide / power).round() * power
    return result.converted(rounded)


@lowers("hypot")
def hypot(result: Result, a: Value, b: Value) -> Value:
    """Scaled, so that the squares neither overflow nor vanish."""
    a, b = (widened(result.converted(x)) for x in (a, b))
    larger = fw.maximum(a.abs(), b.abs()).detach()
    scale = fw.where(larger == 0, 1, larger)
    length = scale * ((a / scale) ** 2 + (b / scale) ** 2).sqrt()
    return result.converted(fw.where(a.isinf() | b.isinf(), math.inf, length))


# A `Scalar` overload takes alpha by position.
@lowers("add.Tensor add.Scalar")
def add(_: Result, x: Value, other: Value, alpha: Value | None = None) -> Value:
    return fw.add(x, other, alpha=alpha)


@lowers("sub.Tensor sub.Scalar")
def sub(_: Result, x: Value, other: Value, alpha: Value | None = None) -> Value:
    return fw.sub(x, other, alpha=alpha)


@lowers("rsub.Tensor rsub.Scalar")
def rsub(_: Result, x: Value, other: Value, alpha: Value | None = None) -> Value:
    return fw.sub(other, x, alpha=alpha)


@lowers("div.Tensor_mode div.Scalar_mode")
def div(_: Result, x: Value, other: Value, rounding_mode: str | None) -> Value:
    if rounding_mode != "trunc":
        return fw.div(x, other, rounding_mode=rounding_mode)
    if not _is_float(x + other):
        return fw.floor_divide(x - fw.fmod(x, other), other)
    quotient = fw.div(x, other)
    return quotient.to(quotient.dtype).trunc()  # PyTorch rounds a 16-bit quotient first.


@lowers("elu")
def elu(_: Result, x: Value, alpha: Any = 1.0, scale: Any = 1.0, input_scale: Any = 1.0) -> Value:
    return fw.mul(fw.where(x > 0, x, fw.elu(x * input_scale, alpha)), scale)


def _refuse_pinning(options: dict[str, Any]) -> None:
    if options.get("pin_memory"):
        raise Unsupported("its result is pinned")


@lowers("clone _to_copy lift_fresh_copy")
def convert(result: Result, x: Value, **options: Any) -> Value:
    _refuse_pinning(options)
    return result.converted(x)


LOWERINGS[torch.ops.prims.convert_element_type.default] = lambda result, x, _: result.converted(x)


@lowers("copy")
def copy(result: Result, _: Value, source: Value, non_blocking: bool = False) -> Value:
    return result.converted(source).expand(result.shape)


def _filled(result: Result, value: Value | float, **options: Any) -> Value:
    _refuse_pinning(options)
    return fw.full(result.shape, value, dtype=result.dtype)


# Autograd fills or overwrites the empty ones, and then nothing is left of them.
lowers("zeros zeros_like new_zeros empty.memory_format empty_like new_empty new_empty_strided")(
    lambda result, *_, **options: _filled(result, 0, **options)
)
lowers("ones ones_like new_ones")(lambda result, *_, **options: _filled(result, 1, **options))
lowers("scalar_tensor full full_like new_full fill.Scalar fill.Tensor")(
    lambda result, *args, **options: _filled(result, args[-1], **options)
)


@lowers("arange arange.start arange.start_step")
def arange(result: Result, *bounds: Value, **options: Any) -> Value:
    _refuse_pinning(options)
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    steps = fw.arange(result.shape[0])
    if len(bounds) == 1:
        return result.converted(steps)
    if "float" in result.dtype.name:
        return result.converted(steps.double() * step + start)
    return result.converted(steps * _whole(step) + _whole(start))


@lowers("eye eye.m")
def eye(result: Result, *_: Any, **options: Any) -> Value:
    _refuse_pinning(options)
    rows, columns = result.shape
    return result.converted(fw.arange(rows)[:, None] == fw.arange(columns))


def _whole(x: Any) -> Any:
    return x if not _is_float(x) else x.long() if isinstance(x, Value) else int(x)


LOWERINGS[torch.ops.prims.iota.default] = lambda result, length, start, step, **_: arange(
    result, start, length, step
)
