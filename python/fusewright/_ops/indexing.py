"""Reads and writes at positions that a tensor of int32 or int64 gives.

An index that is out of range reads 0 or writes nothing, and is an error unless `skip_invalid`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from fusewright._dtypes import DType
from fusewright._ops.math import arange, full, where, zeros_like
from fusewright._ops.views import (
    expand,
    flip,
    permute,
    reshape,
    select,
    size,
    squeeze,
    stack,
    unsqueeze,
)
from fusewright._trace import Operand, Value, apply

_SKIP, _WRAP = 1, 2  # The bits of an indexed operation's option.


def index_select(input: Value, dim: int, index: Value, *, skip_invalid: bool = False) -> Value:
    """The slices along `dim` that `index` names."""
    return apply("index_select", input, index, integers=[dim], option=bool(skip_invalid))


def gather(input: Value, dim: int, index: Value, *, skip_invalid: bool = False) -> Value:
    """For dim 1, result[i][j][k] = input[i][index[i][j][k]][k]."""
    return apply("gather", input, index, integers=[dim], option=bool(skip_invalid))


def embedding(
    input: Value, weight: Value, padding_idx: int | None = None, *, skip_invalid: bool = False
) -> Value:
    """A row of `weight` for each index. The row `padding_idx` gets no gradient."""
    padding = [] if padding_idx is None else [padding_idx]
    return apply("embedding", input, weight, integers=padding, option=bool(skip_invalid))


def index_copy(
    input: Value, dim: int, index: Value, source: Value, *, skip_invalid: bool = False
) -> Value:
    """input, with the slices along `dim` that `index` names replaced by those of `source`."""
    return apply("index_copy", input, index, source, integers=[dim], option=bool(skip_invalid))


def index_add(
    input: Value,
    dim: int,
    index: Value,
    source: Value,
    *,
    alpha: Operand = 1,
    skip_invalid: bool = False,
) -> Value:
    """input, with alpha * source added to the slices that `index` names, in a fixed order."""
    scaled = source if isinstance(alpha, int) and alpha == 1 else source * alpha
    return apply("index_add", input, index, scaled, integers=[dim], option=bool(skip_invalid))


def scatter(
    input: Value, dim: int, index: Value, src: Operand, *, skip_invalid: bool = False
) -> Value:
    """For dim 1, result[i][index[i][j][k]][k] = src[i][j][k], and input elsewhere."""
    return apply("scatter", input, index, src, integers=[dim], option=bool(skip_invalid))


def scatter_add(
    input: Value, dim: int, index: Value, src: Value, *, skip_invalid: bool = False
) -> Value:
    """As `scatter`, but it adds, in a fixed order."""
    return apply("scatter_add", input, index, src, integers=[dim], option=bool(skip_invalid))


def _lined_up(
    name: str, input: Value, indices: Sequence[Value | None]
) -> tuple[list[int], int, list[Value]]:
    """The order that brings the indexed dimensions together, the first one's place in it, and the
    indices in one shape. As in PyTorch, dimensions that are apart go to the front."""
    dims = [dim for dim, own in enumerate(indices) if own is not None]
    given = [own for own in indices if own is not None]
    if not given or len(indices) > input.ndim:
        raise IndexError(f"{name}: needs 1 to {input.ndim} indices for {input!r}")
    if any(own.dtype not in (DType.int32, DType.int64) for own in given):
        raise TypeError(
            f"{name}: the indices must be int32 or int64, got {given}; use fw.where for a mask"
        )
    shape = sum(given[1:], given[0]).shape
    given = [expand(own, shape) for own in given]
    if dims[-1] - dims[0] < len(dims):
        return list(range(input.ndim)), dims[0], given
    return dims + [dim for dim in range(input.ndim) if dim not in dims], 0, given


def index(input: Value, indices: Sequence[Value | None]) -> Value:
    """input[indices], where None leaves a dimension whole. Negative indices count from the end."""
    order, first, given = _lined_up("index", input, indices)
    rows = [reshape(own, -1) for own in given]
    y = apply("index_select", permute(input, order), rows[0], integers=[first], option=_WRAP)
    for row in rows[1:]:
        column = reshape(row, len(row), *[1] * (y.ndim - first - 1))
        at = expand(column, *y.shape[: first + 1], 1, *y.shape[first + 2 :])
        y = squeeze(apply("gather", y, at, integers=[first + 1], option=_WRAP), first + 1)
    return reshape(y, y.shape[:first], given[0].shape, y.shape[first + 1 :])


def index_put(
    input: Value, indices: Sequence[Value | None], values: Operand, accumulate: bool = False
) -> Value:
    """input, with `values` written or added to input[indices]."""
    order, first, given = _lined_up("index_put", input, indices)
    base, at, option = permute(input, order), given[0], _WRAP
    shape, end = base.shape, first + len(given)
    if len(given) > 1:
        # The indexed dimensions are merged, and one bad index must not land in another's range.
        # So each is first looked up in 1, 2, 3, ..., which wraps it, or reports it and gives 0.
        at, option = zeros_like(at, dtype=DType.int64), _SKIP
        for dim, own in enumerate(given, first):
            extent = size(base, dim)
            checked = index(arange(extent) + 1, [own]) - 1
            at = where((at >= 0) & (checked >= 0), at * extent + checked, -1)
        base = reshape(base, shape[:first], math.prod(shape[first:end]), shape[end:])
    if isinstance(values, Value) and values.shape:
        wanted = (*shape[:first], *at.shape, *shape[end:])
        while values.ndim > len(wanted) and values.shape[0] == 1:
            values = squeeze(values, 0)
        values = expand(values, wanted)
    name = "index_add" if accumulate else "index_copy"
    y = apply(name, base, at, values, integers=[first], option=option)
    return permute(reshape(y, shape), [order.index(dim) for dim in range(input.ndim)])


def _sliced(input: Value, dim: int, part: slice) -> Value:
    start, stop, step = part.indices(input.shape[dim])
    if step < 0:
        last = input.shape[dim] - 1
        input, start, stop, step = flip(input, dim), last - start, last - stop, -step
    return apply("slice", input, integers=[dim, start, stop, step])


def _indexed(input: Value, key: Any) -> Value:
    """input[key], for integers, slices, None, one Ellipsis, and tensors or lists of indices."""
    parts = key if isinstance(key, tuple) else (key,)
    unnamed = input.ndim - sum(part is not None and part is not ... for part in parts)
    if unnamed < 0 or sum(part is ... for part in parts) > 1:
        raise IndexError(f"index: too many indices for {input!r}")
    dim = 0
    tensors: dict[int, Value] = {}
    for part in parts:
        if part is ...:
            dim += unnamed
        elif part is None:
            input, dim = unsqueeze(input, dim), dim + 1
        elif isinstance(part, slice):
            input, dim = _sliced(input, dim, part), dim + 1
        elif isinstance(part, Value) and not part.shape:
            input = index(input, [*[None] * dim, part])
        elif isinstance(part, Value):
            tensors[dim], dim = part, dim + 1
        elif isinstance(part, list) and part and all(type(n) is int for n in part):
            if not all(-input.shape[dim] <= n < input.shape[dim] for n in part):
                raise IndexError(
                    f"index: {part} is out of range for an extent of {input.shape[dim]}"
                )
            tensors[dim], dim = stack([full((), n) for n in part]), dim + 1
        elif isinstance(part, bool | Sequence) or getattr(part, "ndim", 0) > 0:
            raise TypeError(
                "index: takes integers, slices, None, ..., lists of integers, and tensors that are "
                "arguments of the function; use fw.where for a mask"
            )
        else:
            input = select(input, dim, operator.index(part))
    return index(input, [tensors.get(d) for d in range(max(tensors) + 1)]) if tensors else input


Value.__getitem__ = _indexed  # type: ignore[method-assign]
