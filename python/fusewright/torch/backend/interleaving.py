"""A matrix product whose result has unaligned rows, made by kernels that need aligned ones.

Padding the result would take a second matrix as large, and a copy to close the gaps. But every
eighth row starts equally far from a multiple of 8 elements, so those rows form an aligned matrix once
a few columns are left off each end. The eight matrices are one batched product, and the ends another.
"""

import math
from typing import Any

import torch
from torch import Tensor

ALIGNED_ELEMENTS = 8
# Each of the matrices reads all of b. With fewer rows than this, even unaligned kernels are quicker.
_MIN_ROWS = 64


def period_of(columns: int) -> int:
    """After how many rows the alignment repeats."""
    return ALIGNED_ELEMENTS // math.gcd(columns, ALIGNED_ELEMENTS)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, in row-major order. It is quick if b is column-major, as a linear layer's weight is."""
    (rows, terms), columns = a.shape, b.shape[1]
    period = period_of(columns)
    shift = -columns % ALIGNED_ELEMENTS  # From one row's first aligned column to the next row's.
    width = (columns - (period - 1) * shift) // ALIGNED_ELEMENTS * ALIGNED_ELEMENTS
    end, whole = columns - width, rows - rows % period
    if whole < period * _MIN_ROWS or width < end:
        return torch.mm(a, b)
    y = a.new_empty(rows, columns)

    def bands(count: int, height: int, length: int, down: int, across: int) -> None:
        """Each band starts `down` rows and `across` columns on from the one before."""
        step = count if down else 1
        torch.bmm(
            a.as_strided(
                (count, height, terms), (down * a.stride(0), step * a.stride(0), a.stride(1))
            ),
            b.as_strided((count, terms, length), (across * b.stride(1), *b.stride())),
            out=y.as_strided((count, height, length), (down * columns + across, step * columns, 1)),
        )

    bands(period, whole // period, width, 1, shift)
    bands(2, whole, end, 0, width)
    if whole < rows:
        torch.mm(a[whole:], b, out=y[whole:])
    return y


_operator = torch.library.custom_op("fusewright::mm_interleaved", multiply, mutates_args=())
_operator.register_fake(lambda a, b: a.new_empty(a.shape[0], b.shape[1]))
mm_interleaved: Any = torch.ops.fusewright.mm_interleaved.default
