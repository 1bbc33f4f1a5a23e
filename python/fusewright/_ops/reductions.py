"""Reductions over any dimensions, by default all. 16-bit floats are accumulated in float32."""

from __future__ import annotations

from typing import Any, NamedTuple

from fusewright._dtypes import DType
from fusewright._ops.math import cast
from fusewright._trace import Dims, Operand, Value, apply, apply_many, listed

_REDUCTIONS = ("none", "mean", "sum")


def _reduce(name: str, input: Value, dim: Dims, keepdim: bool, dtype: object = None) -> Value:
    if dtype is not None:
        return cast(_reduce(name, cast(input, dtype), dim, keepdim), dtype)
    return apply(name, input, integers=listed(dim), option=bool(keepdim))


def _truth(name: str, input: Value, dim: Dims, keepdim: bool) -> Value:
    result = _reduce(name, input, dim, keepdim)
    return cast(result, input.dtype) if input.dtype == DType.uint8 else result


def sum(input: Value, dim: Dims = None, keepdim: bool = False, *, dtype: object = None) -> Value:
    """The sum, as int64 for integers and booleans unless `dtype` is given."""
    return _reduce("sum", input, dim, keepdim, dtype)


def prod(input: Value, dim: Dims = None, keepdim: bool = False, *, dtype: object = None) -> Value:
    """The product, as int64 for integers and booleans unless `dtype` is given."""
    return _reduce("prod", input, dim, keepdim, dtype)


def mean(input: Value, dim: Dims = None, keepdim: bool = False, *, dtype: object = None) -> Value:
    """The mean of floats."""
    return _reduce("mean", input, dim, keepdim, dtype)


def amax(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """The largest element, or NaN if any is."""
    return _reduce("amax", input, dim, keepdim)


def amin(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """The smallest element, or NaN if any is."""
    return _reduce("amin", input, dim, keepdim)


def argmax(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """The first position of the largest element or of NaN, counted row-major within `dim`."""
    return _reduce("argmax", input, dim, keepdim)


def argmin(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """The first position of the smallest element or of NaN, counted row-major within `dim`."""
    return _reduce("argmin", input, dim, keepdim)


def any(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """Whether any element is nonzero; as uint8 for uint8, like PyTorch's."""
    return _truth("any", input, dim, keepdim)


def all(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """Whether every element is nonzero; as uint8 for uint8, like PyTorch's."""
    return _truth("all", input, dim, keepdim)


def logsumexp(input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """log(sum(exp(input))), without overflow."""
    return _reduce("logsumexp", input, dim, keepdim)


def norm(
    input: Value,
    p: float | str = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: object = None,
) -> Value:
    """The L2 norm."""
    if p not in (2, "fro"):
        raise ValueError(f"norm: only p=2 is supported, got p={p!r}; give dimensions as dim=")
    return _reduce("norm", input, dim, keepdim, dtype)


def _spread(
    name: str, input: Value, dim: Dims, unbiased: bool, keepdim: bool, correction: Operand | None
) -> Value:
    if isinstance(dim, bool):
        return _spread(name, input, None, dim, keepdim, correction)
    less = int(unbiased) if correction is None else correction
    return apply(name, input, less, integers=listed(dim), option=bool(keepdim))


def var(
    input: Value,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: Operand | None = None,
) -> Value:
    """The variance. Its divisor is the count less `correction`, which is 1 if `unbiased`."""
    return _spread("var", input, dim, unbiased, keepdim, correction)


def std(
    input: Value,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: Operand | None = None,
) -> Value:
    """The square root of `var`."""
    return _spread("std", input, dim, unbiased, keepdim, correction)


class Extremes(NamedTuple):
    values: Value
    indices: Value


def _extreme(
    name: str, input: Value, dim: int | Value | None, keepdim: bool, other: Value | None
) -> Any:
    if isinstance(dim, Value) or other is not None:
        return apply(f"{name}imum", input, dim if other is None else other)
    if dim is None:
        return _reduce(f"a{name}", input, None, keepdim)
    return Extremes(*apply_many(name, input, integers=[dim], option=bool(keepdim)))


def max(
    input: Value,
    dim: int | Value | None = None,
    keepdim: bool = False,
    *,
    other: Value | None = None,
) -> Any:
    """(values, indices) along `dim`. Without one it is `amax`, and with a tensor `maximum`."""
    return _extreme("max", input, dim, keepdim, other)


def min(
    input: Value,
    dim: int | Value | None = None,
    keepdim: bool = False,
    *,
    other: Value | None = None,
) -> Any:
    """(values, indices) along `dim`. Without one it is `amin`, and with a tensor `minimum`."""
    return _extreme("min", input, dim, keepdim, other)


def topk(
    input: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Extremes:
    """The k greatest or least along `dim`, always in order, for k up to 64. Ties keep their order."""
    return Extremes(*apply_many("topk", input, integers=[dim, k], option=bool(largest)))


def softmax(input: Value, dim: Dims, dtype: object = None) -> Value:
    """exp(input) over its sum along `dim`. A row of only -inf gives NaN."""
    return apply("softmax", input if dtype is None else cast(input, dtype), integers=listed(dim))


def log_softmax(input: Value, dim: Dims, dtype: object = None) -> Value:
    """input less its logsumexp along `dim`."""
    source = input if dtype is None else cast(input, dtype)
    return apply("log_softmax", source, integers=listed(dim))


def cross_entropy(
    input: Value,
    target: Value,
    weight: Value | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: Operand = 0.0,
) -> Value:
    """The loss of logits of [C] or [N,C,...] against labels, or against probabilities."""
    if reduction not in _REDUCTIONS:
        raise ValueError(
            f"cross_entropy: reduction must be one of {_REDUCTIONS}, got {reduction!r}"
        )
    operands = input, target, weight, label_smoothing
    option = _REDUCTIONS.index(reduction)
    return apply("cross_entropy", *operands, integers=[ignore_index], option=option)
