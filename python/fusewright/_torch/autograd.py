"""A jitted function as one node of PyTorch's autograd graph, with a fused backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from torch.autograd import forward_ad

from fusewright import _tree
from fusewright._call import ROLES, Call
from fusewright._dispatch import Cached, run
from fusewright._libraries import Entry
from fusewright._source import Options, Source
from fusewright._tape import Body
from fusewright._torch import custom_op
from fusewright._value import Value


def entry_for(call: Call) -> Entry:
    is_training = call.wrt and torch.is_grad_enabled() and any(call.recording.carries_gradient)
    entry = Training(call) if is_training else call.for_inference()
    return _refusing_tangents(call.name, entry) if forward_ad._current_level >= 0 else entry


def _refusing_tangents(name: str, entry: Entry) -> Entry:
    def checked(leaves: tuple[Any, ...]) -> Any:
        custom_op.refuse_tangents(name, leaves)
        return run(entry, leaves)

    return checked


class _Backward(Cached):
    """A function of the inputs, the cotangents and the results; None stands for an absent one.

    It is differentiated like any other, which gives higher derivatives.
    """

    def __init__(
        self, forward: Body, options: Options, wrt: Sequence[int], kept: Sequence[bool]
    ) -> None:
        def backward(*arguments: Value | None) -> Any:
            absent = [not is_kept for is_kept in kept]
            absent += [argument is None for argument in arguments[len(kept) :]]
            body = options.backward_of(forward, wrt, len(kept), absent)
            return Source.of_body(body, options).function(*arguments)

        super().__init__(Source(backward, options.for_backward))
        self._source.is_ours = True

    def _entry_for(self, call: Call) -> Entry:
        return entry_for(call)

    def _indirect(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return custom_op.call(self._source, args, kwargs)


class Training:
    """Serves the calls of one layout in which some leaves require gradients."""

    def __init__(self, call: Call) -> None:
        recording, wrt, options = call.recording, call.wrt, call.source.options
        self.source, self.skeleton = call.source, call.skeleton
        self.wrt = wrt
        self.draw_seed = call.draw_seed
        self.output_count = len(recording.types)
        """The results go on past the outputs, with the intermediates that the backward reads."""
        self.pack = _tree.packer(recording.results)
        function = call.function()
        prepared = function.for_training(wrt).prepare(call.layouts)
        makers = call.makers(prepared)
        self.launcher = call.launcher(prepared, makers, tuple)

        # Autograd forbids changing a view that our node returns, but not one that it made itself.
        self.views: list[tuple[int, int, Callable[..., Any]]] = []
        is_ruled = [slot in recording.tape.ruled for slot in recording.tape.outputs]
        for i, output in enumerate(prepared.outputs[: self.output_count]):
            base = output.view_of
            if base is not None and not is_ruled[i] and _has_no_overlap(call.leaves[base]):
                self.views.append((i, base, makers[i]))
        self.detached = [i for i, carries in enumerate(recording.carries_gradient) if not carries]

        inputs_read, results_read = function.reads(wrt, call.layouts)
        # A higher derivative flows through a saved result only if that is an output whose gradient
        # is the true one. Otherwise it starts again from the inputs.
        self.reads_stand_ins = any(results_read) and (
            options.eager
            or any(compress(is_ruled, results_read))
            or any(results_read[self.output_count :])
        )
        if self.reads_stand_ins:
            inputs_read = [True] * len(inputs_read)
        self.backward = _Backward(recording.tape.replay, options, wrt, inputs_read)

        # Positions below count through the inputs, the seed if there is one, and the results.
        tensors = {i: x for i, x in enumerate(call.leaves) if isinstance(x, torch.Tensor)}
        self.input_count = len(inputs_read)
        read = [*inputs_read, *results_read]
        numbers = [i for i in range(len(call.leaves)) if i not in tensors]
        saved = [i for i, is_read in enumerate(read) if is_read and i not in numbers]
        self.is_number = [i in numbers for i in range(len(call.leaves))]
        self.is_saved = [i in saved for i in range(len(read))]
        self.restored = saved + numbers
        # The backward replays the forward, so an input that it does not read keeps its shape.
        self.blanks: list[Any] = [None] * len(read)
        for i, tensor in tensors.items():
            if not read[i]:
                self.blanks[i] = _blank(tensor.shape, tensor.dtype, tensor.device)
        if self.draw_seed and not inputs_read[-1]:
            device = next(iter(tensors.values())).device
            self.blanks[self.input_count - 1] = _blank((), torch.int64, device)

    def __call__(self, leaves: tuple[Any, ...]) -> Any:
        try:
            outputs = (
                _apply(self, *leaves, self.draw_seed()) if self.draw_seed else _apply(self, *leaves)
            )
        except RuntimeError:
            if not torch._C._are_functorch_transforms_active():  # Too slow to ask first.
                raise
            return custom_op.call_flat(self.source, self.skeleton, leaves)
        if self.views:
            outputs = list(outputs)
            for position, base, make in self.views:
                outputs[position] = make(leaves[base])
            outputs = tuple(outputs)
        return self.pack(outputs) if self.pack else outputs[0]


def _blank(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    with torch._C._DisableFuncTorch():
        return torch.empty((), dtype=dtype, device=device).expand(shape)


def _has_no_overlap(tensor: torch.Tensor) -> bool:
    reach = 1
    for stride, extent in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if extent > 1 and stride < reach:
            return False
        reach += stride * max(extent - 1, 0)
    return True


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, training: Training, *inputs: Any) -> Any:
        results = training.launcher.run(ROLES, inputs)
        ctx.call = training, tuple(compress(inputs, training.is_number))
        ctx.save_for_backward(*compress(inputs + results, training.is_saved))
        if training.detached:
            ctx.mark_non_differentiable(*[results[i] for i in training.detached])
        ctx.set_materialize_grads(False)
        return results[: training.output_count]

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        training, numbers = ctx.call
        kept = training.blanks.copy()
        for i, value in zip(training.restored, ctx.saved_tensors + numbers, strict=True):
            kept[i] = value
        count = training.input_count
        results = () if training.reads_stand_ins and torch.is_grad_enabled() else kept[count:]
        found = training.backward(*kept[:count], *cotangents, *results)
        gradients: list[torch.Tensor | None] = [None] * count
        for i, gradient in zip(training.wrt, found, strict=True):
            gradients[i] = gradient
        return None, *gradients


# Past the Python wrapper, which only serves torch.func and costs more than our whole forward.
_base: Any = super(torch.autograd.function._SingleLevelFunction, Fused)
_apply = _base.apply
