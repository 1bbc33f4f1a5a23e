"""Dropout whose mask is a function of a seed, so that a backward can draw it again."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import fusewright as fw
from fusewright._aten.table import LOWERINGS

_SEED_BOUND = 2**63 - 1


def _mask(seeds: fw.Value, index: int, shape: Sequence[int], p: float) -> fw.Value:
    return fw.ne(fw.dropout(fw.ones(shape), p, seeds[index]), 0)


_stored_mask = fw.jit(_mask, name="dropout_mask", static=("index", "shape", "p"))


@torch.library.custom_op("fusewright::dropout_mask", mutates_args=())
def _dropout_mask(seeds: Tensor, index: int, shape: Sequence[int], p: float) -> Tensor:
    """Runs only where something other than a region reads the mask."""
    mask: Tensor = _stored_mask(seeds, index, tuple(shape), p)
    return mask


@_dropout_mask.register_fake
def _(seeds: Tensor, index: int, shape: Sequence[int], p: float) -> Tensor:
    return seeds.new_empty(shape, dtype=torch.bool)


dropout_mask: Any = torch.ops.fusewright.dropout_mask.default
LOWERINGS[dropout_mask] = lambda _, *args: _mask(*args)


def native_dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False or x.device.type not in ("cpu", "cuda"):
        return NotImplemented
    mask = dropout_mask(torch.randint(_SEED_BOUND, (1,), device=x.device), 0, x.shape, p)
    return native_dropout_backward(x, mask, 0.0 if p == 1 else 1 / (1 - p)), mask


def native_dropout_backward(dy: Tensor, mask: Tensor, scale: float) -> Tensor:
    return dy * mask * scale
