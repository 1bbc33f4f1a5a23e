"""A region as a function for `fw.jit`."""

from functools import lru_cache
from operator import getitem
from typing import Any

import torch
from torch import fx

import fusewright as fw
from fusewright._aten import Result

from .operations import Operations, name_of
from .regions import Region

# Each dynamic shape has a function of its own, though they share their kernels.
_MAX_SHAPES = 1024


class JittedRegion:
    def __init__(self, region: Region, operations: Operations) -> None:
        self._operations = operations
        self._device = region.device
        self._members = set(region.nodes)
        self._traced: dict[fx.Node, int] = {}
        """For each node, the elements of the largest input that it depends on."""
        self._inputs: dict[fx.Node, None] = {}
        for node in region.nodes:
            self._gather(node)
        self.names = tuple(name_of(node) for node in region.nodes if node.target is not getitem)
        self.inputs = list(self._inputs)
        self.outputs = [node for node in region.nodes if self._is_read_outside(node)]
        tensors = [node for node in self.inputs if torch.is_tensor(node.meta["val"])]
        self.read_on_host = {
            node: node.meta["val"].dtype
            for node in tensors
            if node.meta["val"].device != region.device
        }
        """The 0-d CPU tensors that a GPU region takes as numbers."""
        self.reads_device = len(tensors) > len(self.read_on_host)
        symbols = {symbol for node in self._traced for symbol in operations.supported[node].symbols}
        self.symbols = sorted(symbols, key=str)
        self.for_sizes = lru_cache(_MAX_SHAPES)(self._jit)
        """From a value for each of `symbols`, the function of `inputs` that gives `outputs`."""

    def _gather(self, node: fx.Node) -> None:
        operands = self._operations.supported[node].operands
        for operand in operands:
            if operand in self._traced:
                continue
            if self._operations.is_traced_on(operand, self._device):
                self._gather(operand)
            else:
                self._inputs[operand] = None
        sizes = [
            self._traced[x] if x in self._traced else self._operations.elements(x) for x in operands
        ]
        self._traced[node] = max(sizes, default=0)

    def _is_read_outside(self, node: fx.Node) -> bool:
        return any(
            self._is_read_outside(user)
            if self._operations.is_repeated(user)
            else user not in self._members
            for user in node.users
            if not self._operations.sizes.is_derived(user)
        )

    def _jit(self, *sizes: int) -> fw.Function:
        bindings = dict(zip(self.symbols, sizes, strict=True))
        supported = self._operations.supported

        def body(*arguments: fw.Value) -> tuple[fw.Value, ...]:
            values: dict[fx.Node, Any] = dict(zip(self.inputs, arguments, strict=False))
            for node, dtype in self.read_on_host.items():
                values[node] = fw.full((), values[node], dtype=dtype)
            # Kernels keep this order, and a small one between two large ones would hold them apart.
            for node in sorted(self._traced, key=self._traced.__getitem__):
                values[node] = supported[node].trace(values, bindings)
            return tuple(_laid_out(values[node], supported[node].result) for node in self.outputs)

        # Regions that are alike get the same name, and so the same kernels.
        return fw.jit(body, name="_".join(dict.fromkeys(name.strip("_") for name in self.names)))


def _laid_out(value: fw.Value, result: Any) -> fw.Value:
    """New memory with the strides that PyTorch traced, which the views that follow rely on."""
    assert isinstance(result, Result)
    copy = fw.pad(value, ())  # Unlike the value itself, this is never a view of an input.
    back = sorted(range(value.ndim), key=result.order.__getitem__)
    return copy.permute(result.order).contiguous().permute(back)
