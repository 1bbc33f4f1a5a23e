"""What AOTAutograd is to trace as its parts: the table's decompositions, and the back end's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import make_contiguous_strides_for
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from fusewright import _aten
from fusewright._aten.decompositions import Decompositions, where_possible
from fusewright._aten.table import operators

from . import pooling, products
from .dropout import native_dropout, native_dropout_backward

aten = torch.ops.aten


def decompositions(trains: bool = True) -> Decompositions:
    """Whether a backward may follow changes only which is the quicker way."""
    own: Decompositions = {
        aten.native_dropout.default: native_dropout,
        aten.native_dropout_backward.default: native_dropout_backward,
        aten.mm.default: partial(products.mm, trains),
        aten.bmm.default: products.outer,
        aten.addmm.default: partial(products.addmm, trains),
        aten.convolution.default: products.convolution,
        aten.convolution_backward.default: products.convolution_backward,
        aten.max_pool2d_with_indices_backward.default: pooling.max_pool_backward,
        aten._efficientzerotensor.default: torch.zeros,
        **_of_factories(),
    }
    return _aten.decompositions() | {key: where_possible(parts) for key, parts in own.items()}


def _of_factories() -> Decompositions:
    """A constant that only borrows a tensor's shape should not keep that tensor in memory."""

    def full(like: Tensor, shape: Any, value: Any, **options: Any) -> Any:
        chosen = {key: options.get(key) or getattr(like, key) for key in ("dtype", "device")}
        is_plain = options.get("layout") in (None, torch.strided) and not options.get("pin_memory")
        if not is_plain:
            return NotImplemented
        return torch.empty(shape, **chosen) if value is None else torch.full(shape, value, **chosen)

    def full_like(like: Tensor, value: Any, memory_format: Any = None, **options: Any) -> Any:
        is_kept = memory_format in (None, torch.preserve_format, torch.contiguous_format)
        row_major = make_contiguous_strides_for(like.shape)
        if not is_kept or not statically_known_true(sym_eq(like.stride(), row_major)):
            return NotImplemented
        return full(like, like.shape, value, **options)

    functions: list[Callable[..., Any]] = [
        full,
        lambda like, shape, **options: full(like, shape, 0, **options),
        lambda like, shape, **options: full(like, shape, 1, **options),
        partial(full, value=None),
        full_like,
        partial(full_like, value=0),
        partial(full_like, value=1),
        partial(full_like, value=None),
    ]
    names = "new_full new_zeros new_ones new_empty full_like zeros_like ones_like empty_like"
    return dict(zip(operators(names), functions, strict=True))
