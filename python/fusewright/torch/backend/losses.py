"""Cross-entropy by comparisons, in place of PyTorch's gather and scatter.

Those would need the log-probabilities and their gradient in memory, the largest tensors of a step.
"""

from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import Reduction


def nll_loss_forward(
    x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> Any:
    labels = labels.long()
    counts = labels != ignore_index
    is_valid = ~counts | ((labels >= 0) & (labels < x.shape[-1]))
    torch.ops.aten._assert_async.msg(is_valid.all(), "nll_loss: a target is out of bounds")
    is_chosen = _is_chosen(x, labels, ignore_index)
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    if weight is None:
        weights = counts.to(wide.dtype)
    else:
        wide = wide * weight
        weights = torch.where(is_chosen, weight, 0).sum(-1, dtype=wide.dtype)
    losses = torch.where(is_chosen, -wide, 0).sum(-1)
    if reduction == Reduction.NONE.value and x.ndim > 1:
        return losses.to(x.dtype), x.new_zeros(())
    total, total_weight = losses.sum(), weights.sum()
    loss = total / total_weight if reduction == Reduction.MEAN.value else total
    return loss.to(x.dtype), total_weight.to(x.dtype)


def nll_loss_backward(
    dy: Tensor,
    x: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    if reduction == Reduction.MEAN.value:
        dy = dy / total_weight
    gradient = -dy.unsqueeze(-1) if weight is None else -dy.unsqueeze(-1) * weight
    return torch.where(_is_chosen(x, labels.long(), ignore_index), gradient, 0)


def _is_chosen(x: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    # A 1-d x may have its label in a vector. A GPU compares 32 bits faster than 64.
    labels = torch.where(labels == ignore_index, -1, labels).reshape(*x.shape[:-1], 1).int()
    return torch.arange(x.shape[-1], device=x.device, dtype=torch.int32) == labels
