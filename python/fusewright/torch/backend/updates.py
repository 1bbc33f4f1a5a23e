"""Finds the updates of inputs that a region can write in place.

AOTAutograd computes an input's new value apart, and copies it back at the end of the graph. If
the old value is not read after it, the region that makes the new one can do the write. Otherwise a
later region does, which at least saves a launch.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from fusewright._aten.decompositions import can_take

from .nodes import base_of, example_of, is_barrier, is_view, readers_of, returned_nodes
from .operations import Operations
from .regions import Region, times_of
from .sizes import expression_of

aten = torch.ops.aten


class Update(NamedTuple):
    copy: fx.Node
    target: fx.Node
    value: fx.Node
    stands_in: bool
    """Whether the value's later readers can read the target, so that it needs no other memory."""


def find_updates(
    graph: fx.Graph, steps: Sequence[Region | fx.Node], operations: Operations
) -> dict[Region, list[Update]]:
    times, returned = times_of(steps), returned_nodes(graph)
    found: defaultdict[Region, list[Update]] = defaultdict(list)
    overlapping = _overlapping_inputs(graph, operations)
    last_barrier = -1
    for time, copy in enumerate(steps):
        if isinstance(copy, Region) or not is_barrier(copy):
            continue
        if copy.target is not aten.copy_.default or len(copy.all_input_nodes) != 2:
            last_barrier = time
            continue
        target, value = copy.all_input_nodes
        if target in overlapping or not _can_write(target, value, operations):
            continue
        made = _time_of(value, times)
        readers = (x for x in readers_of(target) if x is not copy and x.op != "output")
        ready = max([made, last_barrier, 0, *(times.get(reader, 0) for reader in readers)])
        regions = (step for step in steps[ready:time] if isinstance(step, Region))
        if region := next((x for x in regions if x.device == example_of(target).device), None):
            is_own = region is steps[made] and base_of(value) not in returned
            stands_in = is_own and _holds_its_base(value, target)
            found[region].append(Update(copy, target, value, stands_in))
    return found


def _overlapping_inputs(graph: fx.Graph, operations: Operations) -> set[fx.Node]:
    """AOTAutograd should have merged them, but takes some windows onto one matrix to lie apart."""
    spans = []
    for node in graph.find_nodes(op="placeholder"):
        x = example_of(node)
        if torch.is_tensor(x) and x.layout == torch.strided and not x.is_nested:
            start = operations.estimate(x.storage_offset())
            last = sum(
                (operations.estimate(n) - 1) * operations.estimate(step)
                for n, step in zip(x.shape, x.stride(), strict=True)
            )
            spans.append(
                (
                    x.untyped_storage()._cdata,
                    start * x.itemsize,
                    (start + last + 1) * x.itemsize,
                    node,
                )
            )
    found: set[fx.Node] = set()
    # In this order, a span meets an earlier one only if it meets the one that reaches furthest.
    furthest: Any = None
    for storage, start, end, node in sorted(spans, key=lambda span: span[:2]):
        if furthest and (storage, start) < furthest[:2]:
            found |= {node, furthest[2]}
        if not furthest or (storage, end) > furthest[:2]:
            furthest = storage, end, node
    return found


def _can_write(target: fx.Node, value: fx.Node, operations: Operations) -> bool:
    old, new = example_of(target), example_of(value)
    return (
        target.op == "placeholder"
        and base_of(value).op != "placeholder"
        and torch.is_tensor(new)
        and can_take(old, new)
        and _kind(old) == _kind(new)
        and not has_views_in_pytorch(target, operations)
    )


def _time_of(node: fx.Node, times: dict[fx.Node, int]) -> int:
    """When it exists. A constant always does."""
    return (
        _time_of(node.all_input_nodes[0], times)
        if node not in times and is_view(node)
        else times.get(node, 0)
    )


def has_views_in_pytorch(node: fx.Node, operations: Operations) -> bool:
    """The region might be given one, which would overlap what it writes."""
    views = filter(is_view, node.users)
    return any(x not in operations.supported or has_views_in_pytorch(x, operations) for x in views)


def _holds_its_base(value: fx.Node, target: fx.Node) -> bool:
    """Whether the target's memory, once written, is just what that of the value's base would be."""
    new, whole = example_of(value), example_of(base_of(value))
    is_all = _expressions([new.numel(), new.storage_offset()]) == _expressions([whole.numel(), 0])
    return is_all and whole.dtype == new.dtype and _steps(example_of(target)) == _steps(new)


def _expressions(sizes: Sequence[Any]) -> list[Any]:
    return list(map(expression_of, sizes))


def _kind(x: torch.Tensor) -> tuple[Any, ...]:
    return _expressions(x.shape), x.dtype, x.device, x.is_neg()


def _steps(x: torch.Tensor) -> list[Any]:
    """The strides that matter."""
    pairs = zip(_expressions(x.shape), _expressions(x.stride()), strict=True)
    return [stride for extent, stride in pairs if extent != 1]
