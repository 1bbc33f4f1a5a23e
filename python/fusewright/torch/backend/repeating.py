"""Lets each region of a backward make for itself what it can have from one saved tensor.

The partitioner recomputes a value once. If two regions read it, the first would store it for the
second, which could as cheaply read the saved tensor that it comes from.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import fx

from .nodes import base_of, is_barrier, is_view, readers_of
from .operations import Operations
from .regions import Region
from .statistics import normalize

aten = torch.ops.aten

_CHEAP = (normalize, aten._to_copy.default, torch.ops.prims.convert_element_type.default)
# Beyond this, the arithmetic would no longer hide behind the reads.
_MAX_REPEATED_NODES = 16


def repeat_shared_results(
    graph: fx.Graph, steps: Sequence[Region | fx.Node], operations: Operations
) -> bool:
    """Whether it changed the graph, which must then be scheduled again."""
    if any(map(is_barrier, graph.nodes)):  # An input may be overwritten.
        return False
    regions = [step for step in steps if isinstance(step, Region)]
    owners = {node: region for region in regions for node in region.nodes}

    @cache
    def cone(node: fx.Node) -> frozenset[fx.Node] | None:
        """The node and all that it depends on, if those are inputs and a few cheap operations."""
        if node.op == "placeholder":
            return frozenset([node])
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        is_cheap = is_pointwise or is_view(node) or node.target in _CHEAP
        if node not in operations.supported or not is_cheap:
            return None
        parts = [part for part in map(cone, node.all_input_nodes) if part]
        whole = frozenset([node]).union(*parts)
        is_small = len(whole) <= _MAX_REPEATED_NODES
        return whole if is_small and len(parts) == len(node.all_input_nodes) else None

    def is_needless(result: fx.Node) -> bool:
        inputs = [x for x in cone(result) or () if x.op == "placeholder"]
        is_for_regions = all(reader in owners for reader in readers_of(result))
        return bool(inputs) and is_for_regions and operations.is_about_one(result, inputs)

    def copy(node: fx.Node, copies: dict[fx.Node, fx.Node]) -> fx.Node:
        if node.op != "placeholder" and node not in copies:
            copies[node] = graph.node_copy(node, lambda operand: copy(operand, copies))
        return copies.get(node, node)

    reads = [
        (region, node, x)
        for region in regions
        for node in region.nodes
        for x in node.all_input_nodes
        if owners.get(base_of(x), region) is not region and cone(x) and is_needless(base_of(x))
    ]
    copies: dict[Region, dict[fx.Node, fx.Node]] = {region: {} for region in regions}
    for region, node, x in reads:
        with graph.inserting_before(node):
            node.replace_input_with(x, copy(x, copies[region]))
    originals = {node for own in copies.values() for node in own}
    graph.eliminate_dead_code(lambda node: node not in originals)
    return bool(reads)
