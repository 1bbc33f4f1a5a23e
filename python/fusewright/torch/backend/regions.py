"""Groups the operations that we can run into regions, each of which becomes one call.

PyTorch's operations keep their order. Ours only move along that order to where their inputs exist
and nothing has yet read their results, so no cycle between regions can arise. Nothing moves across
a barrier.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import getitem

import torch
from torch import fx

from .nodes import is_barrier, is_check, is_number, launches
from .operations import Operations


@dataclass(eq=False)
class Region:
    nodes: list[fx.Node]
    device: torch.device
    position: int
    """It runs in place of the node of this index."""
    is_open: bool = True
    """Nothing outside has read it yet, so it can still wait for a later node."""


def schedule(graph: fx.Graph, operations: Operations) -> list[Region | fx.Node]:
    """The regions and the nodes that stay with PyTorch, in the order in which they must run."""
    nodes = out_of_the_way(graph.nodes, operations)
    positions = {node: position for position, node in enumerate(nodes)}
    regions = _move_up(join_readers(nodes, operations), positions, operations)
    steps: dict[int, Region | fx.Node] = {region.position: region for region in regions}
    steps |= {at: node for node, at in positions.items() if operations.is_left(node)}
    for region in regions:
        region.nodes.sort(key=positions.__getitem__)
    return [steps[position] for position in sorted(steps)]


def times_of(steps: Sequence[Region | fx.Node]) -> dict[fx.Node, int]:
    """The step in which each node runs. Those that are repeated have none."""
    times: dict[fx.Node, int] = {}
    for time, step in enumerate(steps):
        times |= dict.fromkeys(step.nodes if isinstance(step, Region) else [step], time)
    return times


def out_of_the_way(nodes: Iterable[fx.Node], operations: Operations) -> list[fx.Node]:
    """An order in which the host's bookkeeping and the checks of data divide no region.

    Constants and arithmetic on sizes come first. A check waits until PyTorch next runs something,
    since our kernels are safe on any data.
    """
    first: dict[fx.Node, None] = {}
    rest: list[fx.Node] = []
    checks: list[fx.Node] = []
    for node in nodes:
        on_sizes = is_number(node) and all(
            x in first and is_number(x) for x in node.all_input_nodes
        )
        if (
            node.op in ("placeholder", "get_attr")
            or operations.sizes.is_derived(node)
            or (on_sizes and not is_barrier(node))
        ):
            first[node] = None
        elif is_check(node):
            checks.append(node)
        elif operations.is_left(node):
            rest += [*checks, node]
            checks.clear()
        else:
            rest.append(node)
    return [*first, *rest, *checks]


def join_readers(nodes: Sequence[fx.Node], operations: Operations) -> list[Region]:
    """Each operation takes over the open regions that it reads."""
    owners: dict[fx.Node, Region] = {}
    since_barrier: list[Region] = []
    for position, node in enumerate(nodes):
        if node in owners or operations.is_repeated(node):
            continue
        if is_barrier(node):
            while since_barrier:
                since_barrier.pop().is_open = False
        producers = dict.fromkeys(owners[x] for x in operations.sources(node) if x in owners)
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
        since_barrier.append(joined[-1])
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
    """A region joins an earlier one if its inputs are ready there, and that saves something.

    Joining one that makes or reads its input saves traffic. That is how a bias gradient, which comes
    after the matrix products, is summed where dy is made. Joining the one before saves a call, and
    lets the compiler share a launch between them.
    """
    barriers = [0, *(at for node, at in positions.items() if is_barrier(node))]
    pytorchs = [at for node, at in positions.items() if operations.is_left(node) and launches(node)]
    available = dict(positions)
    holders: defaultdict[fx.Node, list[Region]] = defaultdict(list)
    made = {node for region in regions for node in region.nodes}
    kept: list[Region] = []
    for region in regions:
        members = set(region.nodes)
        sources = {x for node in region.nodes for x in operations.sources(node)} - members
        last_barrier = barriers[bisect(barriers, region.position) - 1]
        ready = max([last_barrier, *(available[source] for source in sources)])
        # Running early keeps results alive for longer, which sharing a small input does not repay.
        most = max(map(operations.elements, sources), default=0)
        shared = [x for x in sources if x in made or operations.elements(x) == most]
        hosts = [host for source in shared for host in holders[source]]
        hosts = [host for host in hosts if host.position >= ready and host.device == region.device]
        if not hosts and kept and kept[-1].position >= ready and kept[-1].device == region.device:
            is_adjacent = bisect(pytorchs, kept[-1].position) == bisect(pytorchs, region.position)
            if is_adjacent or max(map(operations.elements, region.nodes)) <= most:
                hosts = kept[-1:]
        host = max(hosts, key=lambda host: host.position, default=region)
        for node in [*region.nodes, *shared]:
            holders[node].append(host)
        available |= dict.fromkeys(region.nodes, host.position)
        if host is region:
            kept.append(region)
        else:
            host.nodes += region.nodes
    return kept
