"""What the passes ask of the nodes of an ATen graph."""

from collections.abc import Iterator
from operator import getitem
from typing import Any

import torch
from torch import fx

aten = torch.ops.aten

_CHECKS = (
    aten._assert_async.default,
    aten._assert_async.msg,
    aten._assert_scalar.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)


def example_of(node: fx.Node) -> Any:
    """The fake value that was traced, or None: some of PyTorch's passes leave none."""
    return node.meta.get("val")


def name_of(node: fx.Node) -> str:
    """`add` for `aten.add.Tensor`."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def is_number(node: fx.Node) -> bool:
    return isinstance(example_of(node), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def is_literal(node: fx.Node) -> bool:
    """Whether it is a 0-d tensor of a fixed value."""
    is_filled = node.target in (aten.full.default, aten.zeros.default, aten.scalar_tensor.default)
    return is_filled and not node.all_input_nodes and getattr(example_of(node), "ndim", None) == 0


def is_view(node: fx.Node) -> bool:
    if node.target is getitem:
        return is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def launches(node: fx.Node) -> bool:
    """Whether PyTorch would do more for the node than bookkeeping on the host."""
    is_free = is_number(node) or is_view(node) or node.target in (getitem, aten.empty.memory_format)
    return node.op == "call_function" and not is_free


def base_of(node: fx.Node) -> fx.Node:
    """The node whose memory this one views."""
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def readers_of(node: fx.Node) -> Iterator[fx.Node]:
    """Its users, looking through views."""
    for user in node.users:
        if is_view(user):
            yield from readers_of(user)
        else:
            yield user


def is_check(node: fx.Node) -> bool:
    return node.target in _CHECKS


def is_barrier(node: fx.Node) -> bool:
    """Whether it has a side effect: a write, a wait, a change of stream. No work moves across one.

    Draws and checks need none, as they keep their order among PyTorch's operations.
    """
    if node.op != "call_function" or is_check(node):
        return False
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return True  # Its body could do anything.
    returns_nothing = (
        isinstance(node.target, torch._ops.OpOverload) and not node.target._schema.returns
    )
    return returns_nothing or node.is_impure(impure_random=False)


def returned_nodes(graph: fx.Graph) -> set[fx.Node]:
    """The nodes whose memory the caller gets, or that something may overwrite."""
    found: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if node.target is aten.copy_.default:
            found.add(node.all_input_nodes[0])
        elif node.op == "output" or is_barrier(node) or (node in found and is_view(node)):
            found.update(node.all_input_nodes)
    return found
