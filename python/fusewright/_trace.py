"""What operations are written with."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from fusewright._value import Operand, Value, apply, apply_many, attach_rules, current_frame

__all__ = ["Binary", "Dims", "Operand", "Unary", "Value", "apply", "apply_many", "attach_rule"]
__all__ += ["binary", "listed", "missing", "next_draw", "resolve_dim", "spread", "unary"]

Dims: TypeAlias = int | Sequence[int] | None
Unary: TypeAlias = Callable[[Operand], Value]
Binary: TypeAlias = Callable[[Operand, Operand], Value]

_NEAREST = {
    ("sort", "argsort", "median", "kthvalue", "quantile"): "use topk, amax or amin",
    ("nonzero", "masked_select", "unique"): "its shape depends on data; use where",
    ("matmul", "mm", "bmm", "dot", "einsum", "linear"): "for a short axis, use (a * b).sum(dim)",
    ("tolist", "numpy"): "return the value instead",
    ("backward", "grad", "register_hook", "retain_grad"): "use fw.grad or fw.with_gradient",
    (
        "requires_grad",
        "requires_grad_",
        "grad_fn",
    ): "one trace serves both cases; pass a flag, or use detach",
    ("stride", "is_contiguous"): "any layout is read in place, and contiguous() is free",
}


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
    return attach_rules([y], inputs, lambda cotangents, results: rule(*cotangents, *results))[0]


def next_draw(name: str) -> tuple[Value, int]:
    """The seed that each call takes from PyTorch's generator, and a salt that is not yet used."""
    tape = current_frame(name).tape
    if tape.seed is None or (tape.is_finished and not tape.draws):
        raise TypeError(f"{name}: a gradient rule cannot be the first to draw; pass seed=")
    tape.draws.append(name)
    return Value(tape, tape.seed), len(tape.draws) - 1


class MissingOperation(TypeError):
    """We have no such operation at all, whatever its arguments."""


def missing(name: str, known: Sequence[str]) -> MissingOperation:
    """The error for an operation that we lack, with the nearest of those that we have."""
    advice = [text for names, text in _NEAREST.items() if name in names]
    advice += [
        f"the nearest is {x}" for x in difflib.get_close_matches(name, known, 2, 0.75) if x != name
    ]
    ways = ", or ".join([*advice[:1], "use it outside the function"])
    return MissingOperation(f"{name}: is not among the operations of a jitted function; {ways}")
