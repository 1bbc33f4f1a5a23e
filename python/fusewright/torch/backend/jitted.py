"""A region as a function for `fw.jit`."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import profiler
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._python_dispatch import _disable_current_modes

import fusewright as fw
from fusewright._aten import Result
from fusewright._call import Call
from fusewright._core import BadIndexError

from .nodes import base_of, example_of, name_of
from .operations import Operations
from .regions import Region
from .sizes import MAX_SHAPES, Bindings, evaluate, expression_of
from .statistics import run_in_pytorch
from .updates import Update
from .writing import Reuse, Reuser, Writer

logger = logging.getLogger(__package__)

_MAX_NAMES = 8
_count_modes = torch._C._len_torch_dispatch_stack


class JittedRegion:
    def __init__(
        self,
        region: Region,
        updates: Sequence[Update],
        spares: Sequence[tuple[fx.Node, fx.Node]],
        operations: Operations,
        numerics: Mapping[str, Any],
        failures: list[str],
    ) -> None:
        self.updates = updates
        self._spares = spares
        self._operations = operations
        self._numerics = numerics
        self._failures = failures
        self._device = region.device
        self._members = {*region.nodes, *(update.copy for update in updates)}
        self._traced: dict[fx.Node, int] = {}
        """For each node, the elements of the largest input that it depends on."""
        self._inputs: dict[fx.Node, None] = {}
        for node in region.nodes:
            self._gather(node)
        for update in updates:
            self._need(update.value)
        self._inputs |= dict.fromkeys(update.target for update in updates)
        self.names = tuple(name_of(node) for node in region.nodes if node.target is not getitem)
        # Regions that are alike get the same name, and so the same kernels.
        self._name = "_".join([*dict.fromkeys(name.strip("_") for name in self.names)][:_MAX_NAMES])
        self.inputs = list(self._inputs)
        in_place = {base_of(update.value) for update in updates if update.stands_in}
        self.outputs = [x for x in region.nodes if self._is_read_outside(x) and x not in in_place]
        symbols = {symbol for node in self._traced for symbol in operations.supported[node].symbols}
        symbols |= {symbol for _, x in spares for symbol in free_symbols(example_of(x).shape)}
        self.symbols = sorted(symbols, key=str)
        # Each dynamic shape has a function of its own, though they share their kernels.
        self._traced_for = lru_cache(MAX_SHAPES)(self._trace_for)
        self.for_sizes = lru_cache(MAX_SHAPES)(self._for_sizes)
        """From a value for each of `symbols`, the function of `inputs` that gives `outputs`."""

    def _need(self, node: fx.Node) -> None:
        if node in self._traced:
            return
        if self._operations.is_traced_on(node, self._device):
            self._gather(node)
        else:
            self._inputs[node] = None

    def _gather(self, node: fx.Node) -> None:
        operands = self._operations.supported[node].operands
        for operand in operands:
            self._need(operand)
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

    def jit(self, bindings: Bindings, reuses: Sequence[Reuse] = ()) -> fw.Function[..., Any]:
        supported = self._operations.supported

        def body(*arguments: fw.Value) -> tuple[fw.Value, ...]:
            values: dict[fx.Node, Any] = dict(zip(self.inputs, arguments, strict=False))
            for node in filter(self._is_on_host, self.inputs):
                values[node] = fw.full((), values[node], dtype=example_of(node).dtype)
            # Kernels keep this order, and a small one between two large ones would hold them apart.
            for node in sorted(self._traced, key=self._traced.__getitem__):
                values[node] = supported[node].trace(values, bindings)
            outputs = [_laid_out(values[node], supported[node].result) for node in self.outputs]
            for at, _, layout in reuses:
                outputs[at] = _in_memory_of(layout, outputs[at], supported[self.outputs[at]].result)
            return (*outputs, *(values[update.value] for update in self.updates))

        function = fw.jit(body, name=self._name, **self._numerics)
        function._source.is_ours, function._source.recordings = True, {}
        return function

    @property
    def identity(self) -> Hashable:
        """Equal for regions that do the same to the same layouts, as those of two layers do."""
        numbers = {node: at for at, node in enumerate([*self.inputs, *self._traced])}
        operations = [self._operations.supported[node] for node in self._traced]
        described: Any = (
            [(own.args, own.kwargs, own.result) for own in operations],
            self.outputs,
            [(update.target, update.value) for update in self.updates],
            [pair for pair in self._spares if pair[0] in self.outputs],
        )
        return (
            (self._name, self._device, *self.symbols),
            tuple(
                (node.target, own.lowering)
                for node, own in zip(self._traced, operations, strict=True)
            ),
            repr(fx.node.map_arg(described, lambda node: f"%{numbers[node]}")),
            repr([_kind_of(example_of(node)) for node in self.inputs]),
        )

    @property
    def bytes(self) -> int:
        return self._operations.bytes(*self.inputs, *self.outputs, *(x.value for x in self.updates))

    def plan_for(self, target: str) -> fw.Plan:
        """For the example that was traced."""
        specs = self._specs("cuda" if target.startswith("sm_") else "cpu")
        return self.jit(self._operations.sizes.examples).plan_for(target, *specs)

    def prepare(self) -> None:
        """Traces and compiles for the example, which a first call is nearly always like."""
        function = self._traced_for(*(self._operations.sizes.examples[x] for x in self.symbols))
        specs = self._specs(self._device)
        if isinstance(function, fw.Function):
            Call(function._source, (tuple(specs), {})).prepare()
        else:
            function.prepare(specs)

    def _specs(self, device: object) -> list[Any]:
        examples = self._operations.sizes.examples

        def spec(node: fx.Node) -> Any:
            x = example_of(node)
            if not torch.is_tensor(x) or self._is_on_host(node):
                is_float = isinstance(x, torch.SymFloat) or (
                    torch.is_tensor(x) and x.is_floating_point()
                )
                return 1.0 if is_float else 1
            shape, strides = (
                [evaluate(expression_of(n), examples) for n in sizes]
                for sizes in (x.shape, x.stride())
            )
            return fw.Spec(shape, x.dtype, device, strides)

        return [*map(spec, self.inputs), *[fw.Spec((0,), device=device)] * self._needs_marker()]

    def _needs_marker(self) -> bool:
        """A function learns its device from its arguments, so it must have a tensor among them."""
        return all(not torch.is_tensor(example_of(x)) or self._is_on_host(x) for x in self.inputs)

    def _is_on_host(self, node: fx.Node) -> bool:
        """Whether it is a 0-d CPU tensor, which a GPU region takes as a number."""
        return torch.is_tensor(example_of(node)) and example_of(node).device != self._device

    def _trace_for(self, *sizes: int) -> fw.Function[..., Any] | Writer | Reuser:
        bindings = dict(zip(self.symbols, sizes, strict=True))
        return self._writing(bindings) if self.updates or self._spares else self.jit(bindings)

    def _for_sizes(self, *sizes: int) -> Callable[..., Any]:
        bindings = dict(zip(self.symbols, sizes, strict=True))
        writes = bool(self.updates or self._spares)
        function = self._taking_inputs(self._traced_for(*sizes))
        label = f"fusewright::{self._name}"

        def in_pytorch(*arguments: Any) -> tuple[Tensor, ...]:
            return self._in_pytorch(bindings, arguments)

        def region(*arguments: Any) -> Any:
            nonlocal function
            try:
                if not profiler._is_profiler_enabled and not _count_modes():
                    return function(*arguments)
                # AOTAutograd makes a first call under a mode, for which we would compile otherwise.
                with _RecordFunctionFast(label), _disable_current_modes():
                    return function(*arguments)
            except (fw.Error, TypeError) as refusal:
                if writes and isinstance(refusal, BadIndexError):
                    raise  # The inputs have changed, so PyTorch might not see the fault.
                failure = str(refusal) if all(map(has_ordinary_memory, arguments)) else None
            # If the data is at fault, this raises PyTorch's error.
            results = in_pytorch(*arguments)
            if failure:
                function = in_pytorch
                self._failures.append(failure)
                logger.warning("PyTorch runs the region %s, since %s", self._name, failure)
            return results

        return region

    def _writing(self, bindings: Bindings) -> Writer | Reuser:
        def sized(layout: Any) -> Any:
            return layout._replace(shape=tuple(evaluate(n, bindings) for n in layout.shape))

        operations, position = self._operations, {x: at for at, x in enumerate(self.inputs)}
        outputs = [sized(operations.supported[node].result) for node in self.outputs]
        targets = [position[update.target] for update in self.updates]
        writer = Writer(partial(self.jit, bindings), outputs, targets, self._device)
        candidates = [
            Reuse(self.outputs.index(result), position[x], sized(operations.dense_layout(x)))
            for result, x in self._spares
            if result in self.outputs
        ]
        return Reuser(writer, candidates) if candidates else writer

    def _taking_inputs(self, function: Callable[..., Any]) -> Callable[..., Any]:
        on_host = [at for at, node in enumerate(self.inputs) if self._is_on_host(node)]
        marker = [self._device] * self._needs_marker()

        def converting(*arguments: Any) -> Any:
            given = [*arguments, *(torch.empty(0, device=device) for device in marker)]
            for at in on_host:
                given[at] = given[at].item()
            return function(*given)

        return converting if on_host or marker else function

    def _in_pytorch(self, bindings: Bindings, arguments: tuple[Any, ...]) -> tuple[Tensor, ...]:
        values = dict(zip(self.inputs, arguments, strict=True))

        def value_of(node: fx.Node) -> Any:
            if node in values:
                return values[node]
            return evaluate(expression_of(example_of(node)), bindings)

        for node in self._traced:
            values[node] = run_in_pytorch(
                node, *fx.node.map_arg((node.args, node.kwargs), value_of)
            )
        supported = self._operations.supported
        outputs = tuple(_laid_out(values[node], supported[node].result) for node in self.outputs)
        for update in self.updates:
            values[update.target].copy_(values[update.value])
        return outputs


def _kind_of(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return type(x)
    return x.dtype, x.device, [expression_of(n) for n in (*x.shape, *x.stride())]


def has_ordinary_memory(x: Any) -> bool:
    """Autograd may hand a backward lazy zeros, or a batch of gradients that looks like one."""
    if not isinstance(x, Tensor):
        return True
    is_plain = type(x).__torch_dispatch__ is Tensor.__torch_dispatch__ and x.layout == torch.strided
    return is_plain and torch._C._has_storage(x) and not x._is_zerotensor()


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _in_memory_of(layout: Result, x: fw.Value, result: Any) -> fw.Value:
    """x in another shape, with each element at the same place in memory."""
    shape = [layout.shape[axis] for axis in layout.order]
    return x.permute(result.order).reshape(shape).permute(_inverse(layout.order))


def _laid_out(x: Any, result: Any) -> Any:
    """New memory in the order that PyTorch traced, which the views that follow rely on."""
    assert isinstance(result, Result)
    back = _inverse(result.order)
    if isinstance(x, fw.Value):
        copy = fw.pad(x, ())  # Unlike the value itself, this is never a view of an input.
        return copy.permute(result.order).contiguous().permute(back)
    copy = x.permute(result.order).clone(memory_format=torch.contiguous_format)
    return copy if back == sorted(back) else copy.permute(back)
