"""What AOTAutograd is to trace as its parts: the table's decompositions, and the back end's own."""

from collections.abc import Callable
from typing import Any

import torch

from fusewright import _aten

from . import losses, products
from .dropout import native_dropout, native_dropout_backward

aten = torch.ops.aten


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        **_aten.decompositions(),
        aten.native_dropout.default: native_dropout,
        aten.native_dropout_backward.default: native_dropout_backward,
        aten.nll_loss_forward.default: losses.nll_loss_forward,
        aten.nll_loss_backward.default: losses.nll_loss_backward,
        aten.mm.default: products.mm,
        aten.addmm.default: products.addmm,
    }
