"""The gradient of max pooling as a gather, from one byte for each window.

PyTorch keeps eight: the winner's position in the image. Its place within the window depends on no
gradient, so the forward can work it out, and save that.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.nn.functional import pad

from .limits import overlaps_too_much

aten = torch.ops.aten


class _Axis(NamedTuple):
    """An axis of the image, cut into blocks of one stride. Each block meets a few windows."""

    extent: int
    windows: int
    kernel: int
    stride: int
    padding: int
    device: torch.device

    def starts(self) -> Tensor:
        return self._positions(self.windows) * self.stride - self.padding

    def shifts(self) -> range:
        """The numbers of those windows, less that of the block."""
        first = -((self.kernel - 1 - self.padding) // self.stride)
        return range(first, (self.stride - 1 + self.padding) // self.stride + 1)

    def widths(self, shift: int) -> tuple[int, int]:
        """The padding that lines the windows up with the blocks."""
        return -shift, -(-self.extent // self.stride) + shift - self.windows

    def taps(self, shift: int) -> Tensor:
        """The place in the window of each element of a block; negative if it is outside."""
        taps = self._positions(self.stride) + (self.padding - shift * self.stride)
        return torch.where(taps < self.kernel, taps, -1)

    def _positions(self, count: int) -> Tensor:
        return torch.arange(count, device=self.device, dtype=torch.int32)


def max_pool_backward(dy: Tensor, x: Tensor, *options: Any) -> Any:
    *sizes, _, indices = options
    kernel, stride, padding, dilation = (_pair(own or sizes[0]) for own in sizes)
    image = x.shape[-2:]
    is_static = all(isinstance(extent, int) for extent in image) and image.numel() < 2**31
    if (
        not is_static
        or overlaps_too_much(kernel, stride)
        or prod(kernel) > 256
        or dilation != (1, 1)
    ):
        return NotImplemented
    down, across = (
        _Axis(*own, dy.device)
        for own in zip(image, dy.shape[-2:], kernel, stride, padding, strict=True)
    )
    row = indices.int() // image[1]
    column = indices.int() - row * image[1]
    winners = (row - down.starts()[:, None]) * kernel[1] + column - across.starts()
    winners = winners.to(torch.uint8)
    terms = []
    for below, right in product(down.shifts(), across.shifts()):
        widths = (*across.widths(right), *down.widths(below))
        row, column = down.taps(below)[:, None, None], across.taps(right)
        taps = torch.where((row >= 0) & (column >= 0), row * kernel[1] + column, -1)
        winner, share = (pad(y, widths)[..., None, :, None] for y in (winners, dy))
        terms.append(torch.where(winner == taps, share, 0))
    dx = reduce(torch.add, terms).flatten(-4, -3).flatten(-2)[..., : image[0], : image[1]]
    return dx.clone(memory_format=suggest_memory_format(x))


def _pair(sizes: Sequence[int]) -> tuple[int, int]:
    return sizes[0], sizes[-1]
