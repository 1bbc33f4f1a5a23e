"""Reductions, scans and softmax."""

from collections.abc import Callable
from typing import Any

from fusewright import _ops as fw
from fusewright._value import Value

from .table import Result, Unsupported, lowers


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

lowers("max.dim")(lambda _, x, *axis: (x.amax(*axis), x.argmax(*axis)))
lowers("min.dim")(lambda _, x, *axis: (x.amin(*axis), x.argmin(*axis)))


def _scanning(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda _, x, dim, dtype=None: function(x, dim, dtype=dtype)


lowers("cumsum")(_scanning(fw.cumsum))
lowers("cumprod")(_scanning(fw.cumprod))


@lowers("linalg_vector_norm")
def norm(result: Result, x: Value, order: Any = 2, *args: Any, **kwargs: Any) -> Value:
    if isinstance(order, Value) or order != 2:
        raise Unsupported("it is not the L2 norm")
    return _reducing(fw.norm)(result, x, *args, **kwargs)


@lowers("var.correction")
def var(_: Any, x: Value, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Value:
    return x.var(dim, keepdim=keepdim, correction=correction)


@lowers("std.correction")
def std(result: Result, x: Value, *args: Any, **kwargs: Any) -> Value:
    # A 16-bit variance is never rounded here, so it cannot overflow.
    return var(result, x, *args, **kwargs).sqrt()


@lowers("var_mean.correction")
def var_mean(results: Any, x: Value, dim: Any = None, **options: Any) -> tuple[Value, Value]:
    return var(results, x, dim, **options), x.mean(dim, options.get("keepdim", False))


lowers("_softmax")(lambda result, x, dim, _: result.converted(x).softmax(dim))


@lowers("_softmax_backward_data")
def softmax_backward(result: Result, dy: Value, y: Value, dim: int, _: Any) -> Value:
    return result.converted(y * (dy - (dy * y).sum(dim, keepdim=True)))
