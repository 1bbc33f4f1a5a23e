"""Writes the gradient of choosing one element from each row as a comparison.

Autograd scatters it into zeros, which would put a tensor as large as the logits in memory. A
comparison fuses with whatever follows, and the sum of such a row needs no pass over it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from fusewright._aten.decompositions import can_take

from .nodes import example_of

aten = torch.ops.aten

_CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)


def compare_in_place_of_scatters(joint: fx.Graph) -> None:
    """Only in the backward, whose indices the forward has checked."""
    for node in list(joint.nodes):
        is_scatter = node.target in (aten.scatter.src, aten.scatter_add.default)
        if is_scatter and node.meta.get("partitioner_tag") == "is_backward" and _is_one_hot(node):
            _rewrite(node, *node.args)


def _is_one_hot(node: fx.Node) -> bool:
    base: Any
    base, dim = node.args[:2]
    is_zeros = base.target is aten.zeros.default or (
        base.target is aten.full.default and base.args[1] == 0
    )
    examples = [example_of(x) for x in node.all_input_nodes]
    if not is_zeros or any(x is None for x in examples) or not can_take(examples):
        return False
    shape = list(example_of(base).shape)
    if not shape or any(x.ndim != len(shape) for x in examples):
        return False
    shape[dim] = 1  # type: ignore[index]
    return all(statically_known_true(sym_eq(list(x.shape), shape)) for x in examples[1:])


def _rewrite(node: fx.Node, zeros: Any, dim: Any, index: Any, source: Any) -> None:
    def call(operator: Any, *args: Any, **kwargs: Any) -> fx.Node:
        with node.graph.inserting_before(node):
            made = node.graph.call_function(operator, args, kwargs)
        with whole.fake_mode:
            made.meta = node.meta | {"val": operator(*fx.node.map_arg(args, example_of), **kwargs)}
        return made

    whole = example_of(node)
    dim %= whole.ndim
    for total in list(_sums_of(node, dim)):
        total.target, total.args = aten._to_copy.default, (source,)
        total.kwargs = {"dtype": example_of(total).dtype}
    # A GPU compares 32 bits faster than 64.
    dtype = torch.int32 if statically_known_true(whole.shape[dim] < 2**31) else torch.int64
    positions = call(aten.arange.default, zeros.args[0][dim], dtype=dtype, device=whole.device)
    positions = call(aten.view.default, positions, [-1, *[1] * (whole.ndim - dim - 1)])
    is_chosen = call(aten.eq.Tensor, positions, call(aten._to_copy.default, index, dtype=dtype))
    node.target, node.args = aten.where.self, (is_chosen, source, zeros)


def _sums_of(node: fx.Node, dim: int) -> Iterator[fx.Node]:
    """Along that axis alone, looking through casts that lose nothing."""
    own = example_of(node)
    for user in node.users:
        if user.target is aten.sum.dim_IntList and not user.kwargs:
            if user.args[1:] in (([dim], True), ([dim - own.ndim], True)):
                yield user
        elif user.target in _CASTS and (cast := example_of(user)) is not None:
            is_wider = torch.promote_types(own.dtype, cast.dtype) == cast.dtype
            if is_wider and own.is_floating_point() and cast.device == own.device:
                yield from _sums_of(user, dim)
