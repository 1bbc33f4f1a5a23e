"""Takes out of an ATen graph the views that change nothing, and work that is done twice."""

from functools import partial
from typing import Any

import torch
from torch import fx
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import _disable_current_modes

import fusewright as fw
from fusewright._aten import Lowering, lowering_for
from fusewright._aten.norms import group_norm_backward

from .nodes import base_of, example_of, is_barrier, readers_of, returned_nodes

aten = torch.ops.aten

RESHAPES = (aten.view.default, aten._unsafe_view.default)
_ALIASES = (aten.detach.default, aten.alias.default)


# Each takes the tensor that it reshapes from its own position.
_STRIDED: dict[Any, Lowering] = {
    aten.as_strided.default: lambda result, x, *_: x.reshape(result.shape),
    aten.as_strided_scatter.default: lambda result, _, x, *__: x.reshape(result.shape),
}
_BY_CHANNEL = partial(group_norm_backward, channels_last=True)
# A kernel that reports no index can also sum its result's columns, for a bias.
_UNCHECKED: dict[Any, Lowering] = {
    aten.scatter.src: lambda _, *args: fw.scatter(*args, skip_invalid=True),
    aten.scatter_add.default: lambda _, *args: fw.scatter_add(*args, skip_invalid=True),
}


def lowering_in_context(node: fx.Node) -> Lowering | None:
    """One that depends on strides or on other nodes, which the shared table does not see."""
    if node.target is aten.native_group_norm_backward.default:
        # On the GPU, PyTorch copies its operands to row-major order, but a region does not.
        sources = [
            x.all_input_nodes[0] if x.target is aten.clone.default else x
            for x in node.all_input_nodes
        ]
        tensors = [x for x in map(example_of, sources) if torch.is_tensor(x)]
        if any(suggest_memory_format(x) is not torch.contiguous_format for x in tensors):
            return _BY_CHANNEL
    if node.target in _UNCHECKED and _is_gradient_of_one_choice(node):
        return _UNCHECKED[node.target]
    return _as_reshape(node)


def _is_gradient_of_one_choice(scatter: fx.Node) -> bool:
    """Of one element from each row, as a loss makes. The forward has checked those indices."""
    dim: Any = scatter.args[1]
    index = example_of(scatter.args[2])  # type: ignore[arg-type]
    is_backward = scatter.meta.get("partitioner_tag") == "is_backward" and index is not None
    return is_backward and index.ndim > 0 and statically_known_true(index.shape[dim] == 1)


def _as_reshape(node: fx.Node) -> Lowering | None:
    """For an `as_strided` that only sets the strides of axes of extent 1, as global pooling's does."""
    if node.target not in _STRIDED or node.kwargs:
        return None
    source = node.all_input_nodes[0]
    where: Any = node.args[1 if node.target is aten.as_strided.default else 2 :]
    shape, strides, *offset = fx.node.map_arg(where, example_of)
    whole, offset = example_of(source), [n for n in offset if n is not None]
    # Nothing guards where an input lies in its storage.
    if whole is None or base_of(source).op == "placeholder":
        return None
    if not all(statically_known_true(n == 0) for n in [whole.storage_offset(), *offset]):
        return None
    layouts = (shape, strides), (whole.shape, whole.stride())
    counts = [_row_major_elements(*layout) for layout in layouts]
    is_whole = all(n is not None for n in counts) and statically_known_true(counts[0] == counts[1])
    return _STRIDED[node.target] if is_whole else None


def _row_major_elements(shape: Any, strides: Any) -> Any:
    """None if the layout is another."""
    count = 1
    for extent, stride in zip(shape[::-1], strides[::-1], strict=True):
        if not statically_known_true(extent == 1) and not statically_known_true(stride == count):
            return None
        count *= extent
    return count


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


def inline_literals(module: fx.GraphModule) -> None:
    """A 0-d constant on the host, as `x[mask] = 3` makes, becomes a number in the kernel."""
    for node in module.graph.find_nodes(op="call_function", target=aten.lift_fresh_copy.default):
        source = node.all_input_nodes[0]
        value = getattr(module, str(source.target), None) if source.op == "get_attr" else None
        if type(value) is torch.Tensor and value.is_cpu and not value.ndim:
            with _disable_current_modes():
                node.target, node.args = aten.full.default, ([], value.item())
            node.kwargs = {"dtype": value.dtype, "device": value.device}
            if not source.users:
                module.graph.erase_node(source)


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
