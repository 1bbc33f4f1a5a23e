"""Looking at what the compiler does."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import NamedTuple

from fusewright import _core
from fusewright._dtypes import DType


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """An array's description without its memory, for `plan` and `plan_for`."""

    shape: Sequence[int]
    dtype: object = DType.float32
    device: object = "cpu"
    """"cpu", "cuda", "cuda:1" or a `torch.device`."""
    strides: Sequence[int] = ()
    """In elements; row-major if left out."""


class Plan:
    """What a function becomes for one set of arguments.

    Printing it shows the graph, each kernel's schedule and bytes, and the reason for every cut.
    """

    def __init__(self, plan: _core.Plan) -> None:
        self._plan = plan

    @property
    def kernels(self) -> list[_core.Kernel]:
        """In launch order."""
        return self._plan.kernels

    @property
    def bytes_over_floor(self) -> float:
        """The kernels' bytes over the least that any plan could move."""
        return self._plan.bytes_over_floor

    @property
    def scratch_bytes(self) -> int:
        """The most memory that a call holds in temporaries at one time."""
        return self._plan.scratch_bytes

    def dump(self, directory: str | os.PathLike[str]) -> None:
        """Writes plan.txt, and per kernel a .cu (with .ptx if NVRTC is present), or .ll and .s."""
        self._plan.dump(os.fspath(directory))

    def export_to(self, directory: str | os.PathLike[str]) -> None:
        """Writes NAME.h, with NAME.cu or NAME.o: one C function that needs nothing of ours."""
        self._plan.export_to(os.fspath(directory))

    def __repr__(self) -> str:
        return self._plan.text


class Stats(NamedTuple):
    """Counts since the process started."""

    compilations: int
    launches: int
    plan_cache_hits: int
    """Calls that found their launch list ready."""
    kernel_cache_hits: int
    """Kernels that a new plan found compiled."""
    disk_cache_hits: int
    """Kernels that were read from disk instead of being compiled."""


def stats() -> Stats:
    """How many kernels were compiled and launched, and how often each cache served."""
    return Stats(*_core.counters())
