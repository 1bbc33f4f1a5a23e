"""The negative log-likelihood as a gather, and its gradient as a scatter.

A kernel computes only the element that it gathers, so no log-probability is ever stored.
"""

import torch
from torch import Tensor
from torch._decomp.decompositions import Reduction


class _Labels:
    """In x's shape, but with one element along the axis of the classes."""

    def __init__(self, x: Tensor, labels: Tensor, weight: Tensor | None, ignored: int) -> None:
        self.axis = min(x.ndim - 1, 1)
        labels = labels.long().unsqueeze(1) if self.axis else labels.long().reshape(1)
        self.counts = labels != ignored
        self.classes = torch.where(self.counts, labels, 0)
        self._weight = weight

    def weighted(self, x: Tensor) -> Tensor:
        """In at least f32, and 0 for the labels that are ignored."""
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        if self._weight is not None:
            x = x * self._weight.index_select(0, self.classes.flatten()).view(self.classes.shape)
        return torch.where(self.counts, x, 0)


def nll_loss_forward(
    x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    given = _Labels(x, labels, weight, ignore_index)
    losses = given.weighted(-x.gather(given.axis, given.classes))
    if reduction == Reduction.NONE.value and x.ndim > 1:
        return losses.squeeze(1).to(x.dtype).contiguous(), x.new_zeros(())
    total, total_weight = losses.sum(), given.weighted(x.new_ones(())).sum()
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
    given = _Labels(x, labels, weight, ignore_index)
    if reduction == Reduction.MEAN.value:
        dy = dy / total_weight
    shares = given.weighted(-dy.unsqueeze(1) if dy.ndim and given.axis else -dy)
    return x.new_zeros(x.shape).scatter(given.axis, given.classes, shares.to(x.dtype))
