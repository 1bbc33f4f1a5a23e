"""`jit`, `eager`, and the functions that they make."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from fusewright import _core, _tree
from fusewright._call import Call
from fusewright._dispatch import Cached
from fusewright._libraries import Entry
from fusewright._plan import Plan
from fusewright._source import Options, Source, named_in
from fusewright._value import Value

if TYPE_CHECKING:  # So that a bare `Function` is a complete type.
    import typing_extensions

    P = typing_extensions.ParamSpec("P", default=...)
    R = typing_extensions.TypeVar("R", default=Any)
else:
    P, R = ParamSpec("P"), TypeVar("R")
Q = ParamSpec("Q")

_methods = itertools.count()


def _is_compiling() -> bool:
    """Whether Dynamo is reading this code, in place of running it."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def _holds(tree: Any, kind: Any) -> bool:
    return len(_tree.instances(tree, kind)) > 0


def _has_tensors(tree: Any) -> bool:
    return _holds(tree, getattr(sys.modules.get("torch"), "Tensor", ()))


class Function(Cached, Generic[P, R]):
    """A Python function that is traced and compiled for each new layout of its arguments.

    It takes PyTorch, NumPy or CuPy arrays and returns the same kind. Called with traced values, it
    is inlined into the function that is being traced.
    """

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None,
        static: Sequence[str],
        eager: bool,
        *flags: bool,
    ) -> None:
        if not callable(function):
            raise TypeError(f"jit: needs a function, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        name = name or str(getattr(function, "__name__", type(function).__name__))
        super().__init__(Source(function, Options(name, eager, *flags), static))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Dynamo reads this, but a plain call goes straight to the extension."""
        result: R
        if _is_compiling():
            from fusewright._torch import dynamo

            result = dynamo.call(self._source, args, kwargs)
        else:
            result = _core.Dispatcher.__call__(self, *args, **kwargs)
        return result

    if TYPE_CHECKING:  # Only a `_Method` has it, since Dynamo would call it on any attribute.

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Function[P, R]: ...
        @overload
        def __get__(
            self: Function[Concatenate[Any, Q], R], instance: object, owner: type | None = None
        ) -> Function[Q, R]: ...
        def __get__(self, instance: object, owner: type | None = None) -> Any: ...

    def into(self, outputs: Any, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Writes the results to `outputs`: an array, or several in the order of the results.

        An output may be the very same view as an argument, which is then updated in place.
        """
        if not _is_compiling() and _core.call_into(self, args, kwargs, (outputs,)):
            return
        source = self._source
        if _holds((outputs, args, kwargs), Value):
            raise TypeError(f"{source.name}: `into` cannot be traced; call the function instead")
        if not _has_tensors(outputs):
            self._refuse(args, kwargs, (outputs,))
        from fusewright._torch import custom_op

        custom_op.store(source.name, outputs, self(*args, **kwargs))

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        """The kernels for these arguments, without running them. A `Spec` may stand for any."""
        return self._plan(args, kwargs, lambda call: call.plan(None))

    def plan_for(self, target: str, /, *args: Any, **kwargs: Any) -> Plan:
        """The plan for "cpu", "avx2", "avx512" or a GPU such as "sm_90", which may be absent."""
        return self._plan(args, kwargs, lambda call: call.plan(target))

    def plan_into(self, outputs: Any, /, *args: Any, **kwargs: Any) -> Plan:
        """The plan for `into`, whose kernels and temporaries depend on where the outputs lie."""
        return self._plan(args, kwargs, lambda call: call.plan_into(outputs))

    def __repr__(self) -> str:
        source = self._source
        return f"<fusewright.{'eager' if source.options.eager else 'jit'} function {source.name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Copies and pickles leave the compiled kernels behind."""
        name, source = getattr(self, "__qualname__", ""), self._source
        found = named_in(self.__module__, name)
        if found is self:
            return name
        if isinstance(found, _Method) and inspect.ismethod(source.function):
            return _Method._bind, (found, source.function.__self__)
        return type(self), (source.function, source.name, source.static, *source.options[1:])

    def _plan(self, args: Any, kwargs: Any, make: Callable[[Call], Plan]) -> Plan:
        source = self._source
        plan: Plan = source.settled(args, kwargs, lambda *marked: make(Call(source, marked)))
        return plan

    def _entry_for(self, call: Call) -> Entry:
        if call.library.name != "torch":
            return call.for_inference()
        from fusewright._torch import autograd

        return autograd.entry_for(call)

    def _indirect(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        proxy = getattr(sys.modules.get("torch.fx"), "Proxy", None)
        if proxy and _holds((args, kwargs), proxy):  # As `torch.fx.symbolic_trace` passes.
            return proxy.__torch_function__(self, (proxy,), args, kwargs)
        if not _has_tensors(self._source.mark(args, kwargs)):
            return super()._indirect(args, kwargs)
        from fusewright._torch import custom_op

        return custom_op.call(self._source, args, kwargs)


_core.bypass_call_method(Function)


class _Method(Function[..., Any]):
    """Gives each instance a function of its own, which reads that instance's attributes."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._home = f"_jitted_{next(_methods)}"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self._bound_to(instance)

    def __call__(self, first: Any, /, *args: Any, **kwargs: Any) -> Any:
        """As in `Base.forward(self, x)`, unless the parameter `self` takes an array."""
        if isinstance(first, Value) or hasattr(type(first), "__dlpack__"):
            return Function.__call__(self, first, *args, **kwargs)
        return self._bound_to(first)(*args, **kwargs)

    def _bound_to(self, instance: object) -> Function[..., Any]:
        if not _is_compiling():
            return self._bind(instance)
        from fusewright._torch import dynamo

        dynamo.bind_now(self, instance)
        home: _Home = getattr(instance, self._home)
        return home.function

    def _bind(self, instance: object) -> Function[..., Any]:
        source = self._source
        if not hasattr(instance, "__dict__"):
            raise TypeError(f"{source.name}: a jitted method's class must have a __dict__")
        home: _Home | None = vars(instance).get(self._home)
        if home is None or home.instance is not instance:  # A shallow copy has the original's.
            method = types.MethodType(source.function, instance)
            function = Function(method, source.name, source.static, *source.options[1:])
            home = vars(instance)[self._home] = _Home(instance, function)
        return home.function


class _Home:
    """Where an instance keeps a method. It is None in the instance's copies and pickles."""

    def __init__(self, instance: object, function: Function[..., Any]) -> None:
        self.instance = instance
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return types.NoneType, ()


def _define(function: Any, name: str | None, static: Sequence[str], *flags: bool) -> Any:
    if function is None:
        return lambda given: _define(given, name, static, *flags)
    code = function.__code__ if inspect.isfunction(function) else None
    is_method = code is not None and code.co_varnames[: code.co_argcount][:1] == ("self",)
    kind = _Method if is_method and "self" not in static else Function
    return kind(function, name, static, *flags)


# A function of `Value`s is called with arrays, so only other signatures can be kept.
_OfValues = Callable[Concatenate[Value, ...], Any]


class _Decorator(Protocol):
    @overload
    def __call__(self, function: _OfValues, /) -> Function[..., Any]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Function[P, R]: ...


class _EagerOptions(TypedDict, total=False):
    name: str | None
    static: Sequence[str]


class _JitOptions(_EagerOptions, total=False):
    round_like_eager: bool
    batch_invariant: bool


@overload
def jit(function: _OfValues, **options: Unpack[_JitOptions]) -> Function[..., Any]: ...
@overload
def jit(function: Callable[P, R], **options: Unpack[_JitOptions]) -> Function[P, R]: ...
@overload
def jit(**options: Unpack[_JitOptions]) -> _Decorator: ...
def jit(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    static: Sequence[str] = (),
    round_like_eager: bool = False,
    batch_invariant: bool = False,
) -> Any:
    """Fuses `function` into the fewest kernels. It is traced for each new shape, so it must be pure.

    `name` names the kernels and the errors. Numbers passed at the call are kernel arguments, so a
    new value compiles nothing. Those of the parameters named in `static` stay Python's instead,
    for use as dimensions or in `if`, and each new value is traced again.

    With `round_like_eager`, every operation on 16-bit floats rounds its result, as PyTorch's do.
    With `batch_invariant`, a row's bits do not depend on the other rows of the call.
    """
    return _define(function, name, static, False, round_like_eager, batch_invariant)


@overload
def eager(function: _OfValues, **options: Unpack[_EagerOptions]) -> Function[..., Any]: ...
@overload
def eager(function: Callable[P, R], **options: Unpack[_EagerOptions]) -> Function[P, R]: ...
@overload
def eager(**options: Unpack[_EagerOptions]) -> _Decorator: ...
def eager(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    static: Sequence[str] = (),
) -> Any:
    """Like `jit`, with one kernel for each operation: the baseline for measuring fusion."""
    return _define(function, name, static, True)
