"""Keeps the images between convolutions in channels-last order, which cuDNN's kernels work in.

Given row-major images, cuDNN transposes each on the way in and again on the way out. A region reads
and writes any layout, so here the convolutions and the regions between them change theirs. Whatever
else reads such a value gets a copy in the layout that was traced, which a region makes in passing.
"""

from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx
from torch._guards import detect_fake_mode
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true
from torch.utils._pytree import tree_map_only

from . import products
from .nodes import example_of, is_number, is_view, name_of
from .operations import Operations
from .sizes import expression_of

aten = torch.ops.aten

# The position of the weight, which the images precede.
_CONVOLUTIONS: dict[Any, int] = {aten.convolution.default: 1, aten.convolution_backward.default: 2}
_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
# These views exist whatever the strides are.
_OF_ANY_STRIDES = {"alias", "expand", "permute", "select", "slice", "split", "split_with_sizes"}
_OF_ANY_STRIDES |= {"squeeze", "transpose", "unbind", "unsqueeze"}
# What `torch.utils.checkpoint` has said of a value holds for its copy.
_INHERITED = ("recompute", "ac_graph_id")


def use_channels_last(graph: fx.Graph, converts_weights: bool) -> None:
    """Of an inference or a joint graph. With a channels-last weight, eager converts the images too."""
    chosen = {node for node in graph.nodes if _wants_channels_last(node, converts_weights)}
    if all(_is_channels_last(example_of(x)) for node in chosen for x in _operands(node)):
        return
    supported, converter = Operations(graph).supported, _Converter(graph)
    for node in list(graph.nodes):
        if node in chosen:
            converter.convert(node)
        elif is_number(node) or not any(x in converter.traced for x in node.all_input_nodes):
            continue
        elif node.target is getitem or (node in supported and name_of(node) in _OF_ANY_STRIDES):
            converter.retrace(node)
        elif node in supported and not is_view(node) and "as_strided" not in name_of(node):
            converter.follow(node)
        else:
            converter.restore_operands(node)


def _operands(convolution: fx.Node) -> Any:
    return convolution.args[: _CONVOLUTIONS[convolution.target] + 1]


def _wants_channels_last(node: fx.Node, converts_weights: bool) -> bool:
    if node.target not in _CONVOLUTIONS or any(example_of(x) is None for x in node.all_input_nodes):
        return False
    *images, weight = map(example_of, _operands(node))
    if weight.device.type not in products.DEVICES or not torch.backends.cudnn.enabled:
        return False
    if any(x.ndim != 4 or has_free_unbacked_symbols(x) for x in (*images, weight)):
        return False
    if weight.dtype not in _DTYPES:
        return False
    # Only tensor cores need that order.
    is_ieee = weight.dtype is torch.float32 and not _may_use_tf32()
    return _is_channels_last(weight) or (converts_weights and not is_ieee)


def _may_use_tf32() -> bool:
    cudnn: Any = torch.backends.cudnn
    return bool(cudnn.conv.fp32_precision == "tf32")


def _is_channels_last(x: Any) -> bool:
    return isinstance(x, Tensor) and suggest_memory_format(x) is torch.channels_last


def _as_channels_last(x: Any) -> Tensor:
    with x.fake_mode:
        return torch.empty_like(x, memory_format=torch.channels_last) if x.ndim == 4 else x


class _Converter:
    """It is given the nodes in order, and puts each copy just before its first reader."""

    def __init__(self, graph: fx.Graph) -> None:
        self.traced: dict[fx.Node, Any] = {}
        """The former examples of the nodes whose layout has changed."""
        self._graph = graph
        self._converted: dict[fx.Node, fx.Node] = {}
        self._restored: dict[fx.Node, fx.Node] = {}

    def convert(self, convolution: fx.Node) -> None:
        for at, x in enumerate(_operands(convolution)):
            example = example_of(x)
            # One pixel lies alike in both orders.
            if _is_channels_last(example) or all(
                statically_known_true(n == 1) for n in example.shape[2:]
            ):
                continue
            if x not in self._converted:
                self._converted[x] = self._copy(x, _as_channels_last(example), convolution)
            convolution.update_arg(at, self._converted[x])
        self.retrace(convolution)

    def retrace(self, node: fx.Node) -> None:
        operator: Any = node.target
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), example_of)
        with detect_fake_mode(args):  # type: ignore[union-attr]
            self._change(node, operator(*args, **kwargs))

    def follow(self, node: fx.Node) -> None:
        """Our operations may put their results in any order, and take that of their operands."""
        changed = filter(self.traced.__contains__, node.all_input_nodes)
        if any(_is_channels_last(example_of(x)) for x in changed):
            self._change(node, tree_map_only(Tensor, _as_channels_last, example_of(node)))

    def restore_operands(self, reader: fx.Node) -> None:
        reader.args, reader.kwargs = fx.node.map_arg(
            (reader.args, reader.kwargs), lambda x: self._as_traced(x, reader)
        )

    def _as_traced(self, node: fx.Node, reader: fx.Node) -> fx.Node:
        if node in self.traced and node not in self._restored:
            if is_view(node):
                with self._graph.inserting_before(reader):
                    copy = self._graph.node_copy(node, lambda x: self._as_traced(x, reader))
                copy.meta["val"] = self.traced[node]
            else:
                copy = self._copy(node, self.traced[node], reader)
            self._restored[node] = copy
        return self._restored.get(node, node)

    def _change(self, node: fx.Node, example: Any) -> None:
        if _strides(example) != _strides(example_of(node)):
            self.traced[node], node.meta["val"] = example_of(node), example

    def _copy(self, source: fx.Node, example: Tensor, reader: fx.Node) -> fx.Node:
        """A region lays its results out as their examples are."""
        with self._graph.inserting_before(reader):
            layout: Any = {"memory_format": suggest_memory_format(example)}
            copy = self._graph.call_function(aten.clone.default, (source,), layout)
        copy.meta = {key: source.meta[key] for key in _INHERITED if key in source.meta}
        copy.meta["val"] = example
        return copy


def _strides(example: Any) -> Any:
    return tree_map_only(Tensor, lambda x: list(map(expression_of, x.stride())), example)
