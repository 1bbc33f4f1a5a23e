"""What a lowering is: an ATen operation written on our operations."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

import fusewright as fw

Lowering = Callable[..., Any]
"""Takes the `Result` that PyTorch expects, or a list of them, and then the schema's arguments."""

F = TypeVar("F", bound=Lowering)

DTYPES = {getattr(torch, dtype.name): dtype for dtype in fw.DType}
LOWERINGS: dict[Any, Lowering] = {}


class Unsupported(Exception):
    """Leaves an operation to PyTorch. Its text is the reason in the report."""


class Result(NamedTuple):
    shape: tuple[Any, ...]
    dtype: fw.DType
    order: tuple[int, ...]
    """The axes in memory, from the slowest to the fastest."""

    def converted(self, value: fw.Value) -> fw.Value:
        """A cast to the type that a value has would round it."""
        return value if value.dtype is self.dtype else value.to(self.dtype)

    def checked(self, value: fw.Value) -> fw.Value:
        if value.shape != self.shape or value.dtype is not self.dtype:
            raise Unsupported("our result would differ in shape or type")
        return value


def lowers(names: str) -> Callable[[F], F]:
    """Registers for ATen's `name.overload`, or a bare `name`'s default, split at spaces."""

    def register(lowering: F) -> F:
        for name in names.split():
            packet, _, overload = name.partition(".")
            LOWERINGS[getattr(getattr(torch.ops.aten, packet), overload or "default")] = lowering
        return lowering

    return register


def widened(x: fw.Value) -> fw.Value:
    return x.float() if x.dtype in (fw.f16, fw.bf16) else x
