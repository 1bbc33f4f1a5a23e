"""Element types."""

from __future__ import annotations

import builtins
import enum
import functools
import importlib
import re
from typing import Any


class DType(enum.Enum):
    """An element type. It is equal to PyTorch's and NumPy's types of the same name."""

    bool = 0
    uint8 = 1
    int8 = 2
    int32 = 3
    int64 = 4
    float16 = 5
    bfloat16 = 6
    float32 = 7
    float64 = 8
    int16 = 9
    float8_e4m3fn = 10
    float8_e5m2 = 11
    float8_e8m0fnu = 12

    def __eq__(self, other: object):  # type: ignore[no-untyped-def]  # `bool` is a member here.
        return _name_of(other) == self.name

    def __hash__(self) -> int:
        # PyTorch's, so that sets agree with ==. It is imported here, since a hash may never change.
        return hash(getattr(_torch(), self.name, self.name))

    @property
    def is_floating_point(self) -> builtins.bool:
        return "float" in self.name

    @property
    def is_complex(self) -> builtins.bool:
        return False

    @property
    def itemsize(self) -> int:
        bits = re.search(r"\d+", self.name)
        return int(bits[0]) // 8 if bits else 1

    @property
    def kind(self) -> str:
        """NumPy's letter: "b", "u", "i" or "f"."""
        return "f" if self.is_floating_point else self.name[0]

    @property
    def dtype(self) -> Any:
        """NumPy's type. Its functions look for this attribute."""
        return importlib.import_module("numpy").dtype(self.type)

    @property
    def type(self) -> Any:
        return getattr(importlib.import_module("numpy"), self.name)

    def __repr__(self) -> str:
        return f"fusewright.{self.name}"


@functools.cache
def _torch() -> object:
    try:
        return importlib.import_module("torch")
    except ImportError:
        return None


def _name_of(dtype: object) -> str:
    if isinstance(dtype, DType):
        return dtype.name
    if dtype is float or dtype is int:
        return f"{dtype.__name__}64"
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def as_dtype(dtype: object, context: str) -> DType:
    """Ours for one of PyTorch's or NumPy's types, or for its name. `context` starts the error."""
    name = _name_of(dtype)
    if name not in DType.__members__:
        raise TypeError(
            f"{context}: the type {name} is not supported; "
            f"convert to one of {', '.join(DType.__members__)}"
        )
    return DType[name]


def option_for(dtype: object, context: str) -> int:
    """An optional type as the extension takes it."""
    return -1 if dtype is None else as_dtype(dtype, context).value


boolean, u8, i8, i32, i64, f16, bf16, f32, f64, i16, f8_e4m3, f8_e5m2, f8_e8m0 = DType
uint8, int8, int32, int64, float16, bfloat16, float32, float64 = list(DType)[1:9]
int16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu = list(DType)[9:]
