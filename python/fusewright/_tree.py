"""Nested tuples, lists and dicts, walked in the same order as the extension walks them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

_LEAF = object()


class Static(NamedTuple):
    """An argument that is compiled in. A tuple's key holds its repr, which tells 1 from 1.0."""

    value: Any


def _mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    if type(tree) in (tuple, list):
        return type(tree)(_mapped(item, function) for item in tree)
    if type(tree) is dict:
        return {key: _mapped(item, function) for key, item in tree.items()}
    return function(tree)


def flatten(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Any]:
    """The leaves, and a skeleton that holds all else."""
    leaves = []

    def take(node: Any) -> Any:
        if not is_leaf(node):
            return node
        leaves.append(node)
        return _LEAF

    return leaves, _mapped(tree, take)


def unflatten(skeleton: Any, leaves: Iterable[Any]) -> Any:
    remaining: Iterator[Any] = iter(leaves)

    def give(node: Any) -> Any:
        if node is _LEAF:
            return next(remaining)
        return node.value if isinstance(node, Static) else node

    return _mapped(skeleton, give)


def packer(skeleton: Any) -> Callable[[tuple[Any, ...]], Any] | None:
    """The quickest way from a tuple of leaves to the tree; None if the tree is a single leaf."""
    if skeleton is _LEAF:
        return None
    if type(skeleton) in (tuple, list) and all(node is _LEAF for node in skeleton):
        return type(skeleton)
    return lambda leaves: unflatten(skeleton, leaves)
