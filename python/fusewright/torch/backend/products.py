"""Rewrites matrix products and convolutions on the GPU, so that its libraries do only their part.

cuBLAS keeps its fastest kernels for matrices whose every row starts at a multiple of 16 bytes, so
large 16-bit products are padded, such as one onto a vocabulary of 50,257 words. And PyTorch spends
a kernel on a convolution's bias, which the region after it adds for nothing.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.functional import pad

from .interleaving import ALIGNED_ELEMENTS, mm_interleaved, period_of

DEVICES = ("cuda",)
# Padding copies a matrix, which pays only if each of its elements meets hundreds of others.
_MIN_EXTENT = 512
# A smaller product is over in about the time that the copies take to launch.
_MIN_MULTIPLIES = 2**32
# With fewer rows in each of its matrices, an interleaved product is slower than padding and a copy.
_MIN_INTERLEAVED_ROWS = 256
# Rows of whole cache lines, which are worth having where a matrix is copied anyway.
_LINE_ELEMENTS = 64


def mm(trains: bool, a: Tensor, b: Tensor) -> Any:
    product = outer(a, b)
    return addmm(trains, None, a, b) if product is NotImplemented else product


def outer(a: Tensor, b: Tensor) -> Any:
    """A product of one term sums nothing, and so can fuse, as that of rotary angles does."""
    is_outer = statically_known_true(a.shape[-1] == 1) and a.is_floating_point()
    return (a * b).contiguous() if is_outer and a.dtype == b.dtype else NotImplemented


def addmm(trains: bool, bias: Tensor | None, a: Tensor, b: Tensor, **scales: Any) -> Any:
    if scales or (bias is not None and bias.ndim != 1) or not _is_worth_padding(a, b):
        return NotImplemented
    rows, columns = a.shape[0], b.shape[1]
    # Only the extents that lie along memory matter.
    more_rows = _shortfall(rows) if _is_transposed(a) else 0
    more_terms = 0 if _is_transposed(a) and not _is_transposed(b) else _shortfall(a.shape[1])
    more_columns = _shortfall(columns)
    if not (more_rows or more_terms or more_columns):
        return NotImplemented
    # A backward's products need the gradient padded, which can then take the padded result's memory.
    can_interleave = more_columns and not trains and _is_transposed(b) and not _is_transposed(a)
    if can_interleave and _in_example(rows) >= _MIN_INTERLEAVED_ROWS * period_of(columns):
        return _interleaved(bias, a, b)
    a, b = _padded(a, more_rows, more_terms), _padded(b, more_terms, more_columns)
    if bias is None:
        product = torch.mm(a, b)
    else:
        bias = pad(bias.expand(columns), (0, more_columns)) if more_columns else bias
        product = torch.addmm(bias, a, b)
    # Autograd would forbid changing a returned view in place.
    return torch.ops.aten._unsafe_view(product[:rows, :columns].contiguous(), (rows, columns))


def _interleaved(bias: Tensor | None, a: Tensor, b: Tensor) -> Any:
    """A batched product would spend a pass on a bias, so that becomes one more term."""
    if bias is not None:
        a, b = pad(a, (0, 1), value=1), torch.cat([b.t(), bias.expand(b.shape[1])[:, None]], 1).t()
    more_terms = _shortfall(a.shape[1]) and -a.shape[1] % _LINE_ELEMENTS
    return mm_interleaved(_padded(a, 0, more_terms), _padded(b, more_terms, 0))


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    if bias is None or x.device.type not in DEVICES:
        return NotImplemented
    y = torch.ops.aten.convolution(x, weight, None, *options)
    return y + bias.reshape(-1, *[1] * (y.ndim - 2))


def convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, *options: Any) -> Any:
    *others, wanted = options
    if not wanted[2] or x.device.type not in DEVICES:
        return NotImplemented
    gradients = torch.ops.aten.convolution_backward(dy, x, weight, *others, [*wanted[:2], False])
    return *gradients[:2], dy.sum([0, *range(2, dy.ndim)])


def _is_worth_padding(a: Tensor, b: Tensor) -> bool:
    extents = list(map(_in_example, (*a.shape, b.shape[1])))
    is_large = min(extents) >= _MIN_EXTENT and math.prod(extents) >= _MIN_MULTIPLIES
    return is_large and a.device.type in DEVICES and a.dtype in (torch.float16, torch.bfloat16)


def _in_example(extent: Any) -> int:
    """This adds no guard on a dynamic extent."""
    return extent if isinstance(extent, int) else extent.node.hint or 0


def _shortfall(extent: int | torch.SymInt) -> int:
    return -extent % ALIGNED_ELEMENTS if isinstance(extent, int) else 0


def _is_transposed(x: Tensor) -> bool:
    return statically_known_true(x.stride(0) == 1)


def _padded(x: Tensor, rows: int, columns: int) -> Tensor:
    """In the order of memory, so that a matrix and its transpose share one copy."""
    if not (rows or columns):
        return x
    if _is_transposed(x):
        return pad(x.t(), (0, rows, 0, columns)).t()
    return pad(x, (0, columns, 0, rows))
