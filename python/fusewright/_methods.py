"""Gives traced values the methods of tensors and arrays, and lets those libraries' functions take them."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fusewright import _numpy_code, _ops
from fusewright._dtypes import DType
from fusewright._trace import MissingOperation, missing
from fusewright._value import Operand, Value, overwrite

# Their calls of a method mean ours, whatever the arrays.
_OUR_OPERATIONS = tuple(f"fusewright.{x}" for x in ("_ops", "_aten", "_numpy", "_value", "torch"))
_ALL = slice(None)


def _torch_code(name: str) -> Any:
    from fusewright._torch.code import current_code

    return current_code(name)


def _extended(name: str, ours: Callable[..., Any]) -> Callable[..., Any]:
    """Our method, and then the array library's for the calls that ours refuses."""

    @functools.wraps(ours)
    def method(value: Value, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(ours, value, *args, **kwargs)
        if str(sys._getframe(1).f_globals.get("__name__")).startswith(_OUR_OPERATIONS):
            return run()
        if value._tape.dialect.speaks_numpy:
            return _numpy_code.method(name, run, (value, *args), kwargs)
        code, function = _torch_code(name), getattr(sys.modules["torch"].Tensor, name, None)
        if code.is_lowering or not callable(function):
            return run()
        return code.first_ours(name, run, function, (value, *args), kwargs)

    return method


class _NoMethod(AttributeError, MissingOperation):
    """Tensors have the method, and only calling it shows that we cannot trace it."""


def _other_attribute(value: Value, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    is_numpy = value._tape.dialect.speaks_numpy
    function = _numpy_code.METHODS.get(name) if is_numpy else _torch_code(name).method(name)
    if function is None:
        raise AttributeError(*missing(name, _ops.NAMES).args)

    def method(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(value, *args, **kwargs)
        except MissingOperation as error:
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
    return name if value._tape.dialect.speaks_numpy else sys.modules["torch"].device(name)


def _to(value: Value, *args: Any, **kwargs: Any) -> Value:
    """As a tensor's: to a type, to another value's, or to the device that it is on."""
    result = value
    options = {key: kwargs.pop(key, None) for key in ("non_blocking", "copy", "memory_format")}
    if unknown := kwargs.keys() - {"dtype", "device", "other"}:
        raise TypeError(f"to: has no option named {min(unknown)!r}")
    for target in (*args, *kwargs.values()):
        if isinstance(getattr(target, "shape", None), tuple) and hasattr(target, "dtype"):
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


def _refuse_new_data(value: Value, data: object) -> None:
    raise TypeError("data: cannot be set in a jitted function; use x + (new - x).detach()")


class _Count(int):
    """An array's `size`, which may also be called as a tensor's is."""

    of: Value

    def __call__(self, dim: int | None = None) -> Any:
        return _size_method(self.of, dim)


def _size(value: Value) -> Any:
    if not value._tape.dialect.speaks_numpy:
        return functools.partial(_size_method, value)
    count = _Count(value.numel())
    count.of = value
    return count


def _parts(value: Value, key: Any) -> list[Any]:
    """Of an index, with the arrays that the function has made as traced values."""
    dialect = value._tape.dialect
    given = key if isinstance(key, tuple) else (key,)
    parts = [part if (made := dialect.lift(part)) is None else made for part in given]
    is_array = [isinstance(x, list) or (isinstance(x, Value) and x.ndim > 0) for x in parts]
    if not dialect.speaks_numpy or not any(is_array):
        return parts
    # To NumPy an integer beside an array is one too, which decides the order of the result's axes.
    return [[x] if type(x) is int else x for x in parts]


def _assign(target: Value, key: Any, value: Operand) -> None:
    parts = _parts(target, key)
    is_alike = isinstance(value, Value) and not value._is_number and value.dtype is target.dtype
    new: Any = value if is_alike else _ops.cast(value, target.dtype)
    mask = parts[0] if len(parts) == 1 else None
    if isinstance(mask, Value) and mask.dtype is DType.bool and new.numel() == 1:
        if mask.shape != target.shape[: mask.ndim]:
            raise IndexError(f"index: the mask {mask!r} does not fit {target!r}")
        mask = mask.reshape(mask.shape, [1] * (target.ndim - mask.ndim))
        overwrite("index", target, _ops.where(mask, new.reshape(()), target))
        return
    shape = _getitem(target, tuple(parts)).shape  # Which also checks the index.
    new = new.reshape([n for i, n in enumerate(new.shape) if n != 1 or i >= new.ndim - len(shape)])
    whole = [_ALL] * (target.ndim - sum(x is not None and x is not ... for x in parts))
    parts = [each for x in parts for each in (whole if x is ... else [x])]
    new = new.expand(shape)
    overwrite("index", target, _with_part(target, parts, new) if new.numel() else target)


def _with_part(x: Value, parts: list[Any], new: Value) -> Value:
    """x, with `new` for x[parts]. Each integer, slice and None is taken off in turn."""
    indices: list[Value | None] = []
    for dim, part in enumerate(parts):
        before, after = parts[:dim], parts[dim + 1 :]
        if isinstance(part, list):
            part = _ops.stack([_ops.full((), n) for n in part])
        if isinstance(part, Value):
            indices.append(part)
        elif part is None:
            return _with_part(x.unsqueeze(dim), [*before, _ALL, *after], new).squeeze(dim)
        elif not isinstance(part, slice):
            at = operator.index(part) % x.shape[dim]
            piece = _with_part(x.select(dim, at), [*before, *after], new)
            return _ops.slice_scatter(x, piece.unsqueeze(dim), dim, at, at + 1)
        elif (steps := range(x.shape[dim])[part]) == range(x.shape[dim]):
            indices.append(None)
        else:
            piece = _with_part(x[(_ALL,) * dim + (part,)], [*before, _ALL, *after], new)
            if steps.step < 0:
                piece, steps = piece.flip(dim), steps[::-1]
            return _ops.slice_scatter(x, piece, dim, steps.start, steps.stop, steps.step)
    if all(own is None for own in indices):
        return _ops.pad(new, ())
    return _ops.index_put(x, indices, new)


_size_method, _getitem = Value.size, Value.__getitem__
for _name in [*_ops.NAMES, "view", "astype"]:
    if callable(vars(Value).get(_name)) and _name not in ("size", "where"):
        setattr(Value, _name, _extended(_name, getattr(Value, _name)))
for _name, _member in {
    "__getattr__": _other_attribute,
    "__torch_function__": classmethod(_torch_function),
    "__array_ufunc__": _numpy_code.array_ufunc,
    "__array_function__": _numpy_code.array_function,
    "__getitem__": lambda value, key: _getitem(value, tuple(_parts(value, key))),
    "__setitem__": _assign,
    "size": property(_size),
    "itemsize": property(lambda value: value.dtype.itemsize),
    "real": property(lambda value: value),
    "device": property(_device),
    "is_cuda": property(lambda value: value._tape.dialect.device is not None),
    "is_cpu": property(lambda value: value._tape.dialect.device is None),
    "data": property(_ops.detach, _refuse_new_data),
    "to": _to,
    "cpu": lambda value: _to(value, "cpu"),
    "cuda": lambda value: _to(value, "cuda"),
    "type": _type,
    "contiguous": _laid_out,
    "clone": _clone,
    "__deepcopy__": lambda value, _: _clone(value),
    "__copy__": lambda value: _clone(value) if value._tape.dialect.speaks_numpy else value,
}.items():
    setattr(Value, _name, _member)
