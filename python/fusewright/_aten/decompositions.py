"""The operators that are traced as their parts, by PyTorch's own definitions."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import get_decompositions

from .table import LOWERINGS

_BY_PYTORCH = """
    _fused_rms_norm _fused_rms_norm_backward _log_softmax _log_softmax_backward_data _safe_softmax
    addcdiv addcmul elu_backward glu glu_backward hardtanh hardtanh_backward leaky_relu_backward
    lerp log_sigmoid_backward log_sigmoid_forward mse_loss mse_loss_backward nan_to_num
    native_group_norm_backward sigmoid_backward stack tanh_backward tril triu
"""


@cache
def _by_pytorch() -> dict[Any, Callable[..., Any]]:
    return get_decompositions([getattr(torch.ops.aten, name) for name in _BY_PYTORCH.split()])


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Each may return NotImplemented, which leaves the operator whole."""
    return {key: parts for key, parts in _by_pytorch().items() if key not in LOWERINGS}
