"""Writes a graph anew, with a call to a jitted function in place of each region."""

import copy
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from operator import getitem, mul
from typing import Any

import sympy
from torch import fx

from .host import batch_copies, call_directly, reinterpret, restride_views
from .jitted import JittedRegion, has_ordinary_memory
from .nodes import example_of, is_barrier, launches, name_of
from .operations import Operations
from .regions import Region, schedule
from .report import GraphReport
from .simplify import share_repeats, shorten_views
from .sizes import expression_of

Boxed = Callable[[list[Any]], Any]
"""Empties its list of arguments, so that each is freed after its last use."""


def rewrite(module: fx.GraphModule, report: GraphReport) -> Boxed:
    shorten_views(module.graph)
    share_repeats(module.graph)
    operations = Operations(module.graph)
    writer = _Writer(module.graph, operations, report)
    for step in schedule(module.graph, operations):
        if isinstance(step, Region):
            writer.call(step)
        else:
            writer.leave(step)
    graph, inputs = writer.graph, writer.graph.find_nodes(op="placeholder")
    plain = copy.deepcopy(graph) if report.kind == "backward" else None
    batch_copies(graph, writer.results)
    # Dynamo guards the strides of inputs. What a forward saved may have come from any operation.
    restride_views(graph, {*writer.results, *([] if plain else inputs)})
    call_directly(graph)
    run = boxed(module, graph)
    if plain is None:
        return run
    tangents = [at for at, node in enumerate(inputs) if node.name.startswith("tangents")]
    return _minding_tangents(run, tangents, cache(lambda: boxed(module, _without_shortcuts(plain))))


def boxed(module: fx.GraphModule, graph: fx.Graph) -> Boxed:
    graph.set_codegen(fx.graph._BoxedCodeGen())
    run: Boxed = fx.GraphModule(module, graph).forward
    return run


def _minding_tangents(run: Boxed, tangents: list[int], make_plain: Callable[[], Boxed]) -> Boxed:
    """Nothing guards a backward's gradients, and the shortcuts past the dispatcher need memory."""

    def backward(arguments: list[Any]) -> Any:
        is_ordinary = all(has_ordinary_memory(arguments[at]) for at in tangents)
        return (run if is_ordinary else make_plain())(arguments)

    return backward


def _without_shortcuts(graph: fx.Graph) -> fx.Graph:
    for node in graph.find_nodes(op="call_function", target=reinterpret):
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)
    return graph


class _Writer:
    def __init__(self, old: fx.Graph, operations: Operations, report: GraphReport) -> None:
        self.graph = fx.Graph()
        self.results: set[fx.Node] = set()
        """The nodes of the new graph that hold the regions' outputs."""
        self._report = report
        self._operations = operations
        self._unvisited = iter(old.nodes)
        self._copies: dict[fx.Node, Any] = {}
        self._outputs: dict[fx.Node, fx.Node] = {}
        self._sizes: dict[sympy.Expr, Any] = {}

    def leave(self, node: fx.Node) -> None:
        """Leaves the node to PyTorch."""
        if is_barrier(node):
            # Views and constants wait until they are needed, but not past a barrier.
            operations = self._operations
            for earlier in filter(operations.is_repeated, iter(self._unvisited.__next__, node)):
                if any(map(operations.is_left, earlier.users)):
                    self._value(earlier)
        self._copy(node)

    def call(self, region: Region) -> None:
        jitted = JittedRegion(region, self._operations, self._report.failures)
        self._report.regions.append(jitted.names)
        if not jitted.outputs:
            return
        self._report.functions.append(jitted)
        arguments = tuple(self._outputs.get(node) or self._value(node) for node in jitted.inputs)
        if jitted.symbols:
            sizes = tuple(map(self._size, jitted.symbols))
            function = self.graph.call_function(jitted.for_sizes, sizes)
            results = self.graph.call_method("__call__", (function, *arguments))
        else:
            results = self.graph.call_function(jitted.for_sizes(), arguments)
        for at, node in enumerate(jitted.outputs):
            self._outputs[node] = self.graph.call_function(getitem, (results, at))
            self._outputs[node].meta["val"] = example_of(node)
            self.results.add(self._outputs[node])

    def _copy(self, node: fx.Node) -> None:
        self._copies[node] = self.graph.node_copy(node, self._value)
        if launches(node):
            reason = self._operations.refusals.get(node, "a constant that PyTorch reads")
            self._report.left[name_of(node), reason] += 1
            moved = self._operations.bytes(node, *node.all_input_nodes)
            self._report.left_bytes[name_of(node), reason] += moved

    def _value(self, node: fx.Node) -> Any:
        """What is repeated inside regions is made outside only once PyTorch needs it."""
        if self._operations.sizes.is_derived(node):
            return self._size(expression_of(example_of(node)))
        if node in self._outputs and node not in self._copies:
            self._copies[node] = self._with_traced_strides(self._outputs[node])
        if node not in self._copies:
            self._copy(node)
        return self._copies[node]

    def _with_traced_strides(self, output: fx.Node) -> fx.Node:
        """An axis of extent 1 may have any stride, yet PyTorch chooses layouts by it."""
        example = example_of(output)
        shape, strides = (tuple(map(expression_of, x)) for x in (example.shape, example.stride()))
        row_major = tuple(accumulate(shape[:0:-1], mul, initial=1))[::-1]
        if strides == row_major or not {0, 1} & set(shape):
            return output
        sizes = (tuple(map(self._size, x)) for x in (shape, strides))
        restrided = self.graph.call_function(reinterpret, (output, *sizes, 0))
        restrided.meta["val"] = example
        return restrided

    def _size(self, size: Any) -> Any:
        if isinstance(size, int):
            return size
        if size not in self._sizes:
            self._sizes[size] = self._operations.sizes.compute(size, self.graph, self._copies)
        return self._sizes[size]
