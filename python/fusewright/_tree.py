"""Nested tuples, lists and dicts, walked in the same order as the extension walks them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

LEAF = ...
"""Holds a leaf's place in a skeleton."""


class Static(NamedTuple):
    """An argument that is compiled in."""

    value: Any


def is_numbers(node: object) -> bool:
    """Such a tuple is a constant if it has a class of its own, as a `torch.Size` has."""
    return isinstance(node, tuple) and all(isinstance(item, numbers.Real) for item in node)


def mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([mapped(item, function) for item in tree])
    if kind is dict:
        return {key: mapped(item, function) for key, item in tree.items()}
    if isinstance(tree, tuple) and kind is not Static and not is_numbers(tree):
        if hasattr(tree, "_fields"):
            return kind(*[mapped(item, function) for item in tree])
        if hasattr(tree, "n_fields"):  # As `torch.max` returns.
            return kind([mapped(item, function) for item in tree])
    return function(tree)


def flatten(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Any]:
    """The leaves, and a skeleton that holds all else."""
    leaves = []

    def take(node: Any) -> Any:
        if not is_leaf(node):
            return node
        leaves.append(node)
        return LEAF

    return leaves, mapped(tree, take)


def instances(tree: Any, kind: Any) -> list[Any]:
    return flatten(tree, lambda node: isinstance(node, kind))[0]


def arrays_in(results: Any) -> list[Any]:
    """The leaves of a function's results, or of what they are written to."""
    return flatten(results, lambda node: node is not None)[0]


def outputs_for(name: str, outputs: Any, results: Any) -> list[Any]:
    """The arrays that the results go to. They are matched by position, so keys must agree."""
    if _keys(outputs) not in ([], _keys(results)):
        raise TypeError(f"{name}: the outputs' keys are {_keys(outputs)}, not {_keys(results)}")
    return arrays_in(outputs)


def _keys(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        return [each for key, item in tree.items() for each in [key, *_keys(item)]]
    return [key for item in tree for key in _keys(item)] if isinstance(tree, (tuple, list)) else []


def unflatten(skeleton: Any, leaves: Iterable[Any]) -> Any:
    remaining: Iterator[Any] = iter(leaves)

    def give(node: Any) -> Any:
        if node is LEAF:
            return next(remaining)
        return node.value if isinstance(node, Static) else node

    return mapped(skeleton, give)


def packer(skeleton: Any) -> Callable[[tuple[Any, ...]], Any] | None:
    """The quickest way from a tuple of leaves to the tree; None if the tree is a single leaf."""
    if skeleton is LEAF:
        return None
    if type(skeleton) in (tuple, list) and all(node is LEAF for node in skeleton):
        return type(skeleton)
    return lambda leaves: unflatten(skeleton, leaves)
