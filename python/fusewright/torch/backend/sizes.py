"""Dynamic shapes: every symbolic size is an expression over sizes that the graph's inputs give."""

from collections.abc import Iterable, Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

Bindings = Mapping[sympy.Symbol, int]


def expression_of(size: Any) -> Any:
    """An int stays as it is. Nothing here adds a guard, as comparing a `SymInt` would."""
    return size.node.expr if isinstance(size, torch.SymInt) else size


def evaluate(size: Any, bindings: Bindings) -> Any:
    return int(size.xreplace(bindings)) if isinstance(size, sympy.Expr) else size


class Sizes:
    """The symbols of a graph whose values are known as soon as it is called."""

    def __init__(self, graph: fx.Graph) -> None:
        self.examples: dict[sympy.Symbol, int] = {}
        # An input and its axis, which is None if the input is the size itself.
        self._origins: dict[sympy.Symbol, tuple[fx.Node, int | None]] = {}
        for node in graph.find_nodes(op="placeholder"):
            value = node.meta.get("val")
            sizes: Iterable[tuple[int | None, Any]]
            sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            for axis, size in sizes:
                symbol = expression_of(size)
                is_new = isinstance(symbol, sympy.Symbol) and symbol not in self.examples
                if is_new and size.node.hint is not None:
                    self.examples[symbol] = int(size.node.hint)
                    self._origins[symbol] = node, axis

    def is_derived(self, node: fx.Node) -> bool:
        """Whether the node is an int that can be had without the tensors which it seems to read."""
        value = node.meta.get("val")
        return (
            node.op == "call_function"
            and isinstance(value, torch.SymInt)
            and value.node.expr.free_symbols <= self.examples.keys()
        )

    def compute(self, size: sympy.Expr, graph: fx.Graph, inputs: Mapping[fx.Node, Any]) -> Any:
        """Appends to `graph`, whose placeholders are `inputs`, the nodes that work out `size`."""
        tracer = fx.proxy.GraphAppendingTracer(graph)
        symbols = {}
        for symbol in size.free_symbols:
            node, axis = self._origins[symbol]
            origin = fx.Proxy(inputs[node], tracer)
            symbols[symbol] = origin if axis is None else origin.size(axis)
        result = sympy_interp(PythonReferenceAnalysis, symbols, size)
        return result.node if isinstance(result, fx.Proxy) else result
