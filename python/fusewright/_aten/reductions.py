"""Reductions, scans and softmax."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from fusewright import _ops as fw
from fusewright._value import Value

from .table import Result, Unsupported, lowers, widened


def _reducing(function: Callable[..., Value]) -> Callable[..., Value]:
    def lowering(
        result: Result, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> Value:
        source = x if dtype is None else result.converted(x)
        return result.converted(function(source, dim=dim, keepdim=keepdim))

    return lowering


for _names, _function in {
    "sum sum.dim_IntList": fw.sum,
    "mean mean.dim": fw.mean,
    "prod prod.dim_int": fw.prod,
    "amax max": fw.amax,
    "amin min": fw.amin,
    "argmax": fw.argmax,
    "argmin": fw.argmin,
    "any any.dim any.dims": fw.any,
    "all all.dim all.dims": fw.all,
    "logsumexp": fw.logsumexp,
}.items():
    lowers(_names)(_reducing(_function))


def _scanning(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda _, x, dim, dtype=None: function(x, dim, dtype=dtype)


lowers("cumsum")(_scanning(fw.cumsum))
lowers("cumprod")(_scanning(fw.cumprod))


@lowers("linalg_vector_norm")
def norm(result: Result, x: Value, order: Any = 2, *args: Any, **kwargs: Any) -> Value:
    if isinstance(order, Value):
        raise Unsupported("its order is known only at run time")
    return _reducing(partial(_norm, order))(result, x, *args, **kwargs)


def _norm(order: float, x: Value, **axes: Any) -> Value:
    if order == 2:
        return fw.norm(x, **axes)
    if order in (math.inf, -math.inf):
        return (fw.amax if order > 0 else fw.amin)(x.abs(), **axes)
    if order == 0:
        return fw.sum(x != 0, **axes)
    sizes = widened(x).abs()
    return fw.sum(sizes, **axes) if order == 1 else fw.sum(sizes**order, **axes) ** (1 / order)


lowers("dot vdot")(lambda result, a, b: result.converted((widened(a) * b).sum()))


@lowers("_cdist_forward _euclidean_dist")
def distances(result: Result, a: Value, b: Value, order: float = 2, _: Any = None) -> Value:
    return result.converted(_norm(order, widened(a).unsqueeze(-2) - b.unsqueeze(-3), dim=-1))


def _with_mean(spread: Callable[..., Value]) -> Callable[..., tuple[Value, Value]]:
    return lambda _, x, dim=None, correction=None, keepdim=False: (
        spread(x, dim, keepdim=keepdim, correction=correction),
        x.mean(dim, keepdim),
    )


lowers("var_mean.correction")(_with_mean(fw.var))
lowers("std_mean.correction")(_with_mean(fw.std))
lowers("_softmax")(lambda result, x, dim, _: result.converted(x).softmax(dim))


@lowers("_softmax_backward_data")
def softmax_backward(result: Result, dy: Value, y: Value, dim: int, _: Any) -> Value:
    return result.converted(y * (dy - (dy * y).sum(dim, keepdim=True)))
