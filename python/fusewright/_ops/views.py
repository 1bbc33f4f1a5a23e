"""Views, which become index arithmetic in the kernels that read them."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Sequence

from fusewright._trace import Dims, Operand, Value, apply, apply_many, listed, resolve_dim, spread

_PAD_MODES = ("constant", "reflect", "replicate", "circular")


def size(input: Value, dim: int) -> Value:
    """An extent as a kernel argument. `input.shape[dim]` is a constant, compiled into the kernel."""
    return apply("size", input, integers=[dim])


def expand(input: Value, *sizes: int | Sequence[int]) -> Value:
    """Repeats dimensions of extent 1, and adds leading ones. -1 keeps an extent."""
    return apply("expand", input, integers=spread(sizes))


def reshape(input: Value, *shape: int | Sequence[int]) -> Value:
    """The same elements in row-major order. One extent may be -1."""
    return apply("reshape", input, integers=spread(shape))


def flatten(input: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    """Merges the dimensions from `start_dim` to `end_dim`."""
    shape = input.shape or (1,)
    first, last = (resolve_dim("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if first > last:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return reshape(input, shape[:first], math.prod(shape[first : last + 1]), shape[last + 1 :])


def permute(input: Value, *order: int | Sequence[int], dims: Sequence[int] = ()) -> Value:
    """Reorders the dimensions."""
    return apply("permute", input, integers=spread([*order, dims]))


def transpose(input: Value, dim0: int, dim1: int) -> Value:
    """Swaps two dimensions."""
    return apply("transpose", input, integers=[dim0, dim1])


def squeeze(input: Value, dim: Dims = None) -> Value:
    """Drops those of `dim`, by default all, whose extent is 1."""
    return apply("squeeze", input, integers=listed(dim))


def unsqueeze(input: Value, dim: int) -> Value:
    """Inserts a dimension of extent 1."""
    return apply("unsqueeze", input, integers=[dim])


def narrow(input: Value, dim: int, start: int, length: int) -> Value:
    """`length` positions along `dim`, from `start` on."""
    extent = input.shape[resolve_dim("narrow", dim, input.ndim)]
    first = start + extent if start < 0 else start
    if not 0 <= first <= first + length <= extent:
        raise IndexError(f"narrow: {length} positions from {start} do not fit in {extent}")
    return apply("slice", input, integers=[dim, first, first + length, 1])


def select(input: Value, dim: int, index: int) -> Value:
    """One position along `dim`, without that dimension."""
    extent = input.shape[resolve_dim("select", dim, input.ndim)]
    if not -extent <= index < extent:
        raise IndexError(f"select: index {index} is out of range for an extent of {extent}")
    return squeeze(narrow(input, dim, index, 1), dim)


def flip(input: Value, *each: int | Sequence[int], dims: Sequence[int] = ()) -> Value:
    """Reverses the given dimensions."""
    chosen = spread([*each, dims])
    return apply("flip", input, integers=chosen) if chosen else pad(input, ())


def chunk(input: Value, chunks: int, dim: int = 0) -> tuple[Value, ...]:
    """Up to `chunks` equal pieces, the last perhaps shorter."""
    return tuple(apply_many("chunk", input, integers=[dim, chunks]))


def split(input: Value, split_size: int | Sequence[int], dim: int = 0) -> tuple[Value, ...]:
    """Pieces of one length, the last perhaps shorter, or of each of the given lengths."""
    extent = input.shape[resolve_dim("split", dim, input.ndim)]
    lengths = listed(split_size)
    if not isinstance(split_size, Sequence) and split_size > 0:
        lengths = [min(split_size, extent - at) for at in range(0, extent or 1, split_size)]
    if sum(lengths) != extent:
        raise ValueError(f"split: pieces of {split_size} do not make up an extent of {extent}")
    ends = itertools.accumulate(lengths)
    return tuple(narrow(input, dim, end - n, n) for end, n in zip(ends, lengths, strict=True))


def unbind(input: Value, dim: int = 0) -> tuple[Value, ...]:
    """Each position along `dim`."""
    extent = input.shape[resolve_dim("unbind", dim, input.ndim)]
    return tuple(select(input, dim, position) for position in range(extent))


def pad(
    input: Value, pad: Sequence[int], mode: str = "constant", value: Operand | None = None
) -> Value:
    """`pad` holds (before, after) pairs from the last dimension backwards. Negative widths crop.

    `mode` is "constant", "reflect", "replicate" or "circular".
    """
    if mode not in _PAD_MODES:
        raise ValueError(f"pad: mode must be one of {_PAD_MODES}, got {mode!r}")
    fill = 0 if value is None else value
    return apply("pad", input, fill, integers=pad, option=_PAD_MODES.index(mode))


def slice_scatter(
    input: Value,
    src: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    """input, with its slice start:end:step along `dim` replaced by `src`."""
    bounds = [start or 0, sys.maxsize if end is None else end]
    return apply("slice_scatter", input, src, integers=[dim, *bounds, step])


def cat(tensors: Sequence[Value], dim: int = 0) -> Value:
    """Joins the tensors along an existing dimension."""
    return apply("cat", *tensors, integers=[dim])


def stack(tensors: Sequence[Value], dim: int = 0) -> Value:
    """Joins the tensors along a new dimension."""
    return cat([unsqueeze(tensor, dim) for tensor in tensors], dim)


def contiguous(input: Value) -> Value:
    """The same elements; returned from the function, they are laid out row-major."""
    return apply("contiguous", input)


def materialize(input: Value) -> Value:
    """input, stored once in its own type, so that its users do not compute it again."""
    return apply("materialize", input)
