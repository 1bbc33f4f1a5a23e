"""Operations that AOTAutograd is to trace as their parts.

Either we have no lowering for the whole, or the partitioner does not know that it fuses, and would
save its operands for the backward in place of recomputing them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import get_decompositions

from . import losses, products
from .dropout import native_dropout, native_dropout_backward

aten = torch.ops.aten

_BY_PYTORCH = """
    _fused_rms_norm _fused_rms_norm_backward _log_softmax _log_softmax_backward_data _safe_softmax
    addcdiv addcmul elu_backward glu glu_backward hardtanh hardtanh_backward leaky_relu_backward
    lerp log_sigmoid_backward log_sigmoid_forward mse_loss mse_loss_backward nan_to_num
    native_group_norm_backward sigmoid_backward stack tanh_backward tril triu
"""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        **get_decompositions([getattr(aten, name) for name in _BY_PYTORCH.split()]),
        aten.native_dropout.default: native_dropout,
        aten.native_dropout_backward.default: native_dropout_backward,
        aten.nll_loss_forward.default: losses.nll_loss_forward,
        aten.nll_loss_backward.default: losses.nll_loss_backward,
        aten.mm.default: products.mm,
        aten.addmm.default: products.addmm,
    }
