"""Hooks for what traced code does without touching a traced value. They last only while it runs."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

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
