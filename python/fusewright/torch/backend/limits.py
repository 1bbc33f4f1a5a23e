"""Where PyTorch's own kernel is faster than our formula, even though ours would fuse."""

from collections.abc import Sequence
from typing import Any

import torch

aten = torch.ops.aten

# Each window that covers an element, along one axis, is a term of that element's gradient.
_MAX_OVERLAP = 3
# `topk` passes over a row k times, which is cheap only while the row stays on chip.
_MAX_TOPK_VISITS = 16384
# Each element of a concatenation pays for a guarded load from every piece.
_MAX_PIECES = 8
_FEW_ELEMENTS = 4096

# The position of the kernel's size, which the stride follows.
_POOLS = {
    aten.avg_pool2d.default: 1,
    aten.avg_pool2d_backward.default: 2,
    aten.max_pool2d_with_indices.default: 1,
}


def overlaps_too_much(kernel: Sequence[int], stride: Sequence[int] = ()) -> bool:
    stride = stride or kernel
    return any(kernel[at] > _MAX_OVERLAP * stride[at] for at in (0, -1))


def why_slower(operator: Any, result: Any, args: Any) -> str | None:
    """The tensors among the arguments stand as their `Result`s."""
    if operator in _POOLS and overlaps_too_much(*args[_POOLS[operator] :][:2]):
        return "its windows overlap too much"
    if operator in (aten.unfold.default, aten.unfold_backward.default):
        return "its windows overlap too much" if args[-2] > _MAX_PIECES * args[-1] else None
    if operator is aten.topk.default and args[0].shape and args[1] > 1:
        visits = args[1] * args[0].shape[args[2] if len(args) > 2 else -1]
        return "its rows are too long" if visits > _MAX_TOPK_VISITS else None
    if operator is aten.cat.default and len(args[0]) > _MAX_PIECES:
        is_small = torch.Size(result.shape).numel() <= _FEW_ELEMENTS
        return None if is_small else f"it joins more than {_MAX_PIECES} pieces"
    return None
