"""Keeps `interpolate` whole while AOTAutograd traces.

PyTorch would take it apart into indexed reads, whose gradient is a scatter that takes many times as
long as its own kernel. That happens before decompositions are consulted, so an operator of ours
stands in for it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._prims_common import suggest_memory_format
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn.functional import interpolate
from torch.types import Number

from fusewright._aten.table import LOWERINGS, Unsupported
from fusewright._aten.windows import RESAMPLING_MODES

aten = torch.ops.aten

_MODES = RESAMPLING_MODES | {"upsample_bicubic2d": "bicubic"}


def keep_interpolations_whole(module: fx.GraphModule) -> None:
    """Of Dynamo's graph, and of those that it checkpoints."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            for node in part.graph.find_nodes(op="call_function", target=interpolate):
                node.target = _interpolate
                part.recompile()


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    # This checks the arguments and finds the shape, and is dead code if we do not return it.
    theirs: Tensor = interpolate(
        input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    rank = input.ndim - 2
    name = next((x for x, own in _MODES.items() if own == mode and x.endswith(f"{rank}d")), None)
    scales = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * rank
    if scale_factor is None or recompute_scale_factor:
        scales = []
    # Subclasses, `torch.func` and dual tensors have rules only for PyTorch's operators.
    is_plain = type(input) is FunctionalTensor and torch.autograd.forward_ad._current_level < 0
    is_known = all(type(scale) in (int, float) for scale in scales)
    if not (name and is_plain and is_known and input.is_floating_point()) or antialias:
        return theirs
    options = [bool(align_corners)] * ("nearest" not in mode) + list(map(float, scales))
    y: Tensor = resample(input.to(theirs.dtype), name, theirs.shape[2:], [], options)
    return y


def _arguments(size: Any, shape: Any, options: Any) -> list[Any]:
    return [size, *([shape] if shape else []), *options]


@torch.library.custom_op("fusewright::resample", mutates_args=())
def resample(
    x: Tensor, name: str, size: Sequence[int], shape: Sequence[int], options: Sequence[Number]
) -> Tensor:
    """ATen's operator of that name. Only a backward has the `shape` of its forward's input."""
    y: Tensor = getattr(aten, name).default(x, *_arguments(size, shape, options))
    return y.contiguous(memory_format=suggest_memory_format(x))


@resample.register_fake
def _(x: Tensor, name: str, size: Any, shape: Any, options: Any) -> Tensor:
    return torch.empty(
        shape or (*x.shape[:2], *size),
        dtype=x.dtype,
        device=x.device,
        memory_format=suggest_memory_format(x),
    )


def _remember(ctx: Any, inputs: Any, output: Tensor) -> None:
    x, name, size, _, options = inputs
    ctx.arguments = f"{name}_backward", size, x.shape, options


def _gradients(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    return resample(dy, *ctx.arguments), None, None, None, None


def _lowering(result: Any, x: Any, name: str, *arguments: Any) -> Any:
    if lowering := LOWERINGS.get(getattr(aten, name).default):
        return lowering(result, x, *_arguments(*arguments))
    raise Unsupported("not a supported operation")


resample.register_autograd(_gradients, setup_context=_remember)
LOWERINGS[torch.ops.fusewright.resample.default] = _lowering
