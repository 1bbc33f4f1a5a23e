"""`jit`, `eager`, and the functions that they make."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, overload

from fusewright import _core, _tree
from fusewright._call import Call
from fusewright._libraries import ROLES, Entry
from fusewright._plan import Plan

# As many layouts as the C++ library keeps for a function.
_MAX_ENTRIES = 1024

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _StaticParameters:
    """The parameters whose arguments are compiled in."""

    def __init__(self, function: Callable[..., Any], name: str, names: Sequence[str]) -> None:
        self.name = name
        self.names = (names,) if isinstance(names, str) else tuple(names)
        parameters = inspect.signature(function).parameters if names else {}
        if unknown := set(self.names) - parameters.keys():
            raise ValueError(f"jit: {name} has no parameter named {min(unknown)!r}")
        self.positions = {
            position
            for position, (key, parameter) in enumerate(parameters.items())
            if key in self.names and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        }

    def mark(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Arguments:
        return (
            tuple([self._marked(x) if i in self.positions else x for i, x in enumerate(args)]),
            {key: self._marked(x) if key in self.names else x for key, x in kwargs.items()},
        )

    def _marked(self, value: Any) -> _tree.Static:
        if type(value).__hash__ is None or ROLES[type(value)] not in (None, int, float):
            raise TypeError(
                f"{self.name}: a static argument must be a constant such as a number or a tuple, "
                f"got {type(value).__name__}"
            )
        return _tree.Static(value)


class Function(_core.Dispatcher):
    """A Python function that is traced and compiled for each new layout of its arguments.

    It takes PyTorch, NumPy or CuPy arrays and returns the same kind. Called with traced values, it
    is inlined into the function that is being traced.
    """

    def __init__(
        self, function: Callable[..., Any], name: str | None, static: Sequence[str], eager: bool
    ) -> None:
        if not callable(function):
            raise TypeError(f"jit: needs a function, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = name or str(getattr(function, "__name__", type(function).__name__))
        self._eager = eager
        self._static = _StaticParameters(function, self._name, static)
        self._cache: dict[object, Entry] = {}
        self._state = self._cache, ROLES, self._static.mark if static else None

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        """The kernels for these arguments, without running them. A `Spec` may stand for any."""
        return self._call(*self._static.mark(args, kwargs)).plan(None)

    def plan_for(self, target: str, /, *args: Any, **kwargs: Any) -> Plan:
        """The plan for "cpu", "avx2", "avx512" or a GPU such as "sm_90", which may be absent."""
        return self._call(*self._static.mark(args, kwargs)).plan(target)

    def __repr__(self) -> str:
        return f"<fusewright.{'eager' if self._eager else 'jit'} function {self._name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Copies and pickles leave the compiled kernels behind."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Function, (self._function, self._name, self._static.names, self._eager)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return Call(self._function, self._name, self._eager, (args, kwargs))

    def _specialize(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry:
        call = self._call(args, kwargs)
        entry = call.library.entry_for(call)
        if len(self._cache) >= _MAX_ENTRIES:
            for key in list(self._cache)[: _MAX_ENTRIES // 2]:
                self._cache.pop(key, None)
        return entry


_Decorator = Callable[[Callable[..., Any]], Function]


@overload
def jit(
    function: Callable[..., Any], *, name: str | None = None, static: Sequence[str] = ()
) -> Function: ...
@overload
def jit(*, name: str | None = None, static: Sequence[str] = ()) -> _Decorator: ...
def jit(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    static: Sequence[str] = (),
) -> Function | _Decorator:
    """Fuses `function` into the fewest kernels. It is traced for each new shape, so it must be pure.

    `name` names the kernels and the errors. Numbers passed at the call are kernel arguments, so a
    new value compiles nothing. Those of the parameters named in `static` stay Python's instead,
    for use as dimensions or in `if`, and each new value is traced again.
    """
    define = functools.partial(Function, name=name, static=static, eager=False)
    return define if function is None else define(function)


@overload
def eager(
    function: Callable[..., Any], *, name: str | None = None, static: Sequence[str] = ()
) -> Function: ...
@overload
def eager(*, name: str | None = None, static: Sequence[str] = ()) -> _Decorator: ...
def eager(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    static: Sequence[str] = (),
) -> Function | _Decorator:
    """Like `jit`, with one kernel for each operation: the baseline for measuring fusion."""
    define = functools.partial(Function, name=name, static=static, eager=True)
    return define if function is None else define(function)
