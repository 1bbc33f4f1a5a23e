"""What becomes of each type of argument."""

from __future__ import annotations

import enum
import numbers
import sys
import types
from collections.abc import Callable
from typing import Any

from fusewright import _tree
from fusewright._libraries import CuPy, Library, NumPy
from fusewright._value import Value

# Other objects could change between calls without the cache noticing.
_CONSTANTS: tuple[type, ...] = (types.NoneType, bool, str, type, _tree.Static)
_CONSTANTS += (types.FunctionType, types.BuiltinFunctionType)
_CONSTANTS_BY_NAME = {("torch", "dtype"), ("torch", "device"), ("numpy", "dtype")}
_CONSTANTS_BY_NAME |= {("numpy", "bool"), ("numpy", "bool_")}


def _pytorch(torch: Any) -> Library:
    from fusewright._pytorch import PyTorch

    return PyTorch()


_ARRAY_TYPES: list[tuple[str, str, Callable[[Any], Library]]] = [
    ("torch", "Tensor", _pytorch),
    ("numpy", "ndarray", NumPy),
    ("cupy", "ndarray", CuPy),
]
_libraries: dict[str, Library] = {}


def library_of(kind: type) -> Library | None:
    """Imports nothing: a library whose array is at hand is loaded already."""
    for name, array_type, make in _ARRAY_TYPES:
        module = sys.modules.get(name)
        if issubclass(kind, getattr(module, array_type, ())):
            return _libraries.get(name) or _libraries.setdefault(name, make(module))
    return None


def _role(kind: type) -> Any:
    if library := library_of(kind):
        return ... if library.only_wraps(kind) else library.importer
    if kind is Value:
        return NotImplemented
    if issubclass(kind, enum.Enum):
        return True
    names = {(base.__module__, base.__name__) for base in kind.__mro__}
    if issubclass(kind, _CONSTANTS) or names & _CONSTANTS_BY_NAME:
        return None
    if issubclass(kind, numbers.Real):
        return int if issubclass(kind, numbers.Integral) else float
    return tuple if issubclass(kind, tuple) else ...


class _Roles(dict[type, Any]):
    """For each type, what the extension does with an argument.

    | An `Importer`    | Reads an array                                                  |
    | `int`, `float`   | Converts a number                                               |
    | `tuple`          | Walks through a named tuple, unless it holds only numbers       |
    | None, True       | Puts a constant in the key, by value or by identity             |
    | NotImplemented   | Inlines the function, since this is a traced value              |
    | `...`            | Leaves the call to Python, which finds a way or raises an error |
    """

    def __missing__(self, kind: type) -> Any:
        return self.setdefault(kind, _role(kind))


ROLES = _Roles()
