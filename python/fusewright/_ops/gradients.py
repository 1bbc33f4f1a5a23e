"""Gradients inside a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, overload

import fusewright
from fusewright import _core
from fusewright._ops.math import Unary, unary
from fusewright._trace import Operand, apply, apply_many, to_node

if TYPE_CHECKING:
    from fusewright._value import Value

detach: Unary = unary("detach", "The same value, through which no gradient flows.")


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
    name, wrap = "with_gradient", fusewright.Value

    def on_nodes(dy: _core.Node, result: _core.Node) -> list[_core.Node]:
        gradients = rule(wrap(dy), wrap(result))
        if not isinstance(gradients, Sequence):
            raise TypeError(f"{name}: the rule must return a list, with a gradient for each input")
        return [to_node(name, gradient) for gradient in gradients]

    return wrap(_core.with_gradient(to_node(name, y), [to_node(name, x) for x in inputs], on_nodes))
