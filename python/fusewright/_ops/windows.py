"""Operations that read an element at several positions, or its neighbours."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

from fusewright._ops.reductions import Extremes
from fusewright._trace import Dims, Value, apply, apply_many, listed, spread

Sizes: TypeAlias = int | Sequence[int]

_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


def roll(input: Value, shifts: Sizes, dims: Dims = None) -> Value:
    """Moves elements along `dims`, or else in row-major order, and around the end."""
    moves, axes = listed(shifts), listed(dims)
    if len(moves) != (len(axes) or 1):
        raise ValueError(f"roll: needs a shift for each of the dimensions {dims}, got {shifts}")
    if not all(-(2**31) <= move < 2**31 for move in moves):
        raise ValueError(f"roll: shifts must fit in int32, got {shifts}")
    return apply("roll", input, integers=[*moves, *(axes or [0])], option=bool(axes))


def repeat(input: Value, repeats: Sizes, *more: int) -> Value:
    """Tiles input that many times along each dimension."""
    return apply("repeat", input, integers=spread([repeats, more]))


def repeat_interleave(input: Value, repeats: int, dim: int | None = None) -> Value:
    """Repeats each element in place. Without `dim` the result is flat."""
    source = apply("reshape", input, integers=[-1]) if dim is None else input
    return apply("repeat_interleave", source, integers=[dim or 0, repeats])


def unfold(input: Value, dimension: int, size: int, step: int) -> Value:
    """The windows of `size` elements, `step` apart, along a new last dimension."""
    return apply("unfold", input, integers=[dimension, size, step])


def pixel_shuffle(input: Value, upscale_factor: int) -> Value:
    """[..., C*f*f, H, W] to [..., C, H*f, W*f]."""
    return apply("pixel_shuffle", input, integers=[upscale_factor])


def pixel_unshuffle(input: Value, downscale_factor: int) -> Value:
    """[..., C, H*f, W*f] to [..., C*f*f, H, W]."""
    return apply("pixel_unshuffle", input, integers=[downscale_factor])


def _pool(name: str, input: Value, kernel: Sizes, stride: Dims, *rest: Sizes, option: int) -> Any:
    rank = 2 if "2d" in name else 1
    integers: list[int] = []
    for sizes in map(listed, (kernel, listed(stride) or kernel, *rest)):
        if len(sizes) not in (1, rank):
            raise ValueError(f"{name}: needs one or {rank} sizes, got {sizes}")
        integers += [*sizes] * (rank // len(sizes))
    results = apply_many(name, input, integers=integers, option=option)
    return Extremes(*results) if len(results) == 2 else results[0]


def avg_pool1d(
    input: Value,
    kernel_size: Sizes,
    stride: Dims = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Value:
    """The mean of each window along the last dimension."""
    flags = bool(ceil_mode) + 2 * bool(count_include_pad)
    y: Value = _pool("avg_pool1d", input, kernel_size, stride, padding, 0, option=flags)
    return y


def avg_pool2d(
    input: Value,
    kernel_size: Sizes,
    stride: Dims = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    """The mean of each window over the last two dimensions."""
    flags = bool(ceil_mode) + 2 * bool(count_include_pad) + 4 * (divisor_override is not None)
    divisor = divisor_override or 0
    y: Value = _pool("avg_pool2d", input, kernel_size, stride, padding, divisor, option=flags)
    return y


def max_pool1d(
    input: Value,
    kernel_size: Sizes,
    stride: Dims = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window along the last dimension, and its position if asked."""
    name = "max_pool1d_with_indices" if return_indices else "max_pool1d"
    return _pool(name, input, kernel_size, stride, padding, dilation, option=bool(ceil_mode))


def max_pool2d(
    input: Value,
    kernel_size: Sizes,
    stride: Dims = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window over the last two dimensions, and its flat position if asked."""
    name = "max_pool2d_with_indices" if return_indices else "max_pool2d"
    return _pool(name, input, kernel_size, stride, padding, dilation, option=bool(ceil_mode))


def interpolate(
    input: Value,
    size: Dims = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Value:
    """Resamples the dimensions after the first two, to a `size` or by a `scale_factor`.

    `mode` is "nearest", "nearest-exact", or else "linear", "bilinear" or "trilinear" by the rank.
    """
    modes = ("nearest", "nearest-exact", _LINEAR_MODES.get(input.ndim))
    if mode not in modes:
        raise ValueError(f"interpolate: for {input!r}, mode must be one of {modes}, got {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: needs either a size or a scale_factor")
    option = 4 * modes.index(mode) + bool(align_corners)
    if scale_factor is None:
        return apply("interpolate", input, integers=listed(size), option=option)
    each = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * (input.ndim - 2)
    if recompute_scale_factor:
        sizes = [math.floor(n * factor) for n, factor in zip(input.shape[2:], each, strict=True)]
        return apply("interpolate", input, integers=sizes, option=option)
    bits = struct.unpack(f"{len(each)}q", struct.pack(f"{len(each)}d", *map(float, each)))
    return apply("interpolate", input, integers=bits, option=option + 2)


def causal_conv1d(
    x: Value, weight: Value, bias: Value | None = None, *, initial: Value | None = None
) -> tuple[Value, Value]:
    """(y, last) of a depthwise convolution along T of [B,T,D] that sees no later step.

    `weight` is [D,W], and its last tap meets the current step. `initial` and `last` are [B,D,W-1]:
    the inputs before the first step, and those before the next call's.
    """
    y, last = apply_many("causal_conv1d", x, weight, bias, initial)
    return y, last
