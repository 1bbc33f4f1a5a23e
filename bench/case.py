"""What a case of `peers.py` is made of."""

import importlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import fusewright as fw

Shape = tuple[int, ...]
Body = Callable[..., Any]
"""Written on PyTorch's functions and methods, which our traced values also answer to."""

DROPOUT_P = 0.1
# With its outputs, such a case moves about twice as much or more.
LARGE_INPUT_BYTES = 16_000_000
_TYPE_NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}
_TYPE_NAMES |= {torch.float64: "f64", torch.uint8: "u8", torch.int32: "i32"}


@dataclass(frozen=True)
class Random:
    """A tensor argument, which is allocated only while its case runs."""

    shape: Shape
    dtype: torch.dtype = torch.bfloat16
    uniform: tuple[float, float] | None = None
    """Its bounds. Without them the values are normal."""
    deviation: float = 1
    strides: Shape = ()
    lookups: int = 0
    """If it is a table: how many random rows are read from it."""

    @property
    def bytes_read(self) -> int:
        share = -math.expm1(-self.lookups / self.shape[0]) if self.lookups else 1
        return round(self.span * self.dtype.itemsize * share)

    @property
    def span(self) -> int:
        if not self.strides:
            return math.prod(self.shape)
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def name(self) -> str:
        return f"{'x'.join(map(str, self.shape))}_{_TYPE_NAMES[self.dtype]}"

    def draw(self, device: str) -> Tensor:
        memory = torch.empty(self.span, dtype=self.dtype, device=device)
        if not self.uniform:
            memory.normal_(0, self.deviation)
        elif self.dtype.is_floating_point:
            memory.uniform_(*self.uniform)
        else:
            memory.random_(*map(int, self.uniform))
        shaped = memory.as_strided(self.shape, self.strides) if self.strides else memory
        return shaped.view(self.shape).detach()


class Seed(int):
    """The argument that seeds `dropout`, whose mask has the first argument's shape."""


@dataclass(frozen=True)
class Case:
    suite: str
    operator: str
    shape: str
    body: Body
    inputs: tuple[Random | float, ...]
    cotangents: tuple[Random, ...] = ()
    peers: Mapping[str, Body | None] = field(default_factory=dict)
    """A peer's own body, or None if `body` is not for it. PyTorch and Inductor run `body`."""
    single_threaded: bool = False
    transform: Callable[..., list[Any]] = lambda *inputs: list(inputs)
    """From the independent draws to the inputs."""
    trained: int = 0
    """In place of `cotangents`: how many leading inputs get gradients, from all the outputs."""

    @property
    def is_real(self) -> bool:
        """Such a case also runs through the back end, and beside the floor."""
        return self.suite == "real"

    @property
    def name(self) -> str:
        return f"{self.suite}/{self.operator}/{self.shape}"

    @property
    def tensors(self) -> list[Random]:
        return [x for x in (*self.inputs, *self.cotangents) if isinstance(x, Random)]

    @property
    def input_bytes(self) -> int:
        return sum(x.span * x.dtype.itemsize for x in self.tensors)

    @property
    def is_large(self) -> bool:
        return self.input_bytes >= LARGE_INPUT_BYTES

    def with_backward(self, *cotangents: Random) -> "Case":
        return replace(self, operator=f"{self.operator}_bwd", cotangents=cotangents)


def channels_last(shape: Shape) -> Shape:
    _, channels, height, width = shape
    return channels * height * width, 1, width * channels, channels


def imported(module: str, name: str) -> Any:
    """A peer's function, which is looked up only if its case runs."""
    return getattr(importlib.import_module(module), name)


def dropout(x: Any, seed: Any) -> Any:
    """PyTorch has its own generator. The reference is given our mask in place of the seed."""
    if isinstance(x, fw.Value):
        return fw.dropout(x, DROPOUT_P, seed)
    return x * seed / (1 - DROPOUT_P) if isinstance(seed, Tensor) else F.dropout(x, DROPOUT_P)


def positions(x: Any, dim: int) -> Any:
    if isinstance(x, fw.Value):
        return fw.arange(fw.size(x, dim))
    return torch.arange(x.shape[dim], device=x.device)
