"""PyTorch's tensors: its allocator, its generator, and the state that DLPack does not carry."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from fusewright import _core, _tree
from fusewright._autograd import Training
from fusewright._call import Call
from fusewright._dtypes import DType
from fusewright._jit import Function
from fusewright._libraries import ROLES, Device, Entry, Library


def _torch_device(device: Device) -> torch.device:
    return torch.device("cpu") if device is None else torch.device("cuda", device)


class PyTorch(Library):
    name = "torch"

    def __init__(self) -> None:
        def current_stream(device: int) -> int:
            return torch.cuda.current_stream(device).cuda_stream

        self.importer = _core.Importer(torch.Tensor, torch._C._to_dlpack, current_stream, torch)

    def device_of(self, array: torch.Tensor, context: str) -> Device:
        if array.device.type not in ("cpu", "cuda") or (array.is_cuda and torch.version.hip):
            raise TypeError(
                f"{context}: the device {array.device} is not supported; "
                "move the tensor to the CPU or to an NVIDIA GPU"
            )
        if array.layout != torch.strided or array.is_nested:
            raise TypeError(f"{context}: only dense tensors are supported; call to_dense() first")
        wraps = type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if wraps or not torch._C._has_storage(array):
            raise TypeError(
                f"{context}: this {type(array).__name__} has no memory of its own; pass a plain "
                "tensor, from outside vmap, torch.func and fake-tensor tracing"
            )
        return array.device.index if array.is_cuda else None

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

    def entry_for(self, call: Call) -> Entry:
        tensors = {i: leaf for i, leaf in enumerate(call.leaves) if isinstance(leaf, torch.Tensor)}
        wrt = [i for i, tensor in tensors.items() if tensor.requires_grad]
        if any(tensor.is_neg() for tensor in tensors.values()):
            return _resolving_negation(call)
        call.body.wrt = wrt
        training = wrt and torch.is_grad_enabled()
        entry = Training(call, wrt) if training else call.for_inference()
        return _refusing_tangents(call.name, entry) if forward_ad._current_level >= 0 else entry


def _resolving_negation(call: Call) -> Entry:
    function, arguments = call.body.function, call.body.arguments

    def flat(*leaves: Any) -> Any:
        args, kwargs = _tree.unflatten(arguments, leaves)
        return function(*args, **kwargs)

    plain = Function(flat, call.name, (), call.eager)
    return lambda leaves: plain(*(x.resolve_neg() if torch.is_tensor(x) else x for x in leaves))


def _refusing_tangents(name: str, entry: Entry) -> Entry:
    def checked(leaves: tuple[Any, ...]) -> Any:
        for leaf in leaves:
            if torch.is_tensor(leaf) and forward_ad.unpack_dual(leaf).tangent is not None:
                raise TypeError(f"{name}: forward-mode gradients are not supported; use backward")
        return entry.run(ROLES, leaves) if isinstance(entry, _core.Launcher) else entry(leaves)

    return checked
