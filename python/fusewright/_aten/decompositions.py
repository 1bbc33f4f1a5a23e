"""The operators that are traced as their parts, nearly all by PyTorch's own definitions.

The parts fuse, and so cost no more than the whole. Where we could not take them, because of a type
or a size that depends on data, the operator stays whole.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.fx.experimental.symbolic_shapes import (
    has_free_unbacked_symbols,
)
from torch.utils._pytree import tree_leaves

from . import losses, quantization
from .table import DTYPES, LOWERINGS, lowering_for, operators

aten = torch.ops.aten

Decompositions = dict[Any, Callable[..., Any]]

_BY_PYTORCH = """
    _batch_norm_no_update _batch_norm_with_update_functional batch_norm_backward _fused_rms_norm
    _fused_rms_norm_backward _log_softmax _log_softmax_backward_data _safe_softmax renorm
    _weight_norm_interface

    _prelu_kernel _prelu_kernel_backward celu elu_backward glu glu_backward hardshrink hardtanh
    hardtanh_backward leaky_relu_backward log_sigmoid_backward log_sigmoid_forward sigmoid_backward
    softshrink tanh_backward threshold

    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss
    huber_loss_backward mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward
    soft_margin_loss soft_margin_loss_backward

    addcdiv addcmul addr aminmax count_nonzero deg2rad dist frac heaviside logaddexp2 logit
    logit_backward nansum rad2deg sinc special_entr special_xlog1py xlogy

    _chunk_cat _reshape_alias alias_copy channel_shuffle diag_embed diagonal_copy expand_copy
    linspace narrow_copy permute_copy rot90 squeeze_copy t_copy trace transpose_copy tril triu
    unsafe_split unsafe_split_with_sizes unsqueeze_copy zero
"""
# Where a list operator does not bear the name of what it does to each tensor.
_FOR_EACH = {"maximum": "clamp_min", "minimum": "clamp_max", "norm": "linalg_vector_norm"}


def decompositions() -> Decompositions:
    """Each may return NotImplemented, which leaves the operator whole."""
    return {key: parts for key, parts in _every().items() if key not in LOWERINGS}


def can_take(*arguments: Any) -> bool:
    """Whether our kernels can work on these arguments of an operator."""
    leaves = tree_leaves(arguments)
    tensors = [x for x in leaves if isinstance(x, Tensor)]
    dtypes = [x.dtype for x in tensors] + [x for x in leaves if isinstance(x, torch.dtype)]
    return all(dtype in DTYPES for dtype in dtypes) and all(
        x.device.type in ("cpu", "cuda", "meta")
        and x.layout == torch.strided
        and not has_free_unbacked_symbols(x)
        for x in tensors
    )


def where_possible(parts: Callable[..., Any]) -> Callable[..., Any]:
    def decomposition(*args: Any, **kwargs: Any) -> Any:
        return parts(*args, **kwargs) if can_take(args, kwargs) else NotImplemented

    return decomposition


@cache
def _every() -> Decompositions:
    every = get_decompositions([getattr(aten, name) for name in _BY_PYTORCH.split()])
    every |= _of_lists() | quantization.DECOMPOSITIONS
    for own in (losses.nll_loss_forward, losses.nll_loss_backward):
        names = f"{own.__name__} {own.__name__.replace('loss', 'loss2d')}"
        every |= dict.fromkeys(operators(names), own)
    return {
        operator: where_possible(parts)
        for operator, parts in every.items()
        if isinstance(operator, torch._ops.OpOverload) and not operator._schema.is_mutable
    }


def _of_lists() -> Decompositions:
    """Each `_foreach_` operator whose single form we have. Its tensors then share our launches."""
    found: Decompositions = {}
    for name in dir(torch):
        own = name.removeprefix("_foreach_")
        single = getattr(aten, _FOR_EACH.get(own, own), None) if own != name else None
        if single is None or name.endswith("_"):
            continue
        if own in _BY_PYTORCH.split() or any(map(lowering_for, _overloads(single))):
            packet = getattr(aten, name)
            found |= {each: partial(_for_each, each, single) for each in _overloads(packet)}
    found[aten._foreach_copy.default] = partial(_for_each, aten._foreach_copy.default, aten.copy)
    return found


def _overloads(packet: Any) -> list[Any]:
    return [getattr(packet, name) for name in packet.overloads()]


def _for_each(operator: Any, single: Any, *args: Any, **kwargs: Any) -> Any:
    names = [argument.name for argument in operator._schema.arguments]
    given = dict(zip(names, args, strict=False)) | kwargs
    if "scalars" in given and "tensor1" in given:
        if isinstance(given["scalars"], Tensor):  # Numbers in a tensor on the host.
            return NotImplemented
        given["value"] = given.pop("scalars")
    count = max(len(x) for x in given.values() if isinstance(x, list | tuple))
    results = []
    for at in range(count):
        own = {key: x[at] if isinstance(x, list | tuple) else x for key, x in given.items()}
        options = {key: own.pop(key) for key in ("alpha", "value", "dtype") if key in own}
        results.append(single(*own.values(), **options))
    return results
