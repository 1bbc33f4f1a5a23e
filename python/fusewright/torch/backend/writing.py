"""Calls a region that writes to memory which exists: to update an input, or to reuse a dead one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fusewright as fw
from fusewright._aten import Result
from fusewright._call import Call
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
        self._specs = [fw.Spec(own.shape, own.dtype, device, _strides(own)) for own in outputs]
        self._places: list[Any] = [
            taken.get(
                at, library.allocator(*self._layouts[at], getattr(torch, own.dtype.name), gpu)
            )
            for at, own in enumerate(outputs)
        ] + list(targets)

    def __call__(self, *arguments: Any) -> list[Tensor]:
        outputs = [arguments[own] if type(own) is int else own() for own in self._places]
        self._function.into(outputs, *arguments)
        for at, *_ in self.reuses:
            outputs[at] = reinterpret(outputs[at], *self._layouts[at], 0)
        return outputs

    def prepare(self, specs: Sequence[Any]) -> None:
        Call(self._function._source, (tuple(specs), {})).prepare(self._planned_outputs(specs))

    def cost(self, arguments: Sequence[Any]) -> tuple[int, int]:
        kernels = self._function.plan_into(self._planned_outputs(arguments), *arguments).kernels
        return sum(kernel.bytes for kernel in kernels), len(kernels)

    def _planned_outputs(self, arguments: Sequence[Any]) -> list[Any]:
        return [
            arguments[own] if isinstance(own, int) else self._specs[at]
            for at, own in enumerate(self._places)
        ]


class Reuser:
    """Keeps each candidate that needs no copy, which only the compiler can tell."""

    def __init__(self, plain: Writer, candidates: Sequence[Reuse]) -> None:
        self._plain = plain
        self._candidates = candidates
        self._best: Writer | None = None

    def __call__(self, *arguments: Any) -> list[Tensor]:
        if not all(reuse.fits(arguments) for reuse in self._candidates):
            return self._plain(*arguments)
        return (self._best or self._choose(arguments))(*arguments)

    def prepare(self, specs: Sequence[Any]) -> None:
        self._choose(specs).prepare(specs)

    def _choose(self, arguments: Sequence[Any]) -> Writer:
        best, limit = self._plain, self._plain.cost(arguments)
        for new in self._candidates:
            if all(new.output != x.output and new.argument != x.argument for x in best.reuses):
                trial = self._plain.with_reuses([*best.reuses, new])
                best = trial if trial.cost(arguments) <= limit else best
        self._best = best
        return best


def _strides(result: Result) -> tuple[int, ...]:
    return torch.empty_permuted(result.shape, result.order, device="meta").stride()
