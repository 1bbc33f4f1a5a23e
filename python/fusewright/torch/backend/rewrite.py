"""Writes a graph anew, with a call to a jitted function in place of each region."""

import copy
import os
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import accumulate
from operator import getitem, mul
from typing import Any

import sympy
import torch
from torch import fx

from .host import batch_copies, call_directly, reinterpret, restride_views
from .jitted import JittedRegion, has_ordinary_memory
from .nodes import base_of, example_of, is_barrier, launches, name_of
from .operations import Operations
from .regions import Region, schedule
from .repeating import repeat_shared_results
from .report import GraphReport
from .reuse import find_reuses
from .simplify import RESHAPES, inline_literals, share_repeats, shorten_views
from .sizes import expression_of
from .updates import find_updates

Boxed = Callable[[list[Any]], Any]
"""Empties its list of arguments, so that each is freed after its last use."""

# More would mostly wait for NVRTC's lock.
_MAX_COMPILING_THREADS = 16


def rewrite(module: fx.GraphModule, report: GraphReport, numerics: Mapping[str, Any]) -> Boxed:
    inline_literals(module)
    shorten_views(module.graph)
    share_repeats(module.graph)
    operations = Operations(module.graph)
    steps = schedule(module.graph, operations)
    is_backward = report.kind == "backward"
    if is_backward and repeat_shared_results(module.graph, steps, operations):
        operations = Operations(module.graph)
        steps = schedule(module.graph, operations)
    writer = _Writer(module.graph, operations, report)
    # Nothing guards the strides of what a backward writes to.
    updates = {} if is_backward else find_updates(module.graph, steps, operations)
    reuses = find_reuses(module.graph, steps, operations, is_backward)
    for step in steps:
        if isinstance(step, Region):
            writes = updates.get(step, ()), reuses.get(step, ())
            writer.call(JittedRegion(step, *writes, operations, numerics, report.failures))
        else:
            writer.leave(step)
    graph, inputs = writer.graph, writer.graph.find_nodes(op="placeholder")
    plain = copy.deepcopy(graph) if is_backward else None
    batch_copies(graph, writer.results)
    restride_views(graph, {*writer.results, *inputs})
    call_directly(graph)
    run = _prepared_first(boxed(module, graph), list(writer.distinct.values()))
    if plain is None:  # Dynamo guards the inputs.
        return run
    return _guarded(run, inputs, cache(lambda: boxed(module, for_any_strides(plain))))


def boxed(module: fx.GraphModule, graph: fx.Graph) -> Boxed:
    graph.set_codegen(fx.graph._BoxedCodeGen())
    run: Boxed = fx.GraphModule(module, graph).forward
    return run


def _prepared_first(run: Boxed, regions: list[JittedRegion]) -> Boxed:
    """The first call compiles all the regions side by side, and not each when it is reached."""

    def preparing(arguments: list[Any]) -> Any:
        if len(regions) > 1:
            pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_COMPILING_THREADS))
            try:
                # What fails here fails again when it is called, and is dealt with then.
                wait([pool.submit(region.prepare) for region in regions])
            finally:
                pool.shutdown(cancel_futures=True)
            regions.clear()
        return run(arguments)

    return preparing


def _guarded(run: Boxed, inputs: list[fx.Node], make_plain: Callable[[], Boxed]) -> Boxed:
    """The shortcuts past the dispatcher need ordinary memory, with the strides that were traced.

    Autograd promises neither of a backward's gradients, nor of what a hook hands back as saved.
    """
    tangents = [at for at, node in enumerate(inputs) if node.name.startswith("tangents")]
    bases = [
        at
        for at, x in enumerate(inputs)
        if any(y.target is reinterpret and y.args[0] is x for y in x.users)
    ]
    strides = [example_of(inputs[at]).stride() for at in bases]

    def backward(arguments: list[Any]) -> Any:
        is_as_traced = (
            all(has_ordinary_memory(arguments[at]) for at in tangents)
            and [arguments[at].stride() for at in bases] == strides
        )
        return (run if is_as_traced else make_plain())(arguments)

    return backward


def for_any_strides(graph: fx.Graph) -> fx.Graph:
    """Takes out what relies on the strides that were traced."""
    for node in graph.find_nodes(op="call_function", target=reinterpret):
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)
    for node in graph.nodes:
        if node.target in RESHAPES:
            node.target = torch.reshape
    return graph


def _layout(node: fx.Node) -> tuple[tuple[Any, ...], ...]:
    example = example_of(node)
    return tuple(tuple(map(expression_of, sizes)) for sizes in (example.shape, example.stride()))


class _Writer:
    def __init__(self, old: fx.Graph, operations: Operations, report: GraphReport) -> None:
        self.graph = fx.Graph()
        self.results: set[fx.Node] = set()
        """The nodes of the new graph that hold the regions' outputs."""
        self.distinct: dict[Hashable, JittedRegion] = {}
        """Equal regions all call the first one's function, so that it is traced only once."""
        self._report = report
        self._operations = operations
        self._unvisited = iter(old.nodes)
        self._copies: dict[fx.Node, Any] = {}
        self._outputs: dict[fx.Node, fx.Node] = {}
        self._stand_ins: dict[fx.Node, fx.Node] = {}
        """The inputs that hold results of regions."""
        self._sizes: dict[sympy.Expr, Any] = {}

    def leave(self, node: fx.Node) -> None:
        """Leaves the node to PyTorch, unless it is a copy that a region has made needless."""
        if node in self._copies:
            return
        if is_barrier(node):
            # Views and constants wait until they are needed, but not past a barrier.
            operations = self._operations
            for earlier in filter(operations.is_repeated, iter(self._unvisited.__next__, node)):
                if any(map(operations.is_left, earlier.users)):
                    self._value(earlier)
        self._copy(node)

    def call(self, jitted: JittedRegion) -> None:
        self._report.regions.append(jitted.names)
        if not jitted.outputs and not jitted.updates:
            return
        self._report.functions.append(jitted)
        arguments = tuple(self._outputs.get(node) or self._value(node) for node in jitted.inputs)
        for_sizes = self.distinct.setdefault(jitted.identity, jitted).for_sizes
        if jitted.symbols:
            sizes = tuple(map(self._size, jitted.symbols))
            function = self.graph.call_function(for_sizes, sizes)
            results = self.graph.call_method("__call__", (function, *arguments))
        else:
            results = self.graph.call_function(for_sizes(), arguments)
        for at, node in enumerate(jitted.outputs):
            self._outputs[node] = self.graph.call_function(getitem, (results, at))
            self._outputs[node].meta["val"] = example_of(node)
            self.results.add(self._outputs[node])
        for update in jitted.updates:
            self._copies[update.copy] = self._copies[update.target]
            if update.stands_in:
                self._stand_ins[base_of(update.value)] = self._copies[update.target]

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
        if node in self._copies:
            return self._copies[node]
        if node in self._stand_ins:
            self._copies[node] = self._with_layout_of(node, self._stand_ins[node])
        elif node in self._outputs:
            shape, strides = _layout(node)
            # An axis of extent 1 may have any stride, yet PyTorch chooses layouts by it.
            is_row_major = strides == tuple(accumulate(shape[:0:-1], mul, initial=1))[::-1]
            is_exact = is_row_major or not {0, 1} & set(shape)
            output = self._outputs[node]
            self._copies[node] = output if is_exact else self._with_layout_of(node, output)
        else:
            self._copy(node)
        return self._copies[node]

    def _with_layout_of(self, node: fx.Node, memory: fx.Node) -> fx.Node:
        sizes = (tuple(map(self._size, sizes)) for sizes in _layout(node))
        restrided = self.graph.call_function(reinterpret, (memory, *sizes, 0))
        restrided.meta["val"] = example_of(node)
        return restrided

    def _size(self, size: Any) -> Any:
        if isinstance(size, int):
            return size
        if size not in self._sizes:
            self._sizes[size] = self._operations.sizes.compute(size, self.graph, self._copies)
        return self._sizes[size]
