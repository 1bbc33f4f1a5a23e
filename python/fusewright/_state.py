"""What a function reads besides its arguments: attributes of modules and of `self`.

A first trace finds out which. From then on each call passes them as hidden arguments, so that a
parameter is an input with a gradient, and another `training` or `eps` is another trace.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import numbers
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fusewright import _tree
from fusewright._value import Value

Read = tuple[Any, str]
"""An object and the name of its attribute."""

_HEAP_TYPE = 1 << 9
_ABSENT = object()


def is_setting(value: object) -> bool:
    kinds = type(None), numbers.Real, str, enum.Enum
    return isinstance(value, kinds) or _tree.is_numbers(value) or type(value).__name__ == "dtype"


def hidden_argument(value: Any) -> Any:
    """Arrays are inputs, and settings are compiled in. Anything else only has to stay the same."""
    if hasattr(type(value), "__dlpack__"):
        return value
    return _tree.Static(value if is_setting(value) else id(value))


class Watch:
    """The reads of one trace."""

    def __init__(
        self, reads: Sequence[Read], given: Sequence[Any], stand_in: Callable[[Any], Value | None]
    ) -> None:
        self._given = {(id(o), name): x for (o, name), x in zip(reads, given, strict=False)}
        self._stand_in = stand_in
        self._found: dict[tuple[int, str], tuple[Any, Any]] = {}
        self._owners: dict[int, Any] = {}
        self._newborn: dict[int, Any] = {}
        self._hooks = contextlib.ExitStack()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _watch.set(self)
        try:
            with self._hooks:
                if module := _module_class():
                    self._hooks.enter_context(patched(module, "__getattribute__", _hook))
                yield
        finally:
            _watch.reset(token)

    def follow(self, function: Any) -> None:
        """Watches the object that a bound method or a callable calls `self`."""
        owner = getattr(function, "__self__", function)
        kind = type(owner)
        is_plain = kind.__flags__ & _HEAP_TYPE and not isinstance(owner, type)
        if is_plain and not _is_module(owner) and not kind.__module__.startswith(_LIBRARIES):
            self._owners[id(owner)] = owner
            self._hooks.enter_context(patched(kind, "__getattribute__", _hook))

    def new_reads(self, function_name: str) -> list[Read]:
        """Leaves out what the function itself changed, such as a counter."""
        reads, stored = [], []
        for (_, name), (owner, first) in self._found.items():
            now = getattr(owner, name, _ABSENT)
            if now is first:
                reads.append((owner, name))
            elif isinstance(now, Value):
                setattr(owner, name, first)
                stored.append(f"{type(owner).__name__}.{name}")
        if stored:
            raise TypeError(
                f"{function_name}: stores a traced value in {stored[0]}; return it instead"
            )
        return reads

    def read(self, owner: Any, name: str, value: Any) -> Any:
        key, is_array = (id(owner), name), hasattr(type(value), "__dlpack__")
        if key in self._given and (is_array or is_setting(value)):
            return self._given[key]
        if key in self._given or not (is_array or is_setting(value) or _is_module(value)):
            return value
        traced = self._stand_in(value) if is_array else value
        if is_array and traced is None:
            return value
        self._found.setdefault(key, (owner, value))
        return traced

    def _sees(self, owner: Any, name: str) -> bool:
        if name.startswith("__"):
            return False
        if not _is_module(owner):
            return id(owner) in self._owners and not isinstance(_on_class(owner, name), property)
        # A module that the trace is making will be another next time.
        if "training" not in vars(owner):
            self._newborn[id(owner)] = owner
        is_its_own = name == "training" or not hasattr(_module_class(), name)
        is_computed = isinstance(_on_class(owner, name), property)
        return is_its_own and not is_computed and id(owner) not in self._newborn


_LIBRARIES = "fusewright.", "torch.", "numpy", "functools"
_watch: contextvars.ContextVar[Watch | None] = contextvars.ContextVar("watch", default=None)
current = _watch.get


def _module_class() -> Any:
    return getattr(sys.modules.get("torch.nn"), "Module", None)


def _is_module(value: object) -> bool:
    return issubclass(type(value), _module_class() or ())


def _on_class(owner: object, name: str) -> object:
    return getattr(type(owner), name, None)


def _hook(original: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    def __getattribute__(owner: Any, name: str) -> Any:
        watch = current()
        if watch is None or not watch._sees(owner, name):
            return original(owner, name)
        try:
            value = original(owner, name)
        except AttributeError:
            if not hasattr(type(owner), "__getattr__"):
                raise
            value = type(owner).__getattr__(owner, name)  # Where a module keeps its parameters.
        return watch.read(owner, name, value)

    return __getattribute__


_lock = threading.RLock()
_users: collections.Counter[tuple[int, str]] = collections.Counter()
_originals: dict[tuple[int, str], Any] = {}


@contextlib.contextmanager
def patched(target: Any, name: str, make: Callable[[Any], Any]) -> Iterator[None]:
    """Sets an attribute to `make(its value)` for as long as any thread is in such a block.

    Other threads see it too, so a hook must change nothing for a thread that is not tracing.
    """
    key = id(target), name
    with _lock:
        if not _users[key]:
            original = getattr(target, name, None)
            if name in vars(target) or name == "__class__":
                _originals[key] = vars(target).get(name, original)
            setattr(target, name, make(original))
        _users[key] += 1
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                if key in _originals:
                    setattr(target, name, _originals.pop(key))
                else:
                    delattr(target, name)
