"""Pointwise operations, their gradients, copies and constants."""

import math
from collections.abc import Callable
from typing import Any

import torch

from fusewright import _ops as fw
from fusewright._value import Value

from .table import HALVES, LOWERINGS, Result, Unsupported, lowers


def _same_as(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda _, *args, **kwargs: function(*args, **kwargs)


def _gradient_of(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda _, dy, x, *args, **kwargs: fw.grad(function(x, *args, **kwargs), x, dy)


def _comparing(function: Callable[..., Value]) -> Callable[..., Value]:
    """Rounds 16-bit operands as storing would, or a maximum might equal none of its elements."""

    def rounded(x: Any) -> Any:
        return x.to(x.dtype) if isinstance(x, Value) and x.dtype in HALVES else x

    return lambda _, x, other: function(rounded(x), rounded(other))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_name}.Tensor {_name}.Scalar")(_comparing(getattr(fw, _name)))
for _name in ("gelu", "hardsigmoid", "hardswish", "mish", "silu", "softplus"):
    lowers(f"{_name}_backward")(_gradient_of(getattr(fw, _name)))

lowers("isposinf")(lambda _, x: x == math.inf)
lowers("isneginf")(lambda _, x: x == -math.inf)
lowers("sgn")(_same_as(fw.sign))
lowers("clamp_min clamp_min.Tensor")(_same_as(fw.clamp))
lowers("clamp_max clamp_max.Tensor")(lambda _, x, bound: fw.clamp(x, max=bound))
lowers("threshold_backward")(lambda _, dy, x, threshold: fw.where(x <= threshold, 0, dy))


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
    if rounding_mode == "trunc":
        raise Unsupported("it rounds towards zero")
    return fw.div(x, other, rounding_mode=rounding_mode)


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
    steps = fw.arange(result.shape[0])
    if "float" in result.dtype.name:
        steps = steps.double()
    if len(bounds) > 2:
        steps = steps * bounds[2]
    return result.converted(steps + bounds[0] if len(bounds) > 1 else steps)
