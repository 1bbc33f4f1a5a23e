"""What a function reads besides its arguments: the attributes of modules, of `self`, and of theirs.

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
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fusewright import _tree
from fusewright._value import Value

Read = tuple[Any, str]
"""An object and the name of its attribute."""

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_ABSENT = object()
_SETTINGS = (
    int,
    float,
    str,
    enum.Enum,
    type,
    types.FunctionType,
    types.BuiltinFunctionType,
    numbers.Real,
)


def is_array(value: Any) -> bool:
    return not _is_setting(value) and hasattr(value, "__dlpack__")


def _is_setting(value: object) -> bool:
    if value is None or isinstance(value, _SETTINGS):
        return True
    return _tree.is_numbers(value) or type(value).__name__ in ("dtype", "device")


def _items(value: Any) -> list[Any]:
    if isinstance(value, types.SimpleNamespace):
        value = vars(value)
    if isinstance(value, dict):
        return [*value.keys(), *value.values()] if len(value) > 0 else []  # So that Dynamo guards.
    return list(value) if isinstance(value, (list, tuple)) else [value]


def hidden_argument(value: Any) -> Any:
    """Arrays are inputs, and settings are compiled in. Anything else only has to stay the same."""
    if _is_setting(value):
        return _tree.Static(value)
    if is_array(value):
        return value
    return _tree.Static(tuple([x if _is_setting(x) else id(x) for x in _items(value)]))


class Watch:
    """The reads of one trace."""

    def __init__(
        self, reads: Sequence[Read], given: Sequence[Any], stand_in: Callable[[Any], Value | None]
    ) -> None:
        self._given = {(id(o), name): x for (o, name), x in zip(reads, given, strict=False)}
        self._stand_in = stand_in
        self._found: dict[tuple[int, str], tuple[Any, Any, list[Any]]] = {}
        self._owners: dict[int, Any] = {}
        self._newborn: dict[int, Any] = {}
        self.identified: dict[int, Any] = {}
        """The objects that a hidden argument stands for by their ids."""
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

    def follow(self, value: Any) -> None:
        """Watches an object of one of the user's classes, or the one that a method is bound to."""
        owner = value.__self__ if isinstance(value, types.MethodType) else value
        kind = type(owner)
        is_plain = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not isinstance(
            owner, type
        )
        if is_plain and not _is_module(owner) and not kind.__module__.startswith(_LIBRARIES):
            self._owners[id(owner)] = owner
            self._hooks.enter_context(patched(kind, "__getattribute__", _hook))

    def new_reads(self, function_name: str) -> list[Read]:
        """Leaves out what the function itself changed, such as a counter."""
        reads, stored = [], []
        for (_, name), (owner, first, items) in self._found.items():
            now = getattr(owner, name, _ABSENT)
            if now is first and list(map(id, _items(now))) == list(map(id, items)):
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
        """What the function gets for this attribute."""
        key, result = (id(owner), name), value
        if _is_setting(value) or is_array(value):
            if key in self._given:
                return self._given[key]
            if is_array(value) and (result := self._stand_in(value)) is None:
                return value
        elif isinstance(value, (Value, types.MethodType)):
            return value
        else:
            self.identified.update((id(item), item) for item in _items(value))
            self.follow(value)
        if key not in self._given:
            self._found.setdefault(key, (owner, value, _items(value)))
        return result

    def _sees(self, owner: Any, name: str) -> bool:
        if name.startswith("__"):
            return False
        if not _is_module(owner):
            return id(owner) in self._owners and not isinstance(_on_class(owner, name), property)
        # A module that the trace is making will be another next time.
        if "training" not in vars(owner):
            self._newborn[id(owner)] = owner
        # Each call of a module reads its hooks, which are left out as `torch.compile` leaves them.
        is_its_own = not hasattr(_module_class(), name) and not name.endswith("_hooks")
        is_computed = isinstance(_on_class(owner, name), property)
        return is_its_own and not is_computed and id(owner) not in self._newborn


_LIBRARIES = "fusewright.", "torch.", "numpy", "functools", "logging"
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
