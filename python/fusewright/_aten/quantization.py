"""PyTorch's fake quantisation as its parts. Each also says which elements are in range."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _quantized(x: Tensor, scale: Tensor, zero: Tensor | int, low: int, high: int) -> Any:
    fixed = x.detach().to(torch.promote_types(x.dtype, torch.float32))
    scale = scale.detach().float()
    level = (fixed * scale.reciprocal()).round() + zero
    is_in_range = (level >= low) & (level <= high)
    y = (torch.where(level >= low, level.clamp(max=high), low) - zero) * scale
    # The second term is 0, and lets the gradient pass straight through.
    return (y + torch.where(is_in_range, x - fixed, 0)).to(x.dtype), is_in_range


def _per_tensor(x: Tensor, scale: float, zero: int, low: int, high: int) -> Any:
    if not low <= zero <= high:
        return NotImplemented
    return _quantized(x, x.new_full((), scale, dtype=torch.float32), zero, low, high)


def _by_tensors(x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, *bounds: int) -> Any:
    if zero.is_floating_point() or any(own.numel() != 1 for own in (scale, zero, enabled)):
        return NotImplemented
    y, is_in_range = _quantized(x, scale.reshape(()), zero.reshape(()), *bounds)
    is_off = enabled.reshape(()) == 0
    return torch.where(is_off, x, y), is_in_range | is_off


def _per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, *bounds: int) -> Any:
    if zero.is_floating_point() or axis < 0 or not scale.shape == zero.shape == (x.shape[axis],):
        return NotImplemented
    shape = -1, *[1] * (x.ndim - axis - 1)
    return _quantized(x, scale.reshape(shape), zero.reshape(shape), *bounds)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.fake_quantize_per_tensor_affine_cachemask.default: _per_tensor,
    aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default: _by_tensors,
    aten.fake_quantize_per_channel_affine_cachemask.default: _per_channel,
}
