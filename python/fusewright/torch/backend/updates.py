"""Finds the updates of inputs that a region can write in place.

AOTAutograd computes an input's new value apart, and copies it back at the end of the graph. If
nothing reads the old value after the region that makes the new one, that region can do the write.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from .nodes import base_of, example_of, is_barrier, is_view, readers_of, returned_nodes
from .operations import Operations
from .regions import Region, times_of
from .sizes import expression_of

aten = torch.ops.aten


class Update(NamedTuple):
    copy: fx.Node
    target: fx.Node
    value: fx.Node
    """A node of the region, or a view of one."""
    stands_in: bool
    """Whether later readers of that node can read the target, so that it needs no other memory."""


def find_updates(
    graph: fx.Graph, steps: Sequence[Region | fx.Node], operations: Operations
) -> dict[Region, list[Update]]:
    times, returned = times_of(steps), returned_nodes(graph)
    found: defaultdict[Region, list[Update]] = defaultdict(list)
    last_barrier = -1
    for time, copy in enumerate(steps):
        if isinstance(copy, Region) or not is_barrier(copy):
            continue
        if copy.target is not aten.copy_.default or len(copy.all_input_nodes) != 2:
            last_barrier = time
            continue
        target, value = copy.all_input_nodes
        made = times.get(base_of(value), -1)
        region = steps[made]
        if made <= last_barrier or not isinstance(region, Region) or target.op != "placeholder":
            continue
        readers = (x for x in readers_of(target) if x is not copy and x.op != "output")
        is_last_read = all(times.get(reader, made) <= made for reader in readers)
        if (
            is_last_read
            and _is_traced(value, operations)
            and _kind(example_of(target)) == _kind(example_of(value))
            and not has_views_in_pytorch(target, operations)
        ):
            stands_in = _holds_its_base(value, target) and base_of(value) not in returned
            found[region].append(Update(copy, target, value, stands_in))
    return found


def _is_traced(node: fx.Node, operations: Operations) -> bool:
    while node in operations.supported and is_view(node):
        node = node.all_input_nodes[0]
    return node in operations.supported and torch.is_tensor(example_of(node))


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
