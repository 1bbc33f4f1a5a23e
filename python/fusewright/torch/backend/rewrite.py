"""Writes a graph anew, with a call to a jitted function in place of each region."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from operator import getitem
from typing import Any

import sympy
import torch
from torch import fx

from .host import batch_copies, call_directly, restride_views
from .jitted import JittedRegion
from .operations import Operations, is_view, name_of
from .regions import Region, schedule
from .report import GraphReport
from .simplify import share_repeats, shorten_views
from .sizes import expression_of


def rewrite(module: fx.GraphModule, kind: str) -> tuple[Callable[[list[Any]], Any], GraphReport]:
    """The function empties its list of arguments, so that each is freed after its last use."""
    shorten_views(module.graph)
    share_repeats(module.graph)
    operations = Operations(module.graph)
    writer = _Writer(module, operations, GraphReport(kind, [], Counter()))
    for step in schedule(module.graph, operations):
        if isinstance(step, Region):
            writer.call(step)
        else:
            writer.copy(step)
    batch_copies(writer.graph, writer.results)
    # Dynamo guards the strides of inputs. What a forward saved may have come from any operation.
    inputs = [] if kind == "backward" else writer.graph.find_nodes(op="placeholder")
    restride_views(writer.graph, {*writer.results, *inputs})
    call_directly(writer.graph)
    writer.graph.set_codegen(fx.graph._BoxedCodeGen())
    run = partial(fx.GraphModule(module, writer.graph).forward)
    run._boxed_call = True  # type: ignore[attr-defined]
    return run, writer.report


class _Writer:
    def __init__(self, module: fx.GraphModule, operations: Operations, report: GraphReport) -> None:
        self.graph = fx.Graph()
        self.report = report
        self.results: set[fx.Node] = set()
        """The nodes of the new graph that hold the regions' outputs."""
        self._module = module
        self._operations = operations
        self._copies: dict[fx.Node, Any] = {}
        self._sizes: dict[sympy.Expr, Any] = {}

    def copy(self, node: fx.Node) -> None:
        """Leaves the node to PyTorch."""
        self._copies[node] = self.graph.node_copy(node, self._value)
        is_number = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)
        if node.op == "call_function" and not (
            is_number or is_view(node) or node.target is getitem
        ):
            reason = self._operations.refusals.get(node, "a constant that PyTorch reads")
            self.report.left[name_of(node), reason] += 1

    def call(self, region: Region) -> None:
        jitted = JittedRegion(region, self._operations)
        name = f"region_{len(self.report.regions)}"
        self.report.regions.append(jitted.names)
        if not jitted.outputs:
            return
        setattr(self._module, name, jitted.for_sizes if jitted.symbols else jitted.for_sizes())
        function = self.graph.get_attr(name)
        if jitted.symbols:
            function = self._invoke(function, [self._size(symbol) for symbol in jitted.symbols])
        arguments = [self._value(node) for node in jitted.inputs]
        for at in map(jitted.inputs.index, jitted.read_on_host):
            arguments[at] = self.graph.call_method("item", (arguments[at],))
        if not jitted.reads_device:
            # A function learns its device from its arguments.
            arguments.append(self.graph.call_function(torch.empty, (0,), {"device": region.device}))
        results = self._invoke(function, arguments)
        for at, node in enumerate(jitted.outputs):
            self._copies[node] = self.graph.call_function(getitem, (results, at))
            self._copies[node].meta["val"] = node.meta["val"]
            self.results.add(self._copies[node])

    def _invoke(self, function: fx.Node, arguments: list[Any]) -> fx.Node:
        return self.graph.call_method("__call__", (function, *arguments))

    def _value(self, node: fx.Node) -> Any:
        """What is repeated inside regions is made outside only once PyTorch needs it."""
        if self._operations.sizes.is_derived(node):
            return self._size(expression_of(node.meta["val"]))
        if node not in self._copies:
            self.copy(node)
        return self._copies[node]

    def _size(self, size: sympy.Expr) -> Any:
        if size not in self._sizes:
            self._sizes[size] = self._operations.sizes.compute(size, self.graph, self._copies)
        return self._sizes[size]
