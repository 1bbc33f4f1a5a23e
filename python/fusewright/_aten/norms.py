"""Norms. PyTorch's also return their statistics, which ours compute only once for both uses."""

import math
from collections.abc import Sequence
from typing import Any

from fusewright import _ops as fw
from fusewright._value import Value

from .table import Result, Unsupported, lowers, widened

Values = tuple[Value | None, ...]


def _statistics(x: Value, axes: Sequence[int], eps: float) -> tuple[Value, Value]:
    wide = widened(x)
    return wide.mean(axes, True), (wide.var(axes, unbiased=False, keepdim=True) + eps).rsqrt()


def _count(x: Value, axes: Sequence[int]) -> Any:
    return math.prod(fw.size(x, axis) for axis in axes)


def _all_but_channels(x: Value) -> list[int]:
    return [0, *range(2, x.ndim)]


@lowers("native_layer_norm")
def layer_norm(
    _: Any, x: Value, shape: list[int], weight: Value | None, bias: Value | None, eps: float
) -> Values:
    return fw.layer_norm(x, shape, weight, bias, eps), *_statistics(x, range(-len(shape), 0), eps)


@lowers("native_layer_norm_backward")
def layer_norm_backward(
    _: Any,
    dy: Value,
    x: Value,
    shape: list[int],
    mean: Value,
    rstd: Value,
    weight: Value | None,
    *__: Any,
) -> Values:
    rows, axes = range(x.ndim - len(shape)), range(-len(shape), 0)
    dy = widened(dy)
    normal = (widened(x) - mean) * rstd
    scaled = dy if weight is None else dy * weight
    dx = rstd * (scaled - scaled.mean(axes, True) - normal * (scaled * normal).mean(axes, True))
    return (dx, (dy * normal).sum(rows), dy.sum(rows)) if rows else (dx, dy * normal, dy)


@lowers("native_group_norm")
def group_norm(_: Any, x: Value, weight: Value | None, bias: Value | None, *rest: Any) -> Values:
    batch, channels, _, groups, eps = rest
    grouped = x.reshape(batch, groups, channels // groups, x.shape[2:])
    statistics = _statistics(grouped, range(2, grouped.ndim), eps)
    y = fw.group_norm(x, groups, weight, bias, eps)
    return y, *(statistic.reshape(batch, groups) for statistic in statistics)


@lowers("native_group_norm_backward")
def group_norm_backward(
    results: Any,
    dy: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Value | None,
    *sizes: Any,
    channels_last: bool = False,
) -> Values:
    batch, channels, _, groups = sizes[:4]
    shape, ones = (batch, groups, channels // groups, *x.shape[2:]), [1] * (x.ndim - 2)
    mean, rstd = (widened(value).reshape(batch, groups, 1, ones) for value in (mean, rstd))
    dy, positions = widened(dy).reshape(shape), range(3, len(shape))
    normal = (widened(x).reshape(shape) - mean) * rstd
    along, level = dy * normal, dy
    if positions and (channels_last or (results[0] and results[0].order[-1:] == (1,))):
        # Channels-last, a group is not a row. All else follows from two sums for each channel.
        along, level = along.sum(positions, True), level.sum(positions, True)
    scale = 1.0 if weight is None else widened(weight).reshape(shape[1:3], ones)
    group = range(2, len(shape))
    mean_along, mean_level = (
        (y * scale).sum(group, True) / _count(dy, group) for y in (along, level)
    )
    dx = rstd * (dy * scale - mean_level - normal * mean_along)
    return dx.reshape(x.shape), *(y.sum([0, *positions]).reshape(channels) for y in (along, level))


@lowers("_weight_norm_interface_backward")
def weight_norm_backward(_: Any, dy: Value, v: Value, g: Value, norms: Value, dim: int) -> Values:
    axes, norms = [axis for axis in range(v.ndim) if axis != dim], widened(norms)
    along = (widened(dy) * v).sum(axes, True) if axes else widened(dy) * v
    return g / norms * (dy - v * (along / (norms * norms))), along / norms


@lowers("native_batch_norm")
def batch_norm_in_any_mode(results: list[Result], x: Value, *args: Any) -> Values:
    weight, bias, mean, var, training, momentum, eps = args
    if not training:
        return batch_norm_inference(results, x, weight, bias, mean, var, momentum, eps)
    if mean is not None:
        raise Unsupported("it writes to its running statistics")
    return batch_norm_untracked(results, x, weight, bias, eps)


@lowers("_native_batch_norm_legit_no_training")
def batch_norm_inference(
    results: list[Result],
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    var: Value,
    _: float,
    eps: float,
) -> Values:
    y = fw.batch_norm(x, mean, var, weight, bias, eps=eps)
    if results[1].shape == (0,):  # As they are on the CPU.
        return y, fw.zeros(0), fw.zeros(0)
    return y, mean, (widened(var) + eps).rsqrt()


@lowers("_native_batch_norm_legit.no_stats")
def batch_norm_untracked(
    _: Any, x: Value, weight: Value | None, bias: Value | None, *options: Any
) -> Values:
    eps = options[-1]
    y, mean, var = fw.batch_norm_training(x, weight, bias, eps)
    return y, mean, (var + eps).rsqrt()


@lowers("_native_batch_norm_legit_functional")
def batch_norm(
    results: list[Result],
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value,
    running_var: Value,
    training: bool,
    momentum: float,
    eps: float,
) -> Values:
    running = running_mean, running_var
    if not training:
        return *batch_norm_inference(results, x, weight, bias, *running, momentum, eps), *running
    y, mean, var = fw.batch_norm_training(x, weight, bias, eps)
    count = _count(x, _all_but_channels(x))
    new_mean = momentum * mean + (1 - momentum) * widened(running_mean)
    new_var = momentum * var * (count / (count - 1)) + (1 - momentum) * widened(running_var)
    return y, mean, (var + eps).rsqrt(), new_mean, new_var


@lowers("native_batch_norm_backward")
def batch_norm_backward(
    _: Any,
    dy: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value,
    running_var: Value,
    mean: Value,
    rstd: Value,
    training: bool,
    eps: float,
    __: list[bool],
) -> Values:
    def per_channel(value: Value) -> Value:
        return widened(value).reshape(x.shape[1], [1] * (x.ndim - 2))

    if not training:
        mean, rstd = running_mean, (widened(running_var) + eps).rsqrt()
    axes, dy, rstd = _all_but_channels(x), widened(dy), widened(rstd)
    centred = widened(x) - per_channel(mean)
    dweight, dbias = (dy * centred).sum(axes) * rstd, dy.sum(axes)
    if training:
        count = _count(x, axes)
        dy = dy - per_channel(dbias / count) - centred * per_channel(dweight * rstd / count)
    return dy * per_channel(rstd if weight is None else rstd * weight), dweight, dbias
