"""Chooses what a forward saves for its backward, by a minimum cut of the joint graph.

The cut weighs bytes of traffic. Saving a value costs its read, and its write unless the forward
stores it anyway. Making it again costs little inside the region that reads it, a reduction of a
resident row included, so a backward mostly reads a region's inputs and nothing else.
"""

from collections.abc import Iterator
from operator import getitem
from typing import Any

import networkx
import torch
from networkx.algorithms.flow import boykov_kolmogorov
from torch import fx
from torch._functorch.partitioners import NodeInfo, must_recompute
from torch.utils.checkpoint import CheckpointPolicy

from .nodes import base_of, example_of, is_check, is_number, is_view, name_of, readers_of
from .operations import Operations
from .regions import join_readers, out_of_the_way
from .statistics import NORMS

aten = torch.ops.aten

# The solver needs whole numbers, so costs count in fractions of a byte.
_BYTE = 32
# For each element. Arithmetic hides behind memory until there are dozens of operations.
_POINTWISE = 1
_REDUCTION = _BYTE // 2
# For each byte that stays allocated only because it is saved.
_HOLDING = _BYTE // 2
# Dearer than any other choice, but still a choice.
_LAST_RESORT = 1 << 80

_HIDDEN_REDUCTIONS = ("softmax", "cumsum", "cumprod")
# These read each element several times, so what they read and give is stored, not made in passing.
_WINDOWS = ("pool", "unfold", "topk", "resample")


def must_save(node: fx.Node) -> bool:
    return node.meta.get("recompute") == CheckpointPolicy.MUST_SAVE


def overwritten_inputs(joint: fx.Graph) -> set[fx.Node]:
    """By the graph itself, or by AOTAutograd after it."""
    outputs = joint.output_node().meta.get("desc", ())
    later = [output.mutated_input for output in outputs if hasattr(output, "mutated_input")]
    found = {node for node in joint.find_nodes(op="placeholder") if node.meta.get("desc") in later}
    copies = joint.find_nodes(op="call_function", target=aten.copy_.default)
    return found | {
        base_of(copy.all_input_nodes[0])
        for copy in copies
        if copy.meta.get("partitioner_tag") != "must_be_in_backward"
    }


def choose_saved(joint: fx.Graph, parts: NodeInfo) -> list[fx.Node]:
    """May add aliases to the graph. Raises `networkx.NetworkXUnbounded` if no cut exists."""
    costs = _Costs(joint, parts)
    network = networkx.DiGraph()
    network.add_nodes_from(["forward", "backward"])

    def connect(source: Any, target: Any, cost: int | None = None) -> None:
        """No cost means that the edge cannot be cut."""
        network.add_edge(source, target, **{} if cost is None else {"capacity": cost})

    gradients = {x for x in parts.required_bw_nodes if x not in parts.tangents_closure}
    for node in joint.nodes:
        if node.op == "output" or node in parts.tangents_closure:
            continue
        # A node runs in the backward if its first vertex is on that side. If only its second is,
        # then it is saved.
        runs, exists = (node.name, "runs"), (node.name, "exists")
        connect("forward", runs, costs.of_recomputing(node))
        connect(runs, exists, costs.of_saving(node))
        for user in node.users:
            if costs.is_saved_for(node, user):
                for size in _arguments_of_views(node):
                    connect((size.name, "exists"), "backward")
            elif user.op != "output":
                is_backward = user in parts.tangents_closure
                connect(exists, "backward" if is_backward else (user.name, "runs"))
        if node in gradients:
            connect(exists, "backward")
    _, (forward, backward) = networkx.minimum_cut(
        network, "forward", "backward", flow_func=boykov_kolmogorov
    )
    saved = []
    for node in list(joint.nodes):
        is_recomputed = (node.name, "runs") in backward
        if node in costs.for_pytorch and is_recomputed:
            saved.append(_alias_for_pytorch(node, costs))
        elif node in costs.for_pytorch or (
            (node.name, "runs") in forward and (node.name, "exists") in backward
        ):
            saved.append(node)
    return saved


class _Costs:
    def __init__(self, joint: fx.Graph, parts: NodeInfo) -> None:
        self._parts = parts
        self._operations = operations = Operations(joint)
        forward = out_of_the_way(filter(parts.is_required_fw, joint.nodes), operations)
        self._regions = {x: own for own in join_readers(forward, operations) for x in own.nodes}
        self._overwritten = overwritten_inputs(joint)
        self._results = {base_of(x) for x in joint.output_node().all_input_nodes}
        self.for_pytorch = {
            base_of(operand)
            for node in parts.tangents_closure
            for operand in node.all_input_nodes
            if self.is_saved_for(operand, node)
        }
        """What PyTorch's operations in the backward read must be in memory, and so is saved."""

    def is_saved_for(self, node: fx.Node, user: fx.Node) -> bool:
        """Whether PyTorch's `user` in the backward reads a stored result of one of our regions."""
        base = base_of(node)
        return (
            user in self._parts.tangents_closure
            and user.op == "call_function"
            and self._operations.is_left(user)
            and base in self._regions
            and not must_recompute(base)
        )

    def of_saving(self, node: fx.Node) -> int | None:
        value = example_of(node)
        if must_recompute(node) or (is_view(node) and not must_save(node)):
            return None
        if is_number(node):
            return 1 if isinstance(value, torch.SymInt | torch.SymBool) else _LAST_RESORT
        if not isinstance(value, torch.Tensor):
            return 0 if node.op == "placeholder" else None
        if node in self._overwritten:
            return _LAST_RESORT
        is_held = node.op == "placeholder" or node in self._results or node in self.for_pytorch
        rate = _BYTE * (1 if self._is_stored(node) else 2) + (0 if is_held else _HOLDING)
        return self._operations.bytes(node) * rate

    def of_recomputing(self, node: fx.Node) -> int | None:
        operations = self._operations
        if node.op == "placeholder" or must_save(node):
            return None
        is_free = node.op == "get_attr" or is_view(node) or node.target is getitem
        if is_free or must_recompute(node) or not self._parts.is_required_fw(node):
            cost = 0
        elif is_number(node):
            is_read_from_data = name_of(node) == "_local_scalar_dense"
            return _LAST_RESORT // 2 if is_read_from_data else 0
        elif operations.is_left(node):
            return None
        else:
            own = operations.elements(node)
            read = max(map(operations.elements, node.all_input_nodes), default=0)
            cost = read * _REDUCTION if _reduces(node) else own * _POINTWISE
            if any(word in name_of(node) for word in _WINDOWS):
                cost += 2 * _BYTE * operations.bytes(node, *node.all_input_nodes)
        # Or residual sums would be made again from the first.
        if self._feeds_another_region(node) and not operations.is_about_one(
            node, self._sources(node)
        ):
            cost += 2 * _BYTE * operations.bytes(node)
        return cost

    def _forward_readers(self, node: fx.Node) -> Iterator[fx.Node]:
        readers = filter(self._parts.is_required_fw, readers_of(node))
        return (x for x in readers if not is_number(x) and not is_check(x))

    def _sources(self, node: fx.Node) -> set[fx.Node]:
        """The inputs of its region that it depends on."""
        own, found, waiting = self._regions[node], {node}, [node]
        while waiting:
            new = set(self._operations.sources(waiting.pop())) - found
            found |= new
            waiting += [x for x in new if self._regions.get(x) is own]
        return {x for x in found if self._regions.get(x) is not own}

    def _is_stored(self, node: fx.Node) -> bool:
        if node not in self._regions:
            return self._operations.is_left(node)
        own = self._regions[node]
        leaves = any(self._regions.get(x) is not own for x in self._forward_readers(node))
        return leaves or node in self._results or node in self.for_pytorch

    def _feeds_another_region(self, node: fx.Node) -> bool:
        own = self._regions.get(node)
        return own is not None and any(
            self._regions.get(reader, None if must_recompute(reader) else own) is not own
            for reader in self._forward_readers(node)
        )


def _reduces(node: fx.Node) -> bool:
    is_tagged = torch.Tag.reduction in getattr(node.target, "tags", ())
    is_named = any(word in name_of(node) for word in _HIDDEN_REDUCTIONS)
    return is_tagged or is_named or node.target in NORMS


def _arguments_of_views(node: fx.Node) -> Iterator[fx.Node]:
    while is_view(node):
        node, *others = node.all_input_nodes
        yield from others


def _alias_for_pytorch(node: fx.Node, costs: _Costs) -> fx.Node:
    """PyTorch reads the saved value, while a region that reads its inputs anyway makes it again."""

    def leads_to_pytorch(source: fx.Node, user: fx.Node) -> bool:
        if is_view(user) and not costs.is_saved_for(source, user):
            return any(leads_to_pytorch(user, later) for later in user.users)
        return costs.is_saved_for(source, user)

    readers = [user for user in node.users if leads_to_pytorch(node, user)]
    with node.graph.inserting_after(node):
        alias = node.graph.call_function(aten.alias.default, (node,))
    alias.meta = dict(node.meta)
    node.replace_all_uses_with(alias, readers.__contains__)
    return alias
