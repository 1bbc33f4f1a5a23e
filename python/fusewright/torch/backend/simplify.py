"""Takes out of an ATen graph the views that change nothing, and work that is done twice."""

from typing import Any

import torch
from torch import fx

from fusewright._aten import lowering_for

from .nodes import example_of, is_barrier, readers_of, returned_nodes

aten = torch.ops.aten

RESHAPES = (aten.view.default, aten._unsafe_view.default)
_ALIASES = (aten.detach.default, aten.alias.default)


def shorten_views(graph: fx.Graph) -> None:
    """Skips views that change nothing, or that the next one undoes. The unread are never made."""

    def only_reads(user: fx.Node) -> bool:
        """The others must get an object of their own, whose shape can be changed in place."""
        return user.op != "output" and not is_barrier(user)

    for node in graph.nodes:
        source: Any = node.args[0] if node.args else None
        if node.target in _ALIASES:
            node.replace_all_uses_with(source, only_reads)
        elif node.target is aten.t.default and source.target is aten.t.default:
            node.replace_all_uses_with(source.args[0], only_reads)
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
            if is_barrier(node):
                expressions.clear()
            continue
        arguments = fx.node.map_arg((node.args, node.kwargs), lambda operand: f"%{names[operand]}")
        names[node] = expressions.setdefault(f"{node.target}{arguments}", position)
        if node in returned or not torch.is_tensor(example_of(node)):
            continue
        if names[node] in stored:
            node.replace_all_uses_with(stored[names[node]])
        elif not all(lowering_for(reader.target) for reader in readers_of(node)):
            stored[names[node]] = node
    graph.eliminate_dead_code(lambda node: not lowering_for(node.target))
