"""Gives traced values the methods of tensors and arrays, and lets those libraries' functions take them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fusewright import _numpy_code, _ops
from fusewright._trace import missing
from fusewright._value import Value

# NumPy's methods of these names take the same arguments as ours, and mean something else by them.
_NUMPY_FIRST = ("max", "min", "std", "repeat")
# Their calls of a method mean ours, whatever the arrays.
_OUR_OPERATIONS = tuple(f"fusewright.{x}" for x in ("_ops", "_aten", "_numpy", "_value", "torch"))


def _torch_code(name: str) -> Any:
    from fusewright._torch_code import current_code

    return current_code(name)


def _speaks_numpy(value: Value) -> bool:
    return value._tape.dialect.library in ("numpy", "cupy") or not sys.modules.get("torch")


def _extended(name: str, ours: Callable[..., Any]) -> Callable[..., Any]:
    """Our method, and then the array library's for the calls that ours refuses."""

    @functools.wraps(ours)
    def method(value: Value, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(ours, value, *args, **kwargs)
        if str(sys._getframe(1).f_globals.get("__name__")).startswith(_OUR_OPERATIONS):
            return run()
        if _speaks_numpy(value):
            return _numpy_code.method(name, run, name in _NUMPY_FIRST, (value, *args), kwargs)
        code, function = _torch_code(name), getattr(sys.modules["torch"].Tensor, name, None)
        if code.is_lowering or not callable(function):
            return run()
        return code.first_ours(name, run, function, (value, *args), kwargs)

    return method


class _NoMethod(AttributeError, TypeError):
    """Tensors have the method, and only calling it shows that we cannot trace it."""


def _other_attribute(value: Value, name: str) -> Any:
    if _speaks_numpy(value):
        function = _numpy_code.METHODS.get(name)
    else:
        function = None if name.startswith("_") else _torch_code(name).method(name)
    if function is None:
        raise AttributeError(missing(name, _ops.NAMES))

    def method(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(value, *args, **kwargs)
        except TypeError as error:
            if "is not among the operations" not in str(error):
                raise
            raise _NoMethod(str(error)) from None

    return method


def _torch_function(
    cls: type,
    function: Callable[..., Any],
    types: Sequence[type],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    return _torch_code(function.__name__).handle(function, args, kwargs or {})


def _device(value: Value) -> Any:
    index = value._tape.dialect.device
    name = "cpu" if index is None else f"cuda:{index}"
    return name if _speaks_numpy(value) else sys.modules["torch"].device(name)


def _to(value: Value, *args: Any, **kwargs: Any) -> Value:
    """As a tensor's: to a type, to another value's, or to the device that it is on."""
    result = value
    options = {key: kwargs.pop(key, None) for key in ("non_blocking", "copy", "memory_format")}
    if unknown := kwargs.keys() - {"dtype", "device", "other"}:
        raise TypeError(f"to: has no option named {min(unknown)!r}")
    for target in (*args, *kwargs.values()):
        if (
            isinstance(target, Value)
            or hasattr(type(target), "__dlpack__")
            and hasattr(target, "ndim")
        ):
            result = value.cast(target.dtype)
        elif type(target).__name__ == "device" or str(target).startswith(("cpu", "cuda", "meta")):
            if str(target) not in (str(value.device), str(value.device).partition(":")[0]):
                raise TypeError(f"to: a jitted function runs on {value.device} alone, not {target}")
        elif isinstance(target, bool):
            options["copy"] = target and args[-1] is target and isinstance(args[-2], bool)
        elif target is not None:
            result = value.cast(target)
    result = _laid_out(result, options["memory_format"] or "preserve")
    return _ops.pad(result, ()) if options["copy"] else result


def _laid_out(value: Value, memory_format: object = "contiguous") -> Value:
    if "channels_last" not in str(memory_format):
        return _ops.contiguous(value) if "contiguous" in str(memory_format) else value
    if value.ndim != (5 if str(memory_format).endswith("3d") else 4):
        raise ValueError(f"contiguous: {value!r} cannot be laid out as {memory_format}")
    inner = range(2, value.ndim)
    packed = _ops.contiguous(_ops.permute(value, 0, *inner, 1))
    return _ops.permute(packed, 0, -1, *[axis - 1 for axis in inner])


def _clone(value: Value, *, memory_format: object = "preserve") -> Value:
    # Unlike the value itself, a padded one is never returned as a view of an argument.
    return _laid_out(_ops.pad(value, ()), memory_format)


def _type(value: Value, dtype: object, non_blocking: bool = False) -> Value:
    return value.cast(dtype)


for _name in [*_ops.NAMES, "view", "astype"]:
    if callable(vars(Value).get(_name)) and _name not in ("size", "where"):
        setattr(Value, _name, _extended(_name, getattr(Value, _name)))
for _name, _member in {
    "__getattr__": _other_attribute,
    "__torch_function__": classmethod(_torch_function),
    "__array_ufunc__": _numpy_code.array_ufunc,
    "__array_function__": _numpy_code.array_function,
    "device": property(_device),
    "is_cuda": property(lambda value: value._tape.dialect.device is not None),
    "is_cpu": property(lambda value: value._tape.dialect.device is None),
    "data": property(_ops.detach),
    "to": _to,
    "cpu": lambda value: _to(value, "cpu"),
    "cuda": lambda value: _to(value, "cuda"),
    "type": _type,
    "contiguous": _laid_out,
    "clone": _clone,
}.items():
    setattr(Value, _name, _member)
