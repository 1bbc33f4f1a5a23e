"""Gradients inside a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import overload

from fusewright._trace import Operand, Value, apply, apply_many, attach_rule, unary

detach = unary("detach", "The same value, through which no gradient flows.")


@overload
def grad(y: Value, wrt: Value, dy: Value | None = None) -> Value: ...
@overload
def grad(y: Value, wrt: Sequence[Value], dy: Value | None = None) -> tuple[Value, ...]: ...
def grad(
    y: Value, wrt: Value | Sequence[Value], dy: Value | None = None
) -> Value | tuple[Value, ...]:
    """The gradient of sum(y * dy) by `wrt`, or by each of them. A scalar y needs no `dy`."""
    if isinstance(wrt, Sequence):
        return tuple(apply_many("grad", y, dy, *wrt))
    return apply("grad", y, dy, wrt)


def with_gradient(
    y: Value, inputs: Sequence[Value], rule: Callable[[Value, Value], Sequence[Operand]]
) -> Value:
    """y, whose gradient goes to `inputs` alone: `rule(dy, y)` gives one for each, or 0 for none."""
    return attach_rule(y, inputs, rule)
