"""The mean and the inverse deviation that a norm's forward hands to its backward.

They are kept in f32, where PyTorch may trace them in 16 bits. And the norm's result is written as a
function of them, so that a backward can make it again without reducing anything.
"""

from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_map, tree_map_only

from fusewright._aten.table import LOWERINGS

from .nodes import example_of
from .operations import Operations
from .simplify import RESHAPES

aten = torch.ops.aten

# For each forward, its kind and the position of its weight, which its bias follows.
NORMS = {
    aten.native_layer_norm.default: ("layer", 2),
    aten.native_group_norm.default: ("group", 1),
    aten._native_batch_norm_legit.no_stats: ("batch", 1),
    aten._native_batch_norm_legit_functional.default: ("batch", 1),
}
_BACKWARDS = (
    aten.native_layer_norm_backward.default,
    aten.native_group_norm_backward.default,
    aten.native_batch_norm_backward.default,
)


def _normalize(x: Any, mean: Any, rstd: Any, weight: Any, bias: Any, kind: str) -> Any:
    """For tensors and for traced values."""
    shape, ones = x.shape, [1] * (x.ndim - 2)
    if kind == "batch":
        mean, rstd = mean.reshape(shape[1], *ones), rstd.reshape(shape[1], *ones)
    if kind == "group":
        x = x.reshape(*mean.shape, shape[1] // mean.shape[1], *shape[2:])
        mean, rstd = mean.reshape(*mean.shape, 1, *ones), rstd.reshape(*rstd.shape, 1, *ones)
    y = ((x - mean) * rstd).reshape(shape)
    if weight is not None:
        y = y * (weight if kind == "layer" else weight.reshape(shape[1], *ones))
    if bias is not None:
        y = y + (bias if kind == "layer" else bias.reshape(shape[1], *ones))
    return y


@torch.library.custom_op("fusewright::normalize", mutates_args=())
def _in_pytorch(
    x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None, bias: Tensor | None, kind: str
) -> Tensor:
    """Runs only where a region cannot."""
    y: Tensor = _normalize(x, mean, rstd, weight, bias, kind)
    return y.to(x.dtype)


normalize: Any = torch.ops.fusewright.normalize.default
LOWERINGS[normalize] = lambda result, *args: result.converted(_normalize(*args))


def expose_statistics(joint: fx.Graph, operations: Operations) -> None:
    for node in joint.nodes:
        if node.target is aten.native_batch_norm_backward.default and node.args[7]:
            node.args = (*node.args[:3], None, None, *node.args[5:])  # The running statistics.
        if node.target not in NORMS or node not in operations.supported:
            continue
        parts = {user.args[1]: user for user in node.users if user.target is getitem}
        # A batch norm that is not training has no statistics of its own.
        is_training = next((x for x in node.args if isinstance(x, bool)), True)
        if len(parts) == len(node.users) and {1, 2} <= parts.keys() and is_training:
            for statistic in (parts[1], parts[2]):
                _widen(statistic, operations)
            if 0 in parts:
                kind, at = NORMS[node.target]
                y = parts[0]
                y.target = normalize
                y.args = (node.args[0], parts[1], parts[2], *node.args[at : at + 2], kind)
                node.append(parts[1])
                node.append(parts[2])


def _widen(statistic: fx.Node, operations: Operations) -> None:
    norm, narrow = statistic.all_input_nodes[0], example_of(statistic)
    if narrow.itemsize != 2:
        return

    def wants_narrow(user: fx.Node) -> bool:
        return user.target not in _BACKWARDS or user not in operations.supported

    if readers := list(filter(wants_narrow, statistic.users)):
        with statistic.graph.inserting_after(statistic):
            rounded = statistic.graph.call_function(
                torch.ops.prims.convert_element_type.default, (statistic, narrow.dtype)
            )
        rounded.meta = dict(statistic.meta)
        statistic.replace_all_uses_with(rounded, readers.__contains__)
    statistic.meta["val"] = narrow.float()
    norm.meta["val"] = tuple(
        example_of(statistic) if at == statistic.args[1] else x
        for at, x in enumerate(example_of(norm))
    )


def restore_norms(graph: fx.Graph) -> None:
    """Where the norm itself runs, its own result serves."""
    for node in graph.find_nodes(op="call_function", target=normalize):
        mean = node.all_input_nodes[1]
        if mean.target is getitem:
            node.target, node.args = getitem, (mean.args[0], 0)
    graph.eliminate_dead_code(lambda node: node.target is not getitem)


def run_in_pytorch(node: fx.Node, args: Any, kwargs: Any) -> Any:
    """Calls the node's operator. PyTorch's norms take wide statistics only with wide operands."""
    operator: Any = torch.reshape if node.target in RESHAPES else node.target
    if operator not in NORMS and operator not in _BACKWARDS:
        return operator(*args, **kwargs)
    wide = tree_map_only(Tensor, lambda x: x.to(torch.promote_types(x.dtype, torch.float32)), args)
    return tree_map(
        lambda x, example: None if example is None else x.to(example.dtype),
        tuple(operator(*wide, **kwargs)),
        tuple(example_of(node)),
    )
