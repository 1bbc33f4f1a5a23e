"""Trims the host's work between kernels, which is what bounds a small model's step."""

from collections import defaultdict
from typing import Any

import torch
from torch import fx

aten = torch.ops.aten

_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_ALIASES = (aten.detach.default, aten.alias.default)

# These take the same arguments, and are quicker to call than the same through `torch.ops`.
_DIRECT: dict[Any, Any] = {
    aten.addmm.default: torch.addmm,
    aten.bmm.default: torch.bmm,
    aten.expand.default: torch.Tensor.expand,
    aten.mm.default: torch.mm,
    aten.permute.default: torch.permute,
    aten.t.default: torch.t,
    aten.transpose.int: torch.transpose,
    aten.view.default: torch.Tensor.view,
}


def shorten_views(graph: fx.Graph) -> None:
    """Skips views that change nothing, or that the next one undoes. The unread are never made."""
    for node in graph.nodes:
        source: Any = node.args[0] if node.args else None
        if node.target in _ALIASES:
            node.replace_all_uses_with(source, lambda user: user.op != "output")
        elif node.target is aten.t.default and source.target is aten.t.default:
            node.replace_all_uses_with(source.args[0])
        elif node.target in _RESHAPES and source.target in _RESHAPES:
            node.update_arg(0, source.args[0])
    graph.eliminate_dead_code(lambda node: not getattr(node.target, "is_view", False))


def batch_copies(graph: fx.Graph, fresh: set[fx.Node]) -> None:
    """The updates of inputs that end a graph, such as running statistics, share a launch.

    Their order does not matter so long as each source is `fresh` memory, and so no one's target.
    """
    output = graph.output_node()
    batches: defaultdict[Any, list[fx.Node]] = defaultdict(list)
    node = output.prev
    while node.target is aten.copy_.default and node.args[1] in fresh and not node.users:
        batches[node.meta["val"].dtype, node.meta["val"].device].append(node)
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
