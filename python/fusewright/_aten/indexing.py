"""Reads and writes at computed positions. `gather`, `scatter` and their kin are namesakes."""

import math
from typing import Any

from fusewright import _ops as fw
from fusewright._dtypes import DType
from fusewright._value import Value

from .table import Result, Unsupported, lowers

lowers("index.Tensor _unsafe_index.Tensor")(lambda _, x, indices: fw.index(x, indices))
lowers("take")(lambda _, x, indices: fw.index(x.reshape(-1), [indices]))


@lowers("embedding")
def embedding(_: Result, weight: Value, indices: Value, padding: int = -1, *options: bool) -> Value:
    if any(options):
        raise Unsupported("its gradient is sparse, or scaled by frequency")
    return fw.embedding(indices, weight, None if padding < 0 else padding)


@lowers("embedding_dense_backward")
def embedding_backward(
    result: Result, dy: Value, indices: Value, _: int, padding: int, is_scaled: bool
) -> Value:
    if is_scaled:
        raise Unsupported("its gradient is scaled by frequency")
    rows = indices.reshape(-1)
    rows = rows if padding < 0 else fw.where(rows == padding, -1, rows)
    table = fw.zeros(result.shape, dtype=result.dtype)
    # The sum first stores its terms, which take half the bytes once they are rounded.
    terms = fw.cast(dy, dy.dtype).reshape(len(rows), result.shape[1])
    return fw.index_add(table, 0, rows, terms, skip_invalid=True)


@lowers("index_put _unsafe_index_put")
def index_put(
    result: Result, x: Value, indices: list[Value | None], values: Value, accumulate: bool = False
) -> Value:
    *whole, mask = indices
    if mask is None or mask.dtype is not DType.bool or any(own is not None for own in whole):
        return fw.index_put(x, indices, values, accumulate)
    rest = x.shape[len(whole) + mask.ndim :]
    if math.prod(values.shape[: max(values.ndim - len(rest), 0)]) != 1:
        raise Unsupported("a size depends on data")
    values = values.reshape(values.shape[max(values.ndim - len(rest), 0) :])
    mask = mask.reshape(*mask.shape, *[1] * len(rest))
    return result.converted(fw.where(mask, x + values if accumulate else values, x))


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(result: Result, x: Value, dim: int, index: Value, value: Any) -> Value:
    x = x.reshape(x.shape or (1,))
    return fw.index_put(x, [*[None] * (dim % x.ndim), index], value).reshape(result.shape)
