"""Takes masks that need not be read out of attention, before PyTorch chooses its kernel.

While it is being compiled, a model cannot look at its mask, so it spells out even a plain causal
one. That rules out the fastest kernels, and has the others visit every pair of positions.
"""

import math
from functools import cache
from operator import setitem
from typing import Any

import torch
from torch import Tensor, fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
# These may write to an argument without counting up its version.
_OPAQUE = (torch._ops.OperatorBase, torch._ops.OpOverloadPacket)


class _NotConstant(Exception):
    pass


class _RefusingDraws(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise _NotConstant
        return func(*args, **(kwargs or {}))


def drop_plain_masks(module: fx.GraphModule) -> None:
    """Of Dynamo's graph. A mask goes if no input affects it, and it is causal or hides nothing."""
    allowed_by = cache(_allowed_by)
    attention = torch.nn.functional.scaled_dot_product_attention
    for node in module.graph.find_nodes(op="call_function", target=attention):
        arguments = dict(zip(_PARAMETERS, node.args, strict=False)) | node.kwargs
        mask = arguments.pop("attn_mask", None)
        if mask is None or arguments.get("is_causal") or (allowed := allowed_by(mask)) is None:
            continue
        if not allowed.all():
            lengths = [_example(arguments[name]).shape[-2] for name in ("query", "key")]
            is_whole = all(type(n) is int for n in lengths) and lengths == [*allowed.shape[-2:]]
            if not is_whole or not torch.equal(allowed, torch.ones_like(allowed).tril()):
                continue
            arguments["is_causal"] = True
        node.args, node.kwargs = (), arguments
    module.recompile()


def _allowed_by(mask: fx.Node) -> Tensor | None:
    """The pairs of positions that may attend, if that is all the mask says and it never changes."""
    try:
        value = _constant_value(mask)
    except _NotConstant:
        return None
    if value.dtype is torch.bool:
        return value
    allowed = value == 0
    return allowed if not value.requires_grad and (allowed | (value == -math.inf)).all() else None


def _constant_value(target: fx.Node) -> Tensor:
    needed = {target}
    for node in reversed(target.graph.nodes):
        if node in needed:
            if not _is_plain_call(node) or "example_value" not in node.meta:
                raise _NotConstant
            needed.update(node.all_input_nodes)
    if _may_be_written(needed, target.graph):
        raise _NotConstant
    values: dict[fx.Node, Any] = {}
    for node in filter(needed.__contains__, target.graph.nodes):
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        call: Any = node.target
        if node.op == "call_method":
            call, args = getattr(args[0], call), args[1:]
        with _RefusingDraws():  # type: ignore[no-untyped-call]
            values[node] = call(*args, **kwargs)
        # As under an autocast that the graph itself enters.
        if getattr(values[node], "dtype", None) != getattr(_example(node), "dtype", None):
            raise _NotConstant
    value: Tensor = values[target]
    return value


def _may_be_written(nodes: set[fx.Node], graph: fx.Graph) -> bool:
    """Whether anything in the graph could change the nodes' memory, through whichever view."""
    memory = {storage for node in nodes for storage in _storages(node)}
    return any(
        tensor._version > 0 or not all(u.op == "output" or _is_plain_call(u) for u in node.users)
        for node in graph.nodes
        for storage, tensor in _storages(node).items()
        if storage in memory
    )


def _storages(node: fx.Node) -> dict[StorageWeakRef, Tensor]:
    tensors = filter(torch.is_tensor, tree_leaves(_example(node)))
    return {StorageWeakRef(x.untyped_storage()): x for x in tensors if torch._C._has_storage(x)}


def _is_plain_call(node: fx.Node) -> bool:
    is_call = node.op in ("call_function", "call_method")
    return is_call and node.target is not setitem and not isinstance(node.target, _OPAQUE)


def _example(node: fx.Node) -> Any:
    return node.meta.get("example_value")
