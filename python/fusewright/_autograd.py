"""A jitted function as one node of PyTorch's autograd graph, with a fused backward."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch

from fusewright import _core, _tree
from fusewright._call import Body, Call
from fusewright._jit import Function
from fusewright._libraries import ROLES
from fusewright._value import Value, to_node


def _backward_of(
    body: Body, eager: bool, wrt: Sequence[int], inputs_read: Sequence[bool]
) -> Function:
    """A function of the inputs, the cotangents and the results; None stands for an absent one."""

    def backward(*arguments: Value | None) -> tuple[Value, ...]:
        absent = [not read for read in inputs_read]
        absent += [argument is None for argument in arguments[len(absent) :]]
        forward = _core.Function(body, body.name, eager)
        nodes = [to_node(body.name, 0 if argument is None else argument) for argument in arguments]
        gradients = forward.backward(wrt, len(inputs_read), absent).inline(nodes)
        return tuple(Value(node) for node in gradients)

    return Function(backward, f"{body.name}_backward", (), eager)


class Training:
    """Serves the calls of one layout in which the leaves at `wrt` require gradients."""

    def __init__(self, call: Call, wrt: Sequence[int]) -> None:
        prepared, body = call.prepare(wrt), call.body
        self.name = call.name
        self.wrt = wrt
        self.launcher = call.launcher(prepared, tuple)
        self.draw_seed = call.draw_seed
        self.output_count = len(body.carries_gradient)
        """In eager mode the results go on past the outputs, with the intermediates."""
        self.detached = [i for i, carries in enumerate(body.carries_gradient) if not carries]
        self.pack = _tree.packer(body.results)

        function = _core.Function(body, call.name, call.eager)
        inputs_read, results_read = function.reads(wrt, call.layouts)
        self.backward = _backward_of(body, call.eager, wrt, inputs_read)

        # Positions below count through the inputs, the seed if there is one, and the results.
        tensors = {i: x for i, x in enumerate(call.leaves) if isinstance(x, torch.Tensor)}
        self.input_count = len(inputs_read)
        read = [*inputs_read, *results_read]
        numbers = [i for i in range(len(call.leaves)) if i not in tensors]
        saved = [i for i, is_read in enumerate(read) if is_read and i not in numbers]
        self.is_number = [i in numbers for i in range(len(call.leaves))]
        self.is_saved = [i in saved for i in range(len(read))]
        self.restored = saved + numbers
        # The backward traces the forward again, so an input that it does not read keeps its shape.
        self.blanks: list[Any] = [None] * len(read)
        for i, tensor in tensors.items():
            if not read[i]:
                self.blanks[i] = tensor.detach().new_empty(()).expand(tensor.shape)
        if self.draw_seed and not inputs_read[-1]:
            self.blanks[self.input_count - 1] = next(iter(tensors.values())).new_empty(
                (), dtype=torch.int64
            )

    def __call__(self, leaves: tuple[Any, ...]) -> Any:
        if self.draw_seed:
            leaves = (*leaves, self.draw_seed())
        outputs = _apply(self, *leaves)
        return self.pack(outputs) if self.pack else outputs[0]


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
        if torch.is_grad_enabled():
            raise _core.Error(
                f"{training.name}: create_graph=True is not supported; for higher derivatives, "
                "call fw.grad inside the jitted function"
            )
        kept = training.blanks.copy()
        for i, value in zip(training.restored, ctx.saved_tensors + numbers, strict=True):
            kept[i] = value
        count = training.input_count
        found = training.backward(*kept[:count], *cotangents, *kept[count:])
        gradients: list[torch.Tensor | None] = [None] * count
        for i, gradient in zip(training.wrt, found, strict=True):
            gradients[i] = gradient
        return None, *gradients


# Past the Python wrapper, which only serves torch.func and costs more than our whole forward.
_base: Any = super(torch.autograd.Function, Fused)
_apply = _base.apply
