"""What operations are written with."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from fusewright import _core
from fusewright._value import Operand, Value, apply, apply_many, to_node

__all__ = ["Binary", "Dims", "Operand", "Unary", "Value", "apply", "apply_many", "attach_rule"]
__all__ += ["binary", "listed", "next_draw", "resolve_dim", "spread", "unary"]

Dims: TypeAlias = int | Sequence[int] | None
Unary: TypeAlias = Callable[[Operand], Value]
Binary: TypeAlias = Callable[[Operand, Operand], Value]


def unary(name: str, doc: str) -> Unary:
    def operation(input: Operand) -> Value:
        return apply(name, input)

    _describe(operation, name, doc)
    return operation


def binary(name: str, doc: str) -> Binary:
    def operation(input: Operand, other: Operand) -> Value:
        return apply(name, input, other)

    _describe(operation, name, doc)
    return operation


def _describe(operation: Callable[..., Value], name: str, doc: str) -> None:
    operation.__module__ = "fusewright._ops"
    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = doc


def listed(dims: Dims) -> Sequence[int]:
    if dims is None:
        return ()
    return dims if isinstance(dims, Sequence) else (dims,)


def spread(arguments: Sequence[int | Sequence[int]]) -> list[int]:
    """Integers that were given one by one, or in one sequence."""
    return [n for argument in arguments for n in listed(argument)]


def resolve_dim(name: str, dim: int, rank: int) -> int:
    if not -rank <= operator.index(dim) < rank:
        raise IndexError(f"{name}: dimension {dim} is out of range for {rank} dimensions")
    return dim % rank


def attach_rule(
    y: Value, inputs: Sequence[Value], rule: Callable[[Value, Value], Sequence[Operand]]
) -> Value:
    name = "with_gradient"

    def on_nodes(dy: _core.Node, result: _core.Node) -> list[_core.Node]:
        gradients = rule(Value(dy), Value(result))
        if not isinstance(gradients, Sequence):
            raise TypeError(f"{name}: the rule must return a list, with a gradient for each input")
        return [to_node(name, gradient) for gradient in gradients]

    return Value(
        _core.with_gradient(to_node(name, y), [to_node(name, x) for x in inputs], on_nodes)
    )


class SeedNeeded(BaseException):
    """Ends a trace that has no seed, so that it can start again with one."""


_Source = tuple[Value | None, Iterator[int]]
_source: contextvars.ContextVar[_Source | None] = contextvars.ContextVar("seed", default=None)


@contextlib.contextmanager
def drawing_from(seed: Value | None) -> Iterator[None]:
    token = _source.set((seed, itertools.count()))
    try:
        yield
    finally:
        _source.reset(token)


def next_draw(name: str) -> tuple[Value, int]:
    """The seed that each call takes from PyTorch's generator, and a salt that is not yet used."""
    source = _source.get()
    if source is None:
        raise _core.Error(f"{name}: operations run inside a function decorated with fw.jit")
    drawn, salts = source
    if drawn is None:
        raise SeedNeeded(name)
    return drawn, next(salts)
