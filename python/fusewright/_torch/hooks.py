"""The parts of PyTorch that no traced value hears of: grad mode, `autograd.Function`, and the
functions that ask about a type or about global settings."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd.function import _is_setup_context_defined, _SingleLevelFunction

from fusewright import _callers, _state, _tape, _tree
from fusewright._dtypes import DType
from fusewright._state import patched
from fusewright._value import Value, attach_rules, snapshot


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Hides the caller's modes, and turns gradients on so that a `no_grad` inside can be seen."""
    with contextlib.ExitStack() as stack:
        if (
            torch._C._len_torch_dispatch_stack()
            or torch._ops._len_torch_dispatch_stack_pre_dispatch()
        ):
            stack.enter_context(torch.utils._python_dispatch._disable_current_modes())
        if torch._C._are_functorch_transforms_active():
            stack.enter_context(torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack())
        while torch._C._len_torch_function_stack():
            stack.callback(
                torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack()
            )
        stack.enter_context(torch._C._EnableTorchFunction())
        stack.enter_context(torch._C._DisableAutocast())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(patched(_SingleLevelFunction, "apply", lambda _: classmethod(_apply)))
        stack.enter_context(patched(torch, "__class__", lambda _: _Torch))
        stack.enter_context(patched(DType, "__torch_function__", lambda _: _TypeArguments()))
        yield


class _Settings:
    """A function that reads one of these is traced again when it changes."""

    grad_enabled = property(lambda _: torch.is_grad_enabled())
    inference_mode = property(lambda _: torch.is_inference_mode_enabled())
    default_dtype = property(lambda _: torch.get_default_dtype())


_settings = _Settings()


def setting(name: str) -> Any:
    """As it was when the function was called."""
    watch, now = _state.current(), getattr(_settings, name)
    return watch.read(_settings, name, now) if watch else now


def _taking_our_types(kind: Callable[..., Any]) -> Callable[..., Any]:
    def convert(node: Any) -> Any:
        return getattr(torch, node.name) if isinstance(node, DType) else node

    return lambda *args, **kwargs: kind(*map(convert, args), **_tree.mapped(kwargs, convert))


_LIMITS = torch.finfo, torch.iinfo
_REPLACEMENTS: dict[str, Any] = {
    "finfo": _taking_our_types(torch.finfo),
    "iinfo": _taking_our_types(torch.iinfo),
    "is_tensor": lambda x: (
        not x._is_number if isinstance(x, Value) else isinstance(x, torch.Tensor)
    ),
    "is_grad_enabled": lambda: setting("grad_enabled") and torch.is_grad_enabled(),
    "is_inference_mode_enabled": lambda: (
        setting("inference_mode") or torch.is_inference_mode_enabled()
    ),
    "get_default_dtype": lambda: setting("default_dtype"),
}


class _Torch(types.ModuleType):
    """Gives the replacements to traced code, but not to PyTorch's own, which may keep them."""

    def __getattribute__(self, name: str) -> Any:
        if (
            name in _REPLACEMENTS
            and _tape.current() is not None
            and _callers.is_users(sys._getframe(1))
        ):
            return _REPLACEMENTS[name]
        return super().__getattribute__(name)


class _TypeArguments:
    """Makes PyTorch accept `x.dtype` as an argument, and hand the call to the trace."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        # `finfo` accepts any object that has this attribute, and then misreads it.
        caller = sys._getframe(1)
        named = [caller.f_globals.get(name) for name in caller.f_code.co_names]
        named += caller.f_locals.values() if caller.f_code.co_name != "<module>" else ()
        if _tape.current() is None or any(x is kind for x in named for kind in _LIMITS):
            raise AttributeError("__torch_function__")
        return self._call

    @classmethod
    def _call(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _taking_our_types(function)(*args, **(kwargs or {}))


class _Context:
    """The `ctx` of an `autograd.Function` on traced values."""

    def __init__(self, needs_input_grad: Sequence[bool]) -> None:
        self.needs_input_grad = tuple(needs_input_grad)
        self.saved_tensors: tuple[Any, ...] = ()
        self._constant: tuple[Any, ...] = ()
        self._dirty: tuple[Any, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self._constant = tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self._dirty = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        pass

    def set_materialize_grads(self, value: bool) -> None:
        pass


def _is_differentiable(node: object) -> bool:
    return isinstance(node, Value) and not node._is_number and node.dtype.is_floating_point


def _apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """`autograd.Function.apply`: on traced values, the forward with the backward as its rule."""
    if not _tree.instances(args, Value):
        base: Any = super(_SingleLevelFunction, cls)
        return base.apply(*args, **kwargs)
    ctx = _Context([_is_differentiable(x) for x in args])
    inputs = [snapshot(x) for x in args if _is_differentiable(x)]
    with torch.no_grad():
        if _is_setup_context_defined(cls.setup_context):
            returned = cls.forward(*args, **kwargs)
            cls.setup_context(ctx, args, returned)
        else:
            returned = cls.forward(ctx, *args, **kwargs)
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    is_constant = [any(y is x for x in ctx._constant) for y in outputs]
    flowing = [i for i, y in enumerate(outputs) if _is_differentiable(y) and not is_constant[i]]
    # A higher derivative flows through a saved output by the backward, as through the output itself.
    saved = [
        next((i for i in flowing if outputs[i] is x and not any(x is y for y in args)), None)
        for x in ctx.saved_tensors
    ]
    ctx.saved_tensors = tuple(map(snapshot, ctx.saved_tensors))
    rule = functools.partial(_backward, cls, ctx, list(map(snapshot, outputs)), flowing, saved)
    for i, y in enumerate(outputs):
        if is_constant[i] and isinstance(y, Value):
            outputs[i] = y.detach()
    ruled = attach_rules([outputs[i] for i in flowing], inputs, rule) if flowing else []
    for i, y in zip(flowing, ruled, strict=True):
        if any(outputs[i] is x for x in ctx._dirty):
            outputs[i]._slot, outputs[i]._is_frozen = y._slot, y._is_frozen
        else:
            y._memory, y._writes = outputs[i]._memory, outputs[i]._writes
            outputs[i] = y
    return tuple(outputs) if isinstance(returned, tuple) else outputs[0]


def _backward(
    cls: Any,
    ctx: _Context,
    outputs: list[Any],
    flowing: list[int],
    saved: list[int | None],
    cotangents: list[Value],
    results: list[Value],
) -> list[Any]:
    given: list[Any] = [y.zeros_like() if isinstance(y, Value) else None for y in outputs]
    for i, cotangent in zip(flowing, cotangents, strict=True):
        given[i] = cotangent
    pairs = zip(saved, ctx.saved_tensors, strict=True)
    ctx.saved_tensors = tuple(x if i is None else results[flowing.index(i)] for i, x in pairs)
    backward = cls.backward if cls.vjp is _SingleLevelFunction.vjp else cls.vjp
    returned = backward(ctx, *given)
    gradients = returned if isinstance(returned, tuple) else (returned,)
    needed = ctx.needs_input_grad
    if len(gradients) < len(needed) or any(g is not None for g in gradients[len(needed) :]):
        raise TypeError(
            f"{cls.__name__}: backward returned {len(gradients)} gradients for {len(needed)} inputs"
        )
    return [0 if g is None else g for g, wanted in zip(gradients, needed, strict=False) if wanted]
