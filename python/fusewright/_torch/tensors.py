"""PyTorch's tensors: its allocator, its generator, and the state that DLPack does not carry."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusewright import _core
from fusewright._dtypes import DType
from fusewright._libraries import Device, Library


def _torch_device(device: Device) -> torch.device:
    return torch.device("cpu") if device is None else torch.device("cuda", device)


def refuse_unless_dense(tensor: torch.Tensor, context: str) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{context}: only dense tensors are supported; call to_dense() first")


def has_memory(tensor: torch.Tensor) -> bool:
    if not torch._C._has_storage(tensor) or torch._is_functional_tensor(tensor):
        return False
    return not tensor._is_zerotensor() and (
        tensor.untyped_storage().nbytes() > 0 or not tensor.numel()
    )


def _count_writes(outputs: Sequence[torch.Tensor]) -> None:
    """So that autograd notices if it has saved one of them."""
    if any(map(torch.Tensor.is_inference, outputs)) and not torch.is_inference_mode_enabled():
        raise _core.Error("into: an inference tensor can be written only in inference mode")
    torch._C._increment_version(outputs)


class PyTorch(Library):
    name = "torch"

    def __init__(self) -> None:
        def current_stream(device: int) -> int:
            return torch.cuda.current_stream(device).cuda_stream

        self.importer = _core.Importer(
            torch.Tensor, torch._C._to_dlpack, current_stream, _count_writes, torch
        )

    def device_of(self, array: torch.Tensor, context: str) -> Device:
        if array.device.type not in ("cpu", "cuda") or (array.is_cuda and torch.version.hip):
            raise TypeError(
                f"{context}: the device {array.device} is not supported; "
                "move the tensor to the CPU or to an NVIDIA GPU"
            )
        refuse_unless_dense(array, context)
        if self.only_wraps(type(array)) or not has_memory(array):
            raise TypeError(
                f"{context}: this {type(array).__name__} has no memory of its own; pass a plain tensor"
            )
        return array.device.index if array.is_cuda else None

    def synchronize(self, device: int) -> None:
        torch.cuda.synchronize(device)

    def only_wraps(self, kind: Any) -> bool:
        return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__

    def dtype_for(self, dtype: DType, context: str) -> Any:
        return getattr(torch, dtype.name)

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, device: Device
    ) -> Callable[[], Any]:
        # Inductor's entry points skip the dispatcher, which is most of the cost of `empty_strided`.
        quick: Any = torch._C._dynamo.guards
        if device is None:
            return functools.partial(quick._empty_strided_cpu, shape, strides, dtype)
        on_current = functools.partial(quick._empty_strided_cuda, shape, strides, dtype)
        if torch.cuda.device_count() == 1:
            return on_current
        on_any = functools.partial(torch.empty_strided, dtype=dtype, device=_torch_device(device))
        current = torch._C._cuda_getDevice
        return lambda: on_current() if current() == device else on_any(shape, strides)

    def view(
        self, base: torch.Tensor, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> torch.Tensor:
        return base.as_strided(shape, strides, base.storage_offset() + offset)

    def strides_of(self, array: torch.Tensor) -> Sequence[int]:
        return array.stride()

    def seed_source(self, device: Device, context: str) -> Callable[[], torch.Tensor]:
        # Drawn on the device, so that each replay of a CUDA graph draws another.
        allocate = self.allocator((), (), torch.int64, device)
        return lambda: allocate().random_()

    def refuse_lost_gradients(self, name: str, arrays: Sequence[Any]) -> None:
        tensors = [array for array in arrays if isinstance(array, torch.Tensor)]
        if torch.autograd.forward_ad._current_level >= 0:
            raise TypeError(f"{name}: forward-mode gradients are not supported; use backward")
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            raise _core.Error(
                f"{name}: `into` records no gradient; call it under torch.no_grad(), or detach"
            )
