"""The gradient of max pooling as a gather, from one byte for each window.

PyTorch keeps eight: the winner's position in the image. We save its place within the window.
"""

from collections.abc import Iterator, Sequence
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

# Each element of a window, and of a stride, is spelled out.
_MAX_TAPS = 16


class _Axis(NamedTuple):
    """An axis of the image, cut into blocks of one stride."""

    extent: int
    windows: int
    kernel: int
    stride: int
    padding: int

    @property
    def span(self) -> int:
        """From the start of the first window to just after that of the last."""
        return (self.windows - 1) * self.stride + 1

    def covers(self, place: int) -> Iterator[tuple[int, tuple[int, int]]]:
        """For each window that covers this place of a block: the place in the window, and the
        padding that lines the windows up with the blocks."""
        for tap in range((place + self.padding) % self.stride, self.kernel, self.stride):
            shift = (place + self.padding - tap) // self.stride
            yield tap, (-shift, -(-self.extent // self.stride) + shift - self.windows)


def _axes(x: Any, windows: Any, geometry: Sequence[int]) -> list[_Axis]:
    """`geometry` holds the kernel's two sizes, the strides and the paddings."""
    sizes = zip(x.shape[-2:], windows, geometry[:2], geometry[2:4], geometry[4:], strict=True)
    return list(map(_Axis._make, sizes))


def _in_pytorch(x: Tensor, geometry: Sequence[int], ceil_mode: bool) -> Tensor:
    """Runs only where a region cannot."""
    sizes = geometry[:2], geometry[2:4], geometry[4:]
    _, indices = aten.max_pool2d_with_indices(x, *sizes, 1, ceil_mode)
    _, across = axes = _axes(x, indices.shape[-2:], geometry)
    top, left = (torch.arange(a.windows, device=x.device) * a.stride - a.padding for a in axes)
    row, column = indices // across.extent - top[:, None], indices % across.extent - left
    return torch.empty_like(indices, dtype=torch.uint8).copy_(row * across.kernel + column)


def _winners(result: Any, x: fw.Value, geometry: Sequence[int], _: bool) -> fw.Value:
    """As in PyTorch, the first maximum wins, or the last NaN, and never the padding."""
    down, across = axes = _axes(x, result.shape[-2:], geometry)
    widths = [(a.padding, a.span + a.kernel - 1 - a.padding - a.extent) for a in axes]
    padded = fw.pad(x, (*widths[1], *widths[0]), value=-inf)
    row, column = (fw.maximum(a.padding - fw.arange(a.windows).int() * a.stride, 0) for a in axes)
    best: Any = -inf
    winners = row[:, None] * across.kernel + column
    for tap, (i, j) in enumerate(product(range(down.kernel), range(across.kernel))):
        value = padded[..., i : i + down.span : down.stride, j : j + across.span : across.stride]
        wins = (value > best) | value.isnan()
        best, winners = fw.where(wins, value, best), fw.where(wins, tap, winners)
    return winners.to(fw.u8)


_operator = torch.library.custom_op("fusewright::max_pool_winners", _in_pytorch, mutates_args=())
_operator.register_fake(_in_pytorch)
max_pool_winners: Any = torch.ops.fusewright.max_pool_winners.default
LOWERINGS[max_pool_winners] = _winners


def max_pool_backward(dy: Tensor, x: Tensor, *options: Any) -> Any:
    *sizes, ceil_mode, _ = options
    kernel, stride, padding, dilation = (_pair(own or sizes[0]) for own in sizes)
    is_static = all(isinstance(extent, int) for extent in x.shape[-2:])
    is_small = max(prod(kernel), prod(stride)) <= _MAX_TAPS and dilation == (1, 1)
    if not is_static or not is_small or overlaps_too_much(kernel, stride):
        return NotImplemented
    geometry = *kernel, *stride, *padding
    down, across = _axes(x, dy.shape[-2:], geometry)
    winners = max_pool_winners(x, geometry, ceil_mode)

    def at_place(row: int, column: int) -> Tensor:
        terms = [
            torch.where(pad(winners, (*b, *a)) == i * across.kernel + j, pad(dy, (*b, *a)), 0)
            for (i, a), (j, b) in product(down.covers(row), across.covers(column))
        ]
        blocks = [-(-axis.extent // axis.stride) for axis in (down, across)]
        return reduce(torch.add, terms) if terms else dy.new_zeros((*dy.shape[:-2], *blocks))

    rows = [
        torch.stack([at_place(row, column) for column in range(across.stride)], -1).flatten(-2)
        for row in range(down.stride)
    ]
    dx = torch.stack(rows, -2).flatten(-3, -2)[..., : down.extent, : across.extent]
    return dx.clone(memory_format=suggest_memory_format(x))


def _pair(sizes: Sequence[int]) -> tuple[int, int]:
    return sizes[0], sizes[-1]
