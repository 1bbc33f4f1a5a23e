"""Calls a region that writes to memory which exists: to update an input, or to reuse a dead one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fusewright as fw
from fusewright._aten import Result
from fusewright._torch.tensors import PyTorch

from .host import reinterpret


class Reuse(NamedTuple):
    output: int
    argument: int
    layout: Result
    """The argument's, in which the function gives that output."""

    def fits(self, arguments: Sequence[Any]) -> bool:
        """A hook may hand a backward what was saved in any layout."""
        x = arguments[self.argument]
        return bool(x.storage_offset() == 0 and x.permute(self.layout.order).is_contiguous())


class Writer:
    """Its function gives the `outputs`, and then the new values of the arguments at `targets`."""

    def __init__(
        self,
        jit: Callable[[Sequence[Reuse]], fw.Function[..., Any]],
        outputs: Sequence[Result],
        targets: Sequence[int],
        device: torch.device,
        reuses: Sequence[Reuse] = (),
    ) -> None:
        self.reuses = reuses
        self.with_reuses = partial(Writer, jit, outputs, targets, device)
        self._function = jit(reuses)
        self._layouts = [(own.shape, _strides(own)) for own in outputs]
        gpu, library = device.index if device.type == "cuda" else None, PyTorch()
        taken = {reuse.output: reuse.argument for reuse in reuses}
        self._places = [
            taken.get(
                at, library.allocator(*self._layouts[at], getattr(torch, own.dtype.name), gpu)
            )
            for at, own in enumerate(outputs)
        ] + list(targets)

    def __call__(self, *arguments: Any) -> list[Tensor]:
        outputs = self._outputs(arguments)
        self._function.into(outputs, *arguments)
        for at, *_ in self.reuses:
            outputs[at] = reinterpret(outputs[at], *self._layouts[at], 0)
        return outputs

    def cost(self, arguments: Sequence[Any]) -> tuple[int, int]:
        kernels = self._function.plan_into(self._outputs(arguments), *arguments).kernels
        return sum(kernel.bytes for kernel in kernels), len(kernels)

    def _outputs(self, arguments: Sequence[Any]) -> list[Tensor]:
        return [arguments[own] if isinstance(own, int) else own() for own in self._places]


def reusing(plain: Writer, candidates: Sequence[Reuse]) -> Callable[..., list[Tensor]]:
    """The first call keeps each candidate that needs no copy, which only the compiler can tell."""
    best: Writer | None = None

    def call(*arguments: Any) -> list[Tensor]:
        nonlocal best
        if not all(reuse.fits(arguments) for reuse in candidates):
            return plain(*arguments)
        if best is None:
            best, limit = plain, plain.cost(arguments)
            for new in candidates:
                if all(new.output != x.output and new.argument != x.argument for x in best.reuses):
                    trial = plain.with_reuses([*best.reuses, new])
                    best = trial if trial.cost(arguments) <= limit else best
        return best(*arguments)

    return call


def _strides(result: Result) -> tuple[int, ...]:
    return torch.empty_permuted(result.shape, result.order, device="meta").stride()
