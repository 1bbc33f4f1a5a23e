"""Trims the host's work between kernels, which is what bounds a small model's step."""

from collections import defaultdict
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from fusewright._aten import DTYPES

from .interleaving import mm_interleaved, multiply
from .nodes import example_of, returned_nodes
from .simplify import RESHAPES

aten = torch.ops.aten

_RESTRIDES = (
    *RESHAPES,
    aten.alias.default,
    aten.expand.default,
    aten.permute.default,
    aten.select.int,
    aten.slice.Tensor,
    aten.squeeze.dim,
    aten.t.default,
    aten.transpose.int,
    aten.unsqueeze.default,
)
_PRODUCTS = (aten.addmm.default, aten.bmm.default, aten.mm.default, mm_interleaved)

_guards: Any = torch._C._dynamo.guards
reinterpret = _guards._reinterpret_tensor

# These take the same arguments, and are quicker to call than the same through `torch.ops`.
_DIRECT: dict[Any, Any] = {
    aten.addmm.default: torch.addmm,
    aten.bmm.default: torch.bmm,
    aten.convolution.default: torch.convolution,
    aten.expand.default: torch.Tensor.expand,
    aten.mm.default: torch.mm,
    aten.permute.default: torch.permute,
    aten.t.default: torch.t,
    aten.transpose.int: torch.transpose,
    aten.view.default: torch.Tensor.view,
    mm_interleaved: multiply,
}


def restride_views(graph: fx.Graph, exact: set[fx.Node]) -> None:
    """Makes each chain of views in one call, which skips PyTorch's dispatcher.

    That needs static shapes, and a base whose strides are `exact`ly those that were traced.
    """
    bases = {node: node for node in exact}
    bases |= {node: node for node in graph.nodes if node.target in _PRODUCTS}
    returned = returned_nodes(graph)
    for node in list(graph.nodes):
        if node.target is reinterpret:
            bases[node] = node
        if node.target not in _RESTRIDES or node.args[0] not in bases or node in returned:
            continue
        base = bases[node.args[0]]
        view, whole = example_of(node), example_of(base)
        if view is None or whole is None:
            continue
        if view.dtype not in DTYPES or view.layout != torch.strided or view.is_neg():
            continue
        bases[node] = base
        layout = tuple(view.shape), view.stride(), view.storage_offset() - whole.storage_offset()
        if all(type(n) is int for n in tree_leaves((layout, whole.stride()))):
            node.target, node.args, node.kwargs = reinterpret, (base, *layout), {}
    graph.eliminate_dead_code(
        lambda node: node.target is not reinterpret and node.target not in _RESTRIDES
    )


def batch_copies(graph: fx.Graph, fresh: set[fx.Node]) -> None:
    """The updates of inputs that end a graph, such as running statistics, share a launch.

    Their order does not matter so long as each source is `fresh` memory, and so no one's target.
    """
    output = graph.output_node()
    batches: defaultdict[Any, list[fx.Node]] = defaultdict(list)
    node = output.prev
    while node.target is aten.copy_.default and node.args[1] in fresh and not node.users:
        target = example_of(node.all_input_nodes[0])
        batches[target.dtype, target.device].append(node)
        node = node.prev
    for batch in batches.values():
        targets, sources = ([copy.args[at] for copy in batch] for at in (0, 1))
        with graph.inserting_before(output):
            graph.call_function(torch._foreach_copy_, (targets, sources))
        for copy in batch:
            graph.erase_node(copy)


def call_directly(graph: fx.Graph) -> None:
    for node in graph.nodes:
        node.target = _DIRECT.get(node.target, node.target)
