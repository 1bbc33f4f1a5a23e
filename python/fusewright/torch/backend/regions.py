"""Groups the operations that we can run into regions, each of which becomes one call.

PyTorch's operations keep their order. Ours only move along that order to where their inputs exist
and nothing has yet read their results, so no cycle between regions can arise.
"""

from collections import defaultdict
from dataclasses import dataclass
from operator import getitem

import torch
from torch import fx

from .operations import Operations, writes_memory


@dataclass(eq=False)
class Region:
    nodes: list[fx.Node]
    device: torch.device
    position: int
    """It runs in place of the graph's node of this index."""
    is_open: bool = True
    """Nothing outside has read it yet, so it can still wait for a later node."""


def schedule(graph: fx.Graph, operations: Operations) -> list[Region | fx.Node]:
    """The regions and the nodes that stay with PyTorch, in the order in which they must run."""
    positions = {node: position for position, node in enumerate(graph.nodes)}
    regions = _join_readers(graph, operations)
    regions = _move_up(regions, positions, operations)
    steps: dict[int, Region | fx.Node] = {region.position: region for region in regions}
    for node, position in positions.items():
        if node not in operations.supported and not operations.is_repeated(node):
            steps[position] = node
    for region in regions:
        region.nodes.sort(key=positions.__getitem__)
    return [steps[position] for position in sorted(steps)]


def _join_readers(graph: fx.Graph, operations: Operations) -> list[Region]:
    """Each operation takes over the open regions that it reads."""
    owners: dict[fx.Node, Region] = {}
    for position, node in enumerate(graph.nodes):
        if node in owners or operations.is_repeated(node):
            continue
        read = owners if writes_memory(node) else operations.sources(node)
        producers = dict.fromkeys(owners[source] for source in read if source in owners)
        operation = operations.supported.get(node)
        joined = []
        for producer in producers:
            if operation and producer.is_open and producer.device == operation.device:
                joined.append(producer)
            else:
                producer.is_open = False
        if not operation:
            continue
        # A tuple cannot pass between regions, so its elements come along.
        elements = [user for user in node.users if user.target is getitem]
        joined.append(Region([node, *elements], operation.device, position))
        owners |= dict.fromkeys(joined[-1].nodes, joined[-1])
        region = max(joined, key=lambda part: len(part.nodes))
        region.position = position
        for part in joined:
            if part is not region:
                region.nodes += part.nodes
                owners |= dict.fromkeys(part.nodes, region)
    return sorted(set(owners.values()), key=lambda region: region.position)


def _move_up(
    regions: list[Region], positions: dict[fx.Node, int], operations: Operations
) -> list[Region]:
    """A region joins an earlier one that makes or reads its input, if its other inputs are ready.

    That is how a bias gradient, which comes after the matrix products, is summed where dy is made.
    """
    writes = [position for node, position in positions.items() if writes_memory(node)]
    available = dict(positions)
    holders: defaultdict[fx.Node | None, list[Region]] = defaultdict(list)
    made = {node for region in regions for node in region.nodes}
    kept = []
    for region in regions:
        sources = {source for node in region.nodes for source in operations.sources(node)}
        sources -= set(region.nodes)
        last_write = max((at for at in writes if at < region.position), default=0)
        ready = max([last_write, *(available[source] for source in sources)])
        # Running early keeps results alive for longer, which sharing a small input does not repay.
        most = max(map(operations.elements, sources), default=0)
        shared: list[fx.Node | None] = [
            source for source in sources if source in made or operations.elements(source) == most
        ]
        if most == 1 and all(operations.supported[node].is_scalar for node in region.nodes):
            shared.append(None)  # Counters, such as each batch norm's, all share one call.
        hosts = [
            host
            for source in shared
            for host in holders[source]
            if host.position >= ready and host.device == region.device
        ]
        host = max(hosts, key=lambda host: host.position, default=region)
        for node in [*region.nodes, *shared]:
            holders[node].append(host)
        available |= dict.fromkeys(region.nodes, host.position)
        if host is region:
            kept.append(region)
        else:
            host.nodes += region.nodes
    return kept
