"""Lets PyTorch's functions take traced values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from fusewright import _ops
from fusewright._value import Value

_SUBSTITUTES = {
    "max": "amax, argmax or maximum",
    "min": "amin, argmin or minimum",
    "std": "var and sqrt",
}


def _missing(name: str) -> str:
    advice = f"use {_SUBSTITUTES[name]}" if name in _SUBSTITUTES else "use it outside the function"
    return f"{name}: is not among the operations of a jitted function; {advice}"


def _no_attribute(value: Value, name: str) -> NoReturn:
    raise AttributeError(_missing(name))


def _torch_function(
    function: Callable[..., Any],
    types: Sequence[type],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    name = {"log_sigmoid": "logsigmoid"}.get(function.__name__, function.__name__)
    if name not in _ops.NAMES:
        raise TypeError(_missing(name))
    given = {
        key: value
        for key, value in (kwargs or {}).items()
        if key != "_stacklevel" and (key not in ("inplace", "out") or value)
    }
    return getattr(_ops, name)(*args, **given)


setattr(Value, "__getattr__", _no_attribute)  # noqa: B010
setattr(Value, "__torch_function__", staticmethod(_torch_function))  # noqa: B010
