"""Lowers a graph's peak memory, by letting a region write a result over an input that dies there.

A kernel that works in place is allowed fewer tricks, so this is done only at the peak, and for
indexed writes, which then touch only what they address.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from operator import getitem

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from .interleaving import mm_interleaved
from .nodes import base_of, example_of, name_of, readers_of, returned_nodes
from .operations import Operations
from .regions import Region, times_of
from .sizes import expression_of
from .updates import has_views_in_pytorch

# Smaller tensors are not worth the longer call.
MIN_BYTES = 4 << 20
_INDEXED_WRITES = (
    "index_copy",
    "index_put",
    "index_add",
    "index_fill",
    "scatter",
    "embedding_dense",
)

Pairs = list[tuple[fx.Node, fx.Node]]
"""A result of a region, and an input whose memory it might take."""


def find_reuses(
    graph: fx.Graph, steps: Sequence[Region | fx.Node], operations: Operations, is_backward: bool
) -> dict[Region, Pairs]:
    times, returned = times_of(steps), returned_nodes(graph)
    donated = _donated(graph) if is_backward else set()
    deaths: dict[fx.Node, int] = {}
    changes = [0] * (len(steps) + 2)
    for node, born in times.items():
        death = max((times.get(reader, born) for reader in readers_of(node)), default=born)
        is_own = node.op == "call_function" and base_of(node) is node and death > born
        if torch.is_tensor(example_of(node)) and (is_own or node in donated):
            deaths[node] = len(steps) if node in returned else death
            changes[born] += operations.bytes(node)
            changes[deaths[node] + 1] -= operations.bytes(node)
    live = list(accumulate(changes))
    found: dict[Region, Pairs] = {}
    lowered = list(live)
    for time, region in enumerate(steps):
        if isinstance(region, Region):
            results = [node for node in region.nodes if node in deaths]
            sources = dict.fromkeys(x for node in region.nodes for x in operations.sources(node))
            free = [x for x in sources if deaths.get(x) == time and _is_spare(x, operations)]
            found[region] = [(y, x) for y in results for x in free if _memory(x) == _memory(y)]
            shared = Counter(map(_memory, results)) & Counter(map(_memory, free))
            sizes = {_memory(x): operations.bytes(x) for x in free}
            lowered[time] -= sum(map(sizes.__getitem__, shared.elements()))
    peak = max(lowered)
    return {
        region: pairs
        for region, pairs in found.items()
        if live[times[region.nodes[0]]] > peak or any(map(_is_indexed_write, region.nodes))
    }


def _is_indexed_write(node: fx.Node) -> bool:
    return any(word in name_of(node) for word in _INDEXED_WRITES)


def _donated(backward: fx.Graph) -> set[fx.Node]:
    """The saved tensors that AOTAutograd gives up, unless two are the same memory."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    inputs = backward.find_nodes(op="placeholder")
    storages = {
        node: StorageWeakRef(x.untyped_storage())
        for node in inputs
        if torch.is_tensor(x := example_of(node)) and x.layout == torch.strided
    }
    holders = Counter(storages.values())
    given = [inputs[at] for at in (metadata and metadata.bw_donated_idxs) or ()]
    return {node for node in given if node in storages and holders[storages[node]] == 1}


def _is_spare(node: fx.Node, operations: Operations) -> bool:
    """Whether it is large and dense, and nothing has kept it, as another library's operator might."""

    def is_known(x: fx.Node) -> bool:
        if x.target is getitem:
            return is_known(x.all_input_nodes[0])
        is_atens = getattr(x.target, "namespace", None) == "aten" or x.target is mm_interleaved
        return is_atens or x.op == "placeholder" or x in operations.supported

    return (
        operations.bytes(node) >= MIN_BYTES
        and operations.dense_layout(node) is not None
        and all(map(is_known, [node, *readers_of(node)]))
        and not any(reader.is_impure(impure_random=False) for reader in readers_of(node))
        and not has_views_in_pytorch(node, operations)
    )


def _memory(node: fx.Node) -> tuple[object, ...]:
    x = example_of(node)
    return expression_of(x.numel()), x.dtype, x.device
