"""Takes out of an ATen graph the views that change nothing, and work that is done twice."""

from typing import Any

import torch
from torch import fx

from fusewright._aten import lowering_for

from .operations import is_view, writes_memory

aten = torch.ops.aten

RESHAPES = (aten.view.default, aten._unsafe_view.default)
_ALIASES = (aten.detach.default, aten.alias.default)


def shorten_views(graph: fx.Graph) -> None:
    """Skips views that change nothing, or that the next one undoes. The unread are never made."""
    for node in graph.nodes:
        source: Any = node.args[0] if node.args else None
        if node.target in _ALIASES:
            node.replace_all_uses_with(source, lambda user: user.op != "output")
        elif node.target is aten.t.default and source.target is aten.t.default:
            node.replace_all_uses_with(source.args[0])
        elif node.target in RESHAPES and source.target in RESHAPES:
            node.update_arg(0, source.args[0])
    graph.eliminate_dead_code(lambda node: not getattr(node.target, "is_view", False))


def share_repeats(graph: fx.Graph) -> None:
    """What PyTorch reads is stored, so it need not be made twice, as each layer's mask would be."""
    names: dict[fx.Node, int] = {}
    expressions: dict[str, int] = {}
    stored: dict[int, fx.Node] = {}
    returned = returned_nodes(graph)
    for position, node in enumerate(graph.nodes):
        names[node] = position
        if not lowering_for(node.target):
            if writes_memory(node):
                expressions.clear()
            continue
        arguments = fx.node.map_arg((node.args, node.kwargs), lambda operand: f"%{names[operand]}")
        names[node] = expressions.setdefault(f"{node.target}{arguments}", position)
        if node in returned or not torch.is_tensor(node.meta["val"]):
            continue
        if names[node] in stored:
            node.replace_all_uses_with(stored[names[node]])
        elif _is_read_by_pytorch(node):
            stored[names[node]] = node
    graph.eliminate_dead_code(lambda node: not lowering_for(node.target))


def _is_read_by_pytorch(node: fx.Node) -> bool:
    return any(
        _is_read_by_pytorch(user) if is_view(user) else not lowering_for(user.target)
        for user in node.users
    )


def returned_nodes(graph: fx.Graph) -> set[fx.Node]:
    """The nodes whose memory the caller gets, or that something overwrites."""
    found: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if node.op == "output" or writes_memory(node) or (node in found and is_view(node)):
            found.update(node.all_input_nodes)
    return found
