"""Caches of calls. The extension looks an entry up and runs it, and turns to these on a miss."""

from __future__ import annotations

import sys
from typing import Any

from fusewright import _core
from fusewright._call import Call
from fusewright._libraries import Entry
from fusewright._roles import ROLES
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
    def __init__(self, source: Source) -> None:
        self._source = source
        self._cache: dict[object, Entry] = {}
        self._state = self._cache, ROLES, source.markers, False

    def _entry_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry:
        raise NotImplementedError

    def _specialize(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry | None:
        """The entry for marked arguments, or None if they must be marked again."""
        make_room(self._cache)
        try:
            return self._entry_for(args, kwargs)
        except StateFound:
            return None

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call with traced values."""
        self._source.mark_static(args, kwargs)  # For its errors.
        return self._source.inline(args, kwargs)

    def _indirect(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call on which no kernel can be launched as it is."""
        self._source.settled(args, kwargs, self._entry_for)  # It names the argument at fault.
        raise TypeError(f"{self._source.name}: an argument cannot be read through DLPack or hashed")

    def _profiled(self, entry: Entry, leaves: tuple[Any, ...]) -> Any:
        with sys.modules["torch"]._C._profiler._RecordFunctionFast(self._source.name):
            return run(entry, leaves)


class Writer(Cached):
    """Called with a tuple of outputs, and then the marked arguments and keywords."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._state = self._cache, ROLES, [], True

    def _entry_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry:
        return Call(self._source, args[1:]).for_writing(args[0])

    def _specialize(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry:
        make_room(self._cache)
        return self._entry_for(args, kwargs)

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise TypeError(f"{self._source.name}: `into` cannot be traced; call the function instead")

    def _indirect(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return NotImplemented
