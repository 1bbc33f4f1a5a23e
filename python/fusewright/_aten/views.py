"""Views, and the operations that join tensors or put one inside another."""

import math
from collections.abc import Callable
from typing import Any

import torch

from fusewright import _ops as fw
from fusewright._value import Value

from .table import LOWERINGS, Result, Unsupported, lowers

# Each element of a concatenation pays for a guarded load from every piece.
_MAX_PIECES = 8
_FEW_ELEMENTS = 4096

lowers("view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze alias")(
    lambda result, x, *_: x.reshape(result.shape)
)
lowers("expand")(lambda result, x, *_, **__: x.expand(result.shape))
LOWERINGS[torch.ops.prims.broadcast_in_dim.default] = lambda result, x, shape, dims: x.reshape(
    [x.shape[dims.index(axis)] if axis in dims else 1 for axis in range(len(shape))]
).expand(result.shape)
lowers("permute")(lambda _, x, order: x.permute(order))
lowers("transpose.int")(lambda _, x, first, second: x.transpose(first, second) if x.ndim else x)
lowers("t")(lambda _, x: x.T)
lowers("flip")(lambda _, x, dims: x.flip(dims))
lowers("split.Tensor split_with_sizes")(lambda _, x, sizes, dim=0: x.split(sizes, dim))
lowers("unbind.int")(lambda _, x, dim=0: x.unbind(dim))
lowers("constant_pad_nd")(lambda _, x, widths, value=0: fw.pad(x, widths, value=value))


@lowers("select.int")
def selected(_: Result, x: Value, dim: int, index: int) -> Value:
    return fw.select(x, dim, index)


@lowers("slice.Tensor")
def sliced(
    _: Result, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    return x[(slice(None),) * (dim % x.ndim) + (slice(start, end, step),)]


@lowers("cat")
def cat(result: Result, pieces: list[Value], dim: int = 0) -> Value:
    if len(pieces) > _MAX_PIECES and math.prod(result.shape) > _FEW_ELEMENTS:
        raise Unsupported(f"it joins more than {_MAX_PIECES} pieces")
    # PyTorch skips an empty vector, whatever the others' shape.
    return result.converted(fw.cat([x for x in pieces if x.shape != (0,)] or pieces, dim))


@lowers("slice_scatter")
def slice_scatter(
    result: Result,
    x: Value,
    part: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    if step != 1:
        marks = _spread(result, fw.ones(part.shape), sliced, dim, start, end, step)
        return fw.where(marks != 0, _spread(result, part, sliced, dim, start, end, step), x)
    first = slice(start, end).indices(x.shape[dim])[0]
    before, _, after = x.split(
        [first, part.shape[dim], x.shape[dim] - first - part.shape[dim]], dim
    )
    return fw.cat([before, result.converted(part), after], dim)


@lowers("select_scatter")
def select_scatter(result: Result, x: Value, part: Value, dim: int, index: int) -> Value:
    return slice_scatter(result, x, part.unsqueeze(dim), dim, index)


def _spread(result: Result, part: Value, view: Callable[..., Value], *where: Any) -> Value:
    """Zeros, but for `part` at the elements that `view` picks: which is that view's gradient."""
    whole = fw.zeros(result.shape, dtype=part.dtype)
    return fw.grad(view(result, whole, *where), whole, part)


lowers("slice_backward")(lambda result, dy, _, *where: _spread(result, dy, sliced, *where))
lowers("select_backward")(lambda result, dy, _, *where: _spread(result, dy, selected, *where))
