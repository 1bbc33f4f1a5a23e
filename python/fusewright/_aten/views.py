"""Views, and the operations that join tensors or put one inside another."""

from collections.abc import Callable
from typing import Any

import torch

from fusewright import _ops as fw
from fusewright._value import Value

from .table import LOWERINGS, Result, lowers, transposed

lowers("view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze alias")(
    lambda result, x, *_: x.reshape(result.shape)
)
lowers("expand")(lambda result, x, *_, **__: x.expand(result.shape))
LOWERINGS[torch.ops.prims.broadcast_in_dim.default] = lambda result, x, shape, dims: x.reshape(
    [x.shape[dims.index(axis)] if axis in dims else 1 for axis in range(len(shape))]
).expand(result.shape)
lowers("view.dtype")(lambda _, x, dtype: fw.bitcast(x, dtype))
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


@lowers("diagonal")
def diagonal(result: Result, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    pair = [dim1 % x.ndim, dim2 % x.ndim]
    matrices = x.permute([axis for axis in range(x.ndim) if axis not in pair] + pair)
    *batch, rows, columns = matrices.shape
    start, step = max(offset, -offset * columns), columns + 1
    flat = matrices.reshape([*batch, rows * columns])
    return flat[..., start : start + result.shape[-1] * step : step]


@lowers("linalg_cross")
def cross(_: Result, a: Value, b: Value, dim: int = -1) -> Value:
    (a0, a1, a2), (b0, b1, b2) = a.unbind(dim), b.unbind(dim)
    return fw.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], dim)


@lowers("cat")
def cat(result: Result, pieces: list[Value], dim: int = 0) -> Value:
    # PyTorch skips an empty vector, whatever the others' shape.
    return result.converted(fw.cat([x for x in pieces if x.shape != (0,)] or pieces, dim))


lowers("stack")(lambda result, pieces, dim=0: result.converted(fw.stack(pieces, dim)))


@lowers("select_scatter")
def select_scatter(_: Result, x: Value, part: Value, dim: int, index: int) -> Value:
    start = index % x.shape[dim]
    return fw.slice_scatter(x, part.unsqueeze(dim), dim, start, start + 1)


def _backward_of(view: Callable[..., Value]) -> Callable[..., Value]:
    return lambda result, dy, _, *where: transposed(lambda x: view(result, x, *where), result, dy)


lowers("slice_backward")(_backward_of(sliced))
lowers("select_backward")(_backward_of(selected))
lowers("diagonal_backward")(_backward_of(diagonal))
