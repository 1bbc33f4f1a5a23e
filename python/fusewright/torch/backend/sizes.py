"""Dynamic shapes: every symbolic size is an expression over sizes that the graph's inputs give."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import sympy
import torch
from torch import fx

from .nodes import example_of

Bindings = Mapping[sympy.Symbol, int]

# What depends on the sizes is kept for this many of them.
MAX_SHAPES = 1024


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
            value = example_of(node)
            sizes: Iterable[tuple[int | None, Any]]
            sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            for axis, size in sizes:
                symbol = expression_of(size)
                is_new = isinstance(symbol, sympy.Symbol) and symbol not in self.examples
                # A jagged axis has a symbol too, but no one extent.
                if is_new and type(size.node.hint) is int:
                    self.examples[symbol] = size.node.hint
                    self._origins[symbol] = node, axis

    def is_known(self, size: Any) -> bool:
        return not isinstance(size, sympy.Expr) or size.free_symbols <= self.examples.keys()

    def is_derived(self, node: fx.Node) -> bool:
        """Whether the node is an int that can be had without the tensors which it seems to read."""
        value = example_of(node)
        is_size = node.op == "call_function" and isinstance(value, torch.SymInt)
        return is_size and self.is_known(value.node.expr)

    def compute(self, size: sympy.Expr, graph: fx.Graph, inputs: Mapping[fx.Node, Any]) -> Any:
        """Appends to `graph`, whose placeholders are `inputs`, the nodes that work out `size`."""
        if size in self._origins:
            node, axis = self._origins[size]
            return inputs[node] if axis is None else graph.call_method("size", (inputs[node], axis))
        symbols = sorted(size.free_symbols, key=str)
        if not symbols:
            return evaluate(size, {})

        @lru_cache(MAX_SHAPES)
        def derived_size(*values: int) -> Any:
            return evaluate(size, dict(zip(symbols, values, strict=True)))

        return graph.call_function(
            derived_size, tuple(self.compute(symbol, graph, inputs) for symbol in symbols)
        )
