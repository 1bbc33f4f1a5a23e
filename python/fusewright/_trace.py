"""What operations are written with."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import fusewright
from fusewright import _core

if TYPE_CHECKING:
    from fusewright._value import Value

Operand: TypeAlias = "Value | float"
Dims: TypeAlias = int | Sequence[int] | None


def to_node(name: str, operand: object) -> _core.Node:
    if isinstance(operand, fusewright.Value):
        return operand._node
    if isinstance(operand, int | float):
        return _core.Node.constant(operand)
    if isinstance(operand, numbers.Integral):
        return _core.Node.constant(int(operand))
    if isinstance(operand, numbers.Real):
        return _core.Node.constant(float(operand))
    advice = (
        "; operations run inside a function decorated with fw.jit, and every array that it uses "
        "must be one of its arguments"
    )
    raise TypeError(
        f"{name}: needs a traced value or a number, got {type(operand).__name__}"
        + (advice if hasattr(operand, "__dlpack__") else "")
    )


def apply_many(
    name: str, *operands: Operand | None, integers: Iterable[int] = (), option: int = -1
) -> list[Value]:
    """Adds one of the library's operations to the trace in progress."""
    nodes = [None if operand is None else to_node(name, operand) for operand in operands]
    results = _core.apply(name, nodes, [operator.index(n) for n in integers], option)
    return [fusewright.Value(node) for node in results]


def apply(
    name: str, *operands: Operand | None, integers: Iterable[int] = (), option: int = -1
) -> Value:
    """The same for an operation with one result."""
    return apply_many(name, *operands, integers=integers, option=option)[0]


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
