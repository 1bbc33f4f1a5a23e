"""The extension. A type is its position in `DType`, and a device a GPU's index or None."""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

class Error(RuntimeError):
    """What the compiler refuses or fails to do. It stays usable afterwards."""

class BadIndexError(Error):
    """A kernel met an index that is out of range. It has written its outputs all the same."""

class OutputMismatchError(Error):
    """An output that was given to `into` has another shape or type than the result."""

class Node:
    @staticmethod
    def constant(number: float, /) -> Node: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def dtype(self) -> int: ...

def apply(
    name: str, operands: Sequence[Node | None], integers: Sequence[int], option: int, /
) -> list[Node]: ...
def with_gradient(
    y: Node, inputs: Sequence[Node], rule: Callable[[Node, Node], Sequence[Node]], /
) -> Node: ...
def is_number(value: Node, /) -> bool: ...
def carry_gradients(values: Sequence[Node], wrt: Sequence[Node], /) -> list[bool]: ...

class Layout:
    @staticmethod
    def of_number(number: float, /) -> Layout: ...
    @staticmethod
    def of_spec(
        shape: Sequence[int], dtype: int, device: int | None, strides: Sequence[int], /
    ) -> Layout: ...
    def placed(self, place: int, /) -> Layout:
        """A spec as a tensor that overlaps only those of the same place. It must never be run on."""

class Importer:
    def __init__(
        self,
        array_type: type,
        to_capsule: Callable[[Any], object],
        current_stream: Callable[[int], int] | None = None,
        before_writing: Callable[[Sequence[Any]], None] | None = None,
        torch: ModuleType | None = None,
    ) -> None: ...
    def layout(self, array: object, /) -> Layout: ...

class Kernel:
    """One launch of a plan."""

    @property
    def name(self) -> str: ...
    @property
    def source(self) -> str:
        """CUDA C or LLVM IR."""
    @property
    def schedule(self) -> str: ...
    @property
    def bytes(self) -> int:
        """The bytes that it reads and writes, each counted once."""
    @property
    def busy_lanes(self) -> float: ...

class Plan:
    kernels: list[Kernel]
    bytes_over_floor: float
    scratch_bytes: int
    text: str
    def dump(self, directory: str, /) -> None: ...
    def export_to(self, directory: str, /) -> None: ...

class Output:
    shape: list[int]
    strides: list[int]
    dtype: int
    view_of: int | None
    offset: int

class Prepared:
    outputs: list[Output]

class Function:
    def __init__(
        self,
        body: Callable[[list[Node]], Sequence[Node]],
        name: str,
        eager: bool = False,
        round_like_eager: bool = False,
        batch_invariant: bool = False,
    ) -> None: ...
    def inline(self, arguments: Sequence[Node], /) -> list[Node]: ...
    def plan(self, layouts: Sequence[Layout], target: str | None, /) -> Plan: ...
    def plan_into(self, layouts: Sequence[Layout], outputs: Sequence[Layout], /) -> Plan: ...
    def prepare(self, layouts: Sequence[Layout], /) -> Prepared: ...
    def prepare_into(self, layouts: Sequence[Layout], outputs: Sequence[Layout], /) -> Prepared: ...
    def outputs(self, layouts: Sequence[Layout], /) -> list[Output]: ...
    def for_training(self, wrt: Sequence[int], /) -> Function: ...
    def reads(
        self, wrt: Sequence[int], layouts: Sequence[Layout], /
    ) -> tuple[list[bool], list[bool]]: ...
    def backward(self, wrt: Sequence[int], inputs: int, absent: Sequence[bool], /) -> Function: ...

class Launcher:
    def __init__(
        self,
        prepared: Prepared,
        importer: Importer,
        device: int | None,
        makers: Sequence[Callable[..., object]],
        pack: Callable[[tuple[Any, ...]], object] | None,
        scratch: Callable[[int], object],
        /,
    ) -> None: ...
    def run(self, roles: Mapping[type, object], leaves: tuple[Any, ...], /) -> Any: ...

class Dispatcher:
    """Its call reads `_state`, and turns to the methods of `_dispatch.Cached` for all but a hit."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

def call_into(
    dispatcher: Dispatcher, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: object, /
) -> bool:
    """False if kernels cannot be launched on these as they are, and so nothing was done."""

def bypass_call_method(dispatcher: type, /) -> None: ...

class Timing:
    """One way of doing the work. Times are in microseconds."""

    time: float
    p20: float
    p80: float
    host_time: float
    kernels: int

class Comparison:
    bytes: int
    timed: bool
    eager: Timing
    fused: Timing
    floor: Timing | None
    text: str

def compare(fused: Function, eager: Function, layouts: Sequence[Layout], /) -> Comparison: ...
def counters() -> list[int]: ...
def set_threads(count: int) -> None:
    """Sets how many threads CPU kernels may use."""

def threads() -> int:
    """How many threads CPU kernels may use."""
