"""The gradient of max pooling as a gather, from one byte for each window.

PyTorch keeps eight: the winner's position in the image. Its place within the window depends on no
gradient, so the forward can work it out, and save that.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import inf, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.nn.functional import pad

import fusewright as fw
from fusewright._aten.table import LOWERINGS

from .limits import overlaps_too_much

aten = torch.ops.aten

# A window of more elements is searched by a loop, and not by a comparison for each.
_MAX_COMPARED_TAPS = 16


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


def _axes(x: Any, windows: Any, geometry: Sequence[int], device: Any = None) -> list[_Axis]:
    """`geometry` holds the kernel's two sizes, the strides and the paddings."""
    sizes = zip(x.shape[-2:], windows, geometry[:2], geometry[2:4], geometry[4:], strict=True)
    return [_Axis(*own, device) for own in sizes]


def _winners_at(indices: Tensor, down: _Axis, across: _Axis) -> Tensor:
    row = indices.int() // across.extent
    column = indices.int() - row * across.extent
    winners = (row - down.starts()[:, None]) * across.kernel + column - across.starts()
    return winners.to(torch.uint8)


def _winners(x: Tensor, geometry: Sequence[int], ceil_mode: bool) -> Tensor:
    """Runs only where a region cannot."""
    sizes = geometry[:2], geometry[2:4], geometry[4:]
    _, indices = aten.max_pool2d_with_indices(x, *sizes, 1, ceil_mode)
    winners = _winners_at(indices, *_axes(x, indices.shape[-2:], geometry, x.device))
    return torch.empty_like(indices, dtype=torch.uint8).copy_(winners)


def _compared(result: Any, x: fw.Value, geometry: Sequence[int], _: bool) -> fw.Value:
    """As in PyTorch, the first maximum wins, or the last NaN, and never the padding."""
    axes = _axes(x, result.shape[-2:], geometry)
    spans = [(axis.windows - 1) * axis.stride + 1 for axis in axes]
    widths = [
        (axis.padding, span + axis.kernel - 1 - axis.padding - axis.extent)
        for axis, span in zip(axes, spans, strict=True)
    ]
    padded = fw.pad(x, (*widths[1], *widths[0]), value=-inf)
    down, across = axes
    row, column = (
        fw.maximum(axis.padding - fw.arange(axis.windows) * axis.stride, 0).int() for axis in axes
    )
    best: Any = -inf
    winners = row[:, None] * across.kernel + column
    for tap, (i, j) in enumerate(product(range(down.kernel), range(across.kernel))):
        value = padded[..., i : i + spans[0] : down.stride, j : j + spans[1] : across.stride]
        wins = (value > best) | value.isnan()
        best, winners = fw.where(wins, value, best), fw.where(wins, tap, winners)
    return winners.to(fw.u8)


_operator = torch.library.custom_op("fusewright::max_pool_winners", _winners, mutates_args=())
_operator.register_fake(_winners)
max_pool_winners: Any = torch.ops.fusewright.max_pool_winners.default
LOWERINGS[max_pool_winners] = _compared


def max_pool_backward(dy: Tensor, x: Tensor, *options: Any) -> Any:
    *sizes, ceil_mode, indices = options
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
    geometry = *kernel, *stride, *padding
    down, across = _axes(x, dy.shape[-2:], geometry, dy.device)
    if prod(kernel) <= _MAX_COMPARED_TAPS:
        winners = max_pool_winners(x, geometry, ceil_mode)
    else:
        winners = _winners_at(indices, down, across)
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
