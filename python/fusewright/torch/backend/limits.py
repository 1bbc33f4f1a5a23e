"""Where PyTorch's own kernel is faster than our formula, even though ours would fuse."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from .nodes import example_of
from .sizes import expression_of

aten = torch.ops.aten

# Each window that covers an element, along one axis, is a term of that element's gradient.
_MAX_OVERLAP = 3
_MAX_UNFOLDED_OVERLAP = 8
# `topk` passes over a row k times, which is cheap only while the row stays on chip.
_MAX_TOPK_VISITS = 16384
# Each piece of a concatenation is compiled for, and PyTorch copies this many in one launch.
_MAX_PIECES = 128
_FEW_ELEMENTS = 4096

# We sort the indices of a sum, which only wide rows repay where PyTorch has atomic additions.
_ATOMIC_DEVICES = ("cuda",)
_MAX_UNSORTED_INDICES = 64
_MIN_SORTED_ROW = 32

# The position of the kernel's size, which the stride follows.
_POOLS = {
    aten.avg_pool2d.default: 1,
    aten.avg_pool2d_backward.default: 2,
    aten.avg_pool3d.default: 1,
    aten.avg_pool3d_backward.default: 2,
    aten.max_pool2d_with_indices.default: 1,
}


def overlaps_too_much(kernel: Sequence[int], stride: Sequence[int] = ()) -> bool:
    steps = itertools.cycle(stride or kernel)
    return any(
        size > _MAX_OVERLAP * next(steps) for size in [*kernel] * (3 if len(kernel) == 1 else 1)
    )


def why_slower(node: fx.Node, result: Any, args: Any) -> str | None:
    """The tensors among the arguments stand as their `Result`s."""
    operator = node.target
    if operator in (aten.index_add.default, aten.scatter_add.default):
        return "its rows are too short" if _has_faster_atomics(node, *args[1:4]) else None
    if operator in _POOLS and overlaps_too_much(*args[_POOLS[operator] :][:2]):
        return "its windows overlap too much"
    if operator in (aten.unfold.default, aten.unfold_backward.default):
        is_slow = args[-2] > _MAX_UNFOLDED_OVERLAP * args[-1]
        return "its windows overlap too much" if is_slow else None
    if operator is aten.col2im.default:
        spans = [size * gap for size, gap in zip(args[2], itertools.cycle(args[3]))]
        return "its windows overlap too much" if overlaps_too_much(spans, args[5]) else None
    if operator is aten._euclidean_dist.default:
        return "a matrix product"
    if operator is aten.topk.default and args[0].shape and args[1] > 1:
        visits = args[1] * args[0].shape[args[2] if len(args) > 2 else -1]
        return "its rows are too long" if visits > _MAX_TOPK_VISITS else None
    if operator in (aten.cat.default, aten.stack.default) and len(args[0]) > _MAX_PIECES:
        is_small = torch.Size(result.shape).numel() <= _FEW_ELEMENTS
        return None if is_small else f"it joins more than {_MAX_PIECES} pieces"
    return None


def _has_faster_atomics(node: fx.Node, dim: int, index: Any, source: Any) -> bool:
    """In 16 bits they would round every addition."""
    x = example_of(node)
    is_exact = torch.are_deterministic_algorithms_enabled() or x.itemsize == 2
    if is_exact or x.device.type not in _ATOMIC_DEVICES or not source.shape:
        return False
    if node.target is aten.index_add.default:
        others = [n for axis, n in enumerate(source.shape) if axis != dim % x.ndim]
        count, row = source.shape[dim], math.prod(others)
    else:
        strides = map(expression_of, example_of(node.args[2]).stride())  # type: ignore[arg-type]
        repeated = [n for n, stride in zip(index.shape, strides, strict=True) if stride == 0]
        count, row = (index.shape or (1,))[dim], math.prod(repeated)
    return bool(count > _MAX_UNSORTED_INDICES and row < _MIN_SORTED_ROW)
