"""Caches of calls. The extension looks an entry up and runs it, and turns to these on a miss."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

from fusewright import _core
from fusewright._call import ROLES, Call
from fusewright._libraries import Entry
from fusewright._source import Source, StateFound

MAX_ENTRIES = 1024
"""As many layouts as the C++ library keeps for a function."""


def make_room(cache: dict[Any, Any]) -> None:
    if len(cache) >= MAX_ENTRIES:
        for key in list(cache)[: MAX_ENTRIES // 2]:
            cache.pop(key, None)


def run(entry: Entry, leaves: tuple[Any, ...]) -> Any:
    return entry.run(ROLES, leaves) if isinstance(entry, _core.Launcher) else entry(leaves)


class Cached(_core.Dispatcher):
    """A function on plain memory, to which autograd does not apply."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._cache: dict[object, Entry] = {}
        self._state = self._cache, ROLES, source.markers

    def _entry_for(self, call: Call) -> Entry:
        return call.for_inference()

    def _specialize(self, args: Any, kwargs: Any, outputs: Any) -> Entry | None:
        """The entry for marked arguments, or None if they must be marked again.

        For an `into`, `outputs` is a tuple that holds them.
        """
        make_room(self._cache)
        try:
            call = Call(self._source, (args, kwargs))
            return self._entry_for(call) if outputs is None else call.for_writing(*outputs)
        except StateFound:
            return None

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call with traced values."""
        self._source.mark_static(args, kwargs)  # For its errors.
        return self._source.inline(args, kwargs)

    def _indirect(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call on which no kernel can be launched as it is."""
        self._refuse(args, kwargs, None)

    def _refuse(self, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any) -> NoReturn:
        # A first call names the argument at fault.
        while self._specialize(*self._source.mark(args, kwargs), outputs) is None:
            pass
        raise TypeError(f"{self._source.name}: an argument cannot be read through DLPack or hashed")

    def _profiled(self, entry: Entry, leaves: tuple[Any, ...]) -> Any:
        with sys.modules["torch"]._C._profiler._RecordFunctionFast(self._source.name):
            return run(entry, leaves)
