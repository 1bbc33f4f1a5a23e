"""Pooling, padding and the other operations that read an element at several positions."""

from collections.abc import Callable
from typing import Any

from fusewright import _ops as fw
from fusewright._value import Value

from .table import Result, Unsupported, lowers, transposed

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


@lowers("_adaptive_avg_pool2d")
def adaptive_avg_pool(_: Any, x: Value, size: Any) -> Value:
    pairs = list(zip(x.shape[-2:], size, strict=True))
    if any(count == 0 or extent % count for extent, count in pairs):
        raise Unsupported("its windows differ in size")
    return fw.avg_pool2d(x, [extent // count for extent, count in pairs])


@lowers("_adaptive_avg_pool2d_backward")
def adaptive_avg_pool_backward(result: Result, dy: Value, _: Value) -> Value:
    return transposed(lambda x: adaptive_avg_pool(None, x, dy.shape[-2:]), result, dy)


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
