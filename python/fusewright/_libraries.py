"""The array libraries: what each must say about its arrays beyond DLPack, and how it allocates."""

from __future__ import annotations

import abc
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from fusewright import _core
from fusewright._dtypes import DType

Device = int | None
"""A GPU's index, or None for the CPU."""
Entry = _core.Launcher | Callable[[tuple[Any, ...]], Any]
"""What serves a warm call."""


class Library(abc.ABC):
    name: str
    importer: _core.Importer

    @abc.abstractmethod
    def device_of(self, array: Any, context: str) -> Device:
        """Refuses an array that kernels cannot reach. `context` starts the error."""

    @abc.abstractmethod
    def dtype_for(self, dtype: DType, context: str) -> Any: ...

    @abc.abstractmethod
    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, device: Device
    ) -> Callable[[], Any]:
        """What makes a new dense array, with these strides in elements."""

    @abc.abstractmethod
    def view(self, base: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        """Another view of base's memory, that starts `offset` elements after it."""

    @abc.abstractmethod
    def strides_of(self, array: Any) -> Sequence[int]: ...

    def scratch(self, device: Device) -> Callable[[int], Any]:
        byte = self.dtype_for(DType.uint8, "allocate")
        return lambda size: self.allocator((size,), (1,), byte, device)()

    def seed_source(self, device: Device, context: str) -> Callable[[], Any]:
        raise TypeError(f"{context}: only PyTorch's generator can supply a seed; pass seed=")

    def synchronize(self, device: int) -> None:
        """Waits for the work that is queued on a GPU."""
        return

    def only_wraps(self, kind: type) -> bool:
        """Whether arrays of this class have no memory of their own."""
        return False

    def refuse_lost_gradients(self, name: str, arrays: Sequence[Any]) -> None:
        """Called before the first `into` of a layout."""
        return


class NumPyLike(Library):
    def __init__(self, module: Any) -> None:
        self.module = module
        self.name = module.__name__

    def dtype_for(self, dtype: DType, context: str) -> Any:
        if not hasattr(self.module, dtype.name) and dtype is not DType.bool:
            raise TypeError(
                f"{context}: {self.name} has no {dtype.name}; use float32 or float16, as in "
                "x.to(fw.float32), or pass PyTorch tensors"
            )
        return self.module.dtype(dtype.name)

    def strides_of(self, array: Any) -> Sequence[int]:
        return [stride // array.itemsize for stride in array.strides]


def _refuse_read_only(outputs: Sequence[Any]) -> None:
    for position, output in enumerate(outputs):
        if not output.flags.writeable:
            raise _core.Error(f"into: output {position} is read-only")


class NumPy(NumPyLike):
    def __init__(self, numpy: Any) -> None:
        super().__init__(numpy)
        # Only a versioned capsule can describe a read-only array.
        versioned = numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.0"
        export = operator.methodcaller("__dlpack__", **{"max_version": (1, 0)} if versioned else {})
        self.importer = _core.Importer(numpy.ndarray, export, before_writing=_refuse_read_only)

    def device_of(self, array: Any, context: str) -> Device:
        if hasattr(array, "mask"):
            raise TypeError(
                f"{context}: kernels would ignore the array's mask; call filled() first"
            )
        if not array.flags.aligned:
            raise TypeError(f"{context}: the array is not aligned to its type; pass a copy")
        return None

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, device: Device
    ) -> Callable[[], Any]:
        steps = tuple(stride * dtype.itemsize for stride in strides) if all(shape) else None
        return functools.partial(self.module.ndarray, shape, dtype, None, 0, steps)

    def view(self, base: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        as_strided = self.module.lib.stride_tricks.as_strided
        first = as_strided(base, (2,), (offset * base.itemsize,))[1:]
        return as_strided(first, shape, [stride * base.itemsize for stride in strides])


class CuPy(NumPyLike):
    def __init__(self, cupy: Any) -> None:
        super().__init__(cupy)
        # -1 asks for no synchronisation, since the kernels run on CuPy's own stream.
        export = operator.methodcaller("__dlpack__", stream=-1)
        self.importer = _core.Importer(
            cupy.ndarray, export, lambda device: cupy.cuda.get_current_stream(device).ptr
        )

    def device_of(self, array: Any, context: str) -> Device:
        return int(array.device.id)

    def synchronize(self, device: int) -> None:
        self.module.cuda.Device(device).synchronize()

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, device: Device
    ) -> Callable[[], Any]:
        cupy, size = self.module, math.prod(shape) * dtype.itemsize
        steps = tuple(stride * dtype.itemsize for stride in strides)

        def allocate() -> Any:
            with cupy.cuda.Device(device):
                if size == 0:
                    return cupy.empty(shape, dtype)
                return cupy.ndarray(shape, dtype, cupy.cuda.alloc(size), steps)

        return allocate

    def view(self, base: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        if not all(shape):
            return self.allocator(tuple(shape), tuple(strides), base.dtype, base.device.id)()
        steps = tuple(stride * base.itemsize for stride in strides)
        return self.module.ndarray(shape, base.dtype, base.data + offset * base.itemsize, steps)
