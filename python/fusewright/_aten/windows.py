"""Pooling, padding and the other operations that read an element at several positions."""

from collections.abc import Callable, Sequence
from typing import Any

from fusewright import _ops as fw
from fusewright._value import Value

from .table import Result, Unsupported, lowers, transposed, widened

lowers("repeat")(lambda _, x, repeats: fw.repeat(x, repeats))
lowers("max_pool2d_with_indices")(
    lambda _, x, *options, **more: fw.max_pool2d(x, *options, **more | {"return_indices": True})
)


@lowers("unfold_backward")
def unfold_backward(result: Result, dy: Value, _: Any, *windows: int) -> Value:
    return transposed(lambda x: fw.unfold(x, *windows), result, dy)


@lowers("avg_pool2d_backward")
def avg_pool_backward(result: Result, dy: Value, _: Value, *options: Any) -> Value:
    return transposed(lambda x: fw.avg_pool2d(x, *options), result, dy)


@lowers("avg_pool3d")
def avg_pool3d(
    result: Result,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Value:
    """Within each plane, and then across the planes."""
    if "float" not in x.dtype.name:
        raise Unsupported("it rounds integers in a way of its own")
    sizes = [[*own] * (3 // len(own)) for own in (kernel, stride or kernel, padding)]
    kernel, stride, padding = sizes
    flags = ceil_mode, count_include_pad
    x = widened(x).flatten(0, -4)
    planes = fw.avg_pool2d(x, kernel[1:], stride[1:], padding[1:], *flags, divisor and 1)
    y = fw.avg_pool2d(
        planes.flatten(-2), (kernel[0], 1), (stride[0], 1), (padding[0], 0), *flags, divisor
    )
    return result.converted(y.reshape(result.shape))


@lowers("avg_pool3d_backward")
def avg_pool3d_backward(result: Result, dy: Value, _: Value, *options: Any) -> Value:
    pooled = Result(dy.shape, dy.dtype)
    return transposed(lambda x: avg_pool3d(pooled, x, *options), result, dy)


@lowers("im2col")
def patches(_: Any, x: Value, *options: Sequence[int]) -> Value:
    """`F.unfold`. The options are the kernel, the dilation, the padding and the stride."""
    kernel, dilation, (rows, columns), stride = ([*own] * (2 // len(own)) for own in options)
    x, height = fw.pad(x, (columns, columns, rows, rows)), x.ndim - 2
    for axis, size, gap, step in zip((height, height + 1), kernel, dilation, stride, strict=True):
        x = fw.unfold(x, axis, (size - 1) * gap + 1, step)[..., ::gap]
    return x.movedim((-2, -1), (-4, -3)).flatten(-5, -3).flatten(-2)


@lowers("col2im")
def overlaid_patches(result: Result, columns: Value, _: Any, *options: Sequence[int]) -> Value:
    if "float" not in columns.dtype.name:
        raise Unsupported("only floats are summed")
    return transposed(lambda x: patches(None, x, *options), result, columns)


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(result: Result, x: Value, size: Any) -> Value:
    pairs = list(zip(x.shape[-len(size) :], size, strict=True))
    if any(count == 0 or extent % count for extent, count in pairs):
        raise Unsupported("its windows differ in size")
    kernel = [extent // count for extent, count in pairs]
    return fw.avg_pool2d(x, kernel) if len(size) == 2 else avg_pool3d(result, x, kernel)


def _adaptive_backward(rank: int) -> Callable[..., Value]:
    return lambda result, dy, _: transposed(
        lambda x: adaptive_avg_pool(Result(dy.shape, dy.dtype), x, dy.shape[-rank:]), result, dy
    )


for _rank in (2, 3):
    lowers(f"_adaptive_avg_pool{_rank}d_backward")(_adaptive_backward(_rank))


def _padding(mode: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    return (
        lambda _, x, widths: fw.pad(x, widths, mode),
        lambda result, dy, _, widths: transposed(lambda x: fw.pad(x, widths, mode), result, dy),
    )


for _name, _mode in {"reflection": "reflect", "replication": "replicate"}.items():
    for _suffix, _lowering in zip(("", "_backward"), _padding(_mode), strict=True):
        lowers(" ".join(f"{_name}_pad{rank}d{_suffix}" for rank in (1, 2, 3)))(_lowering)


# For each of ATen's operators, without its `_backward`.
RESAMPLING_MODES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_trilinear3d": "trilinear",
}


def _resampling(mode: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    def forward(_: Any, x: Value, size: Any, *options: Any) -> Value:
        if "linear" in mode and "float" not in x.dtype.name:
            raise Unsupported("it rounds integers in a way of its own")
        align_corners, scales = (options[0], options[1:]) if "linear" in mode else (None, options)
        if not any(scales):
            return fw.interpolate(x, size, None, mode, align_corners)
        return fw.interpolate(x, None, scales, mode, align_corners)

    def backward(result: Result, dy: Value, size: Any, _: Any, *options: Any) -> Value:
        return transposed(lambda x: forward(None, x, size, *options), result, dy)

    return forward, backward


for _name, _mode in RESAMPLING_MODES.items():
    for _suffix, _lowering in zip(("", "_backward"), _resampling(_mode), strict=True):
        lowers(_name + _suffix)(_lowering)
