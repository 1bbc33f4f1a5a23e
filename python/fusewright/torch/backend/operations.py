"""Decides which nodes of a graph we can run, and says of the others why not."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from operator import getitem, mul
from typing import Any, TypeVar

import sympy
import torch
from torch import fx

import fusewright as fw
from fusewright._aten import DTYPES, Lowering, Result, Unsupported, lower, lowering_for
from fusewright._call import Call
from fusewright._source import Options, Source

from .dropout import dropout_mask
from .limits import why_slower
from .nodes import example_of, is_barrier, is_check, is_literal, is_view, name_of
from .simplify import lowering_in_context
from .sizes import Bindings, Sizes, evaluate, expression_of

aten = torch.ops.aten
T = TypeVar("T")

_PRODUCTS = (
    *("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "_grouped_mm", "_int_mm", "_trilinear"),
    *("convolution", "_scaled_"),
)
_COPIES = (aten.slice_scatter.default, aten.select_scatter.default, aten.copy_.default)
_OPERAND_TYPES = {"Tensor", "Optional[Tensor]", "List[Tensor]", "List[Optional[Tensor]]"}
_OPERAND_TYPES |= {"number", "Optional[number]"}

# The reason for each refusal of a trial, or None. A model repeats the same few operations.
_trials: dict[tuple[Lowering, str], str | None] = {}
_MAX_TRIALS = 4096
_UNKNOWN_EXTENT = 4096
# It leaves room for weights and statistics.
_ABOUT_ONE = 1.125


@dataclass(frozen=True)
class Operation:
    """A node that we can run. Its arguments hold nodes for operands and expressions for sizes."""

    lowering: Lowering
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Result | list[Result | None]
    device: torch.device

    @cached_property
    def operands(self) -> list[fx.Node]:
        return _instances((self.args, self.kwargs), fx.Node)

    @cached_property
    def sizes(self) -> list[sympy.Expr]:
        """Those that are not plain ints."""
        return _instances((self.args, self.kwargs, self.result), sympy.Expr)

    @cached_property
    def symbols(self) -> set[sympy.Symbol]:
        return {symbol for size in self.sizes for symbol in size.free_symbols}

    def filled(self, values: Mapping[fx.Node, Any], bindings: Bindings) -> Any:
        """(result, args, kwargs), with values for the operands and the sizes."""

        def concrete(leaf: Any) -> Any:
            return values[leaf] if isinstance(leaf, fx.Node) else evaluate(leaf, bindings)

        everything: Any = (self.result, self.args, self.kwargs)
        if not self.sizes:
            return self.result, *fx.node.map_arg(everything[1:], values.__getitem__)
        return fx.node.map_aggregate(everything, concrete)

    def trace(self, values: Mapping[fx.Node, Any], bindings: Bindings) -> Any:
        return lower(self.lowering, *self.filled(values, bindings))


class Operations:
    """Every call in a graph is either `supported` or has one of the `refusals`."""

    def __init__(self, graph: fx.Graph) -> None:
        self.sizes = Sizes(graph)
        self.supported: dict[fx.Node, Operation] = {}
        self.refusals: dict[fx.Node, str] = {}
        self._repeated: set[fx.Node] = set()
        self._layouts: dict[int, tuple[torch.Tensor, Result, bool]] = {}
        for node in graph.nodes:
            if self.sizes.is_derived(node):
                self._repeated.add(node)
            elif node.op == "call_function":
                self._classify(node)

    def is_repeated(self, node: fx.Node) -> bool:
        """Views, constants, masks and sizes belong to no region: each reader makes its own."""
        return node in self._repeated

    def is_left(self, node: fx.Node) -> bool:
        """Whether the node stays with PyTorch, in its place."""
        return node not in self.supported and node not in self._repeated

    def is_traced_on(self, node: fx.Node, device: torch.device) -> bool:
        """Whether a region on the device repeats the node, and need not be given it."""
        operation = self.supported.get(node)
        if operation is None or not self.is_repeated(node):
            return False
        return operation.device == device or is_literal(node)

    def sources(self, node: fx.Node) -> Iterator[fx.Node]:
        """What must have run before the node can, looking through what is repeated."""
        for operand in node.all_input_nodes:
            if not self.is_repeated(operand):
                yield operand
            elif operand in self.supported:
                yield from self.sources(operand)

    def elements(self, node: fx.Node) -> int:
        """In the example that was traced. A size that depends on data counts as a large one."""
        tensors = _instances(example_of(node), torch.Tensor)
        return max((math.prod(map(self.estimate, x.shape)) for x in tensors), default=1)

    def bytes(self, *nodes: fx.Node) -> int:
        """Likewise. An axis that is broadcast counts once."""
        tensors = _instances(list(map(example_of, nodes)), torch.Tensor)
        return sum(x.itemsize * math.prod(map(self.estimate, _stored_extents(x))) for x in tensors)

    def is_about_one(self, node: fx.Node, sources: Iterable[fx.Node]) -> bool:
        """Whether reading all its sources costs about as much as reading the node."""
        return self.bytes(*sources) <= _ABOUT_ONE * self.bytes(node)

    def dense_layout(self, node: fx.Node) -> Result | None:
        """None if the tensor has gaps or overlaps, or is not of a kind that we take."""
        try:
            layout: Result = self._result(example_of(node), gaps_matter=True)
        except Unsupported:
            return None
        return layout

    def estimate(self, size: Any) -> int:
        """A size's value in the example."""
        size = expression_of(size)
        return evaluate(size, self.sizes.examples) if self.sizes.is_known(size) else _UNKNOWN_EXTENT

    def _classify(self, node: fx.Node) -> None:
        try:
            operation = self._describe(node)
            if node.target is not getitem:
                self._try(node, operation)
        except Unsupported as refusal:
            self.refusals[node] = str(refusal)
            return
        self.supported[node] = operation
        reads_tensors = any(torch.is_tensor(example_of(operand)) for operand in operation.operands)
        is_constant = not reads_tensors and node.target is not getitem
        if is_view(node) or is_constant or node.target is dropout_mask:
            self._repeated.add(node)

    def _describe(self, node: fx.Node) -> Operation:
        if node.target is getitem:
            whole = self.supported.get(node.all_input_nodes[0])
            if whole is None:
                raise Unsupported("it is a part of PyTorch's result")
            if example_of(node) is None:  # A gradient that was not asked for.
                raise Unsupported("it is absent")
            result = self._result(example_of(node), gaps_matter=False)
            return Operation(_element, node.args, {}, result, whole.device)
        lowering = lowering_in_context(node) or lowering_for(node.target)
        if lowering is None:
            raise Unsupported(_why_not_lowered(node))
        assert isinstance(node.target, torch._ops.OpOverload)
        if example_of(node) is None or any(example_of(x) is None for x in node.all_input_nodes):
            raise Unsupported("PyTorch traced no value for it")
        types = _parameter_types(node.target)
        args = tuple(map(self._argument, node.args, types.values()))
        kwargs = {key: self._argument(value, types[key]) for key, value in node.kwargs.items()}
        value = example_of(node)
        gaps_matter = not is_view(node) and not _is_only_copied(node)
        result = fx.node.map_aggregate(value, lambda own: self._result(own, gaps_matter))
        result = result if isinstance(result, Result) else list(result)
        device = _instances(value, torch.Tensor)[0].device
        operation = Operation(lowering, args, kwargs, result, device)
        if not operation.symbols <= self.sizes.examples.keys():
            raise Unsupported("a size depends on data")
        return operation

    def _argument(self, argument: Any, schema_type: str) -> Any:
        """A size that shapes the result is needed while tracing. One in arithmetic is not."""
        if schema_type in _OPERAND_TYPES:
            return argument
        return fx.node.map_arg(argument, lambda node: _size_expression(example_of(node)))

    def _result(self, tensor: Any, gaps_matter: bool) -> Any:
        if tensor is None:
            return None
        if id(tensor) not in self._layouts:  # The entry holds the tensor, and so its id.
            self._layouts[id(tensor)] = tensor, *self._layout(tensor)
        _, layout, has_gaps = self._layouts[id(tensor)]
        if gaps_matter and has_gaps:
            raise Unsupported("its result has gaps in memory")
        return layout

    def _layout(self, tensor: Any) -> tuple[Result, bool]:
        """And whether it has gaps or overlaps."""
        if not isinstance(tensor, torch.Tensor):
            raise Unsupported("its result is not a tensor")
        if tensor.dtype not in DTYPES:
            raise Unsupported(f"{tensor.dtype} is not a supported type")
        if tensor.device.type not in ("cpu", "cuda"):
            raise Unsupported(f"{tensor.device.type} is not a supported device")
        is_lazy = tensor.is_neg() or tensor._is_zerotensor()
        if tensor.layout != torch.strided or tensor.is_nested or is_lazy:
            raise Unsupported("a tensor has no ordinary memory")
        shape = tuple(map(expression_of, tensor.shape))
        extents, strides = self._examples(shape), self._examples(tensor.stride())
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        steps = accumulate((extents[axis] for axis in reversed(order)), mul, initial=1)
        dense = zip(reversed(order), steps, strict=False)
        has_gaps = expression_of(tensor.storage_offset()) != 0 or any(
            extents[axis] > 1 and strides[axis] != step for axis, step in dense
        )
        return Result(shape, DTYPES[tensor.dtype], tuple(order)), has_gaps and 0 not in extents

    def _examples(self, sizes: tuple[Any, ...]) -> list[int]:
        if all(type(size) is int for size in sizes):
            return list(sizes)
        expressions = list(map(expression_of, sizes))
        if not all(map(self.sizes.is_known, expressions)):
            raise Unsupported("a size depends on data")
        return [evaluate(size, self.sizes.examples) for size in expressions]

    def _try(self, node: fx.Node, operation: Operation) -> None:
        """Traces the operation alone, so that whatever the compiler would refuse is refused now."""
        examples = self.sizes.examples
        likes = {x: self._like(example_of(x), operation) for x in operation.operands}

        def stand_in(like: Any, number: fw.Value) -> fw.Value:
            if isinstance(like, Result):
                return fw.full(like.shape, number, dtype=like.dtype)
            return number * 1.0 if like is float else number

        def trial(number: fw.Value) -> fw.Value:
            operation.trace({x: stand_in(like, number) for x, like in likes.items()}, examples)
            return number

        described = operation.filled(likes, examples)
        if reason := why_slower(node, *described[:2]):
            raise Unsupported(reason)
        key = operation.lowering, repr(described)
        if key not in _trials:
            if len(_trials) == _MAX_TRIALS:
                _trials.clear()
            try:
                _ = Call(Source(trial, Options("trial", eager=False)), ((1,), {})).recording
                _trials[key] = None
            except Exception as refusal:  # noqa: BLE001
                _trials[key] = str(refusal) or type(refusal).__name__
        if _trials[key]:
            raise Unsupported(_trials[key])

    def _like(self, value: Any, operation: Operation) -> Any:
        """All that a trial needs of an operand."""
        if isinstance(value, torch.SymInt | torch.SymBool | int):
            return int
        if isinstance(value, torch.SymFloat | float):
            return float
        like = self._result(value, gaps_matter=False)
        # PyTorch lets a 0-d tensor on the CPU act as a number.
        if value.device != operation.device and (value.dim() or value.device.type != "cpu"):
            raise Unsupported("it moves data between devices")
        return Result(tuple(self._examples(like.shape)), like.dtype)


def _instances(tree: Any, kind: type[T]) -> list[T]:
    """Many times quicker than PyTorch's `tree_leaves`."""
    if isinstance(tree, kind):
        return [tree]
    parts = tree.values() if isinstance(tree, dict) else tree
    if not isinstance(tree, tuple | list | dict):
        return []
    return [x for part in parts if type(part) is not int for x in _instances(part, kind)]


@cache
def _parameter_types(operator: Any) -> dict[str, str]:
    return {argument.name: str(argument.type) for argument in operator._schema.arguments}


def _stored_extents(x: torch.Tensor) -> list[Any]:
    if x.layout != torch.strided or x.is_nested:
        return []
    return [n for n, step in zip(x.shape, x.stride(), strict=True) if expression_of(step) != 0]


def _element(_: Result, parts: Any, at: int) -> Any:
    return parts[at]


def _why_not_lowered(node: fx.Node) -> str:
    if name_of(node).startswith(_PRODUCTS):
        return "a matrix product"
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return "it draws from PyTorch's generator"
    if is_check(node):
        return "a check of the data"
    if node.target is aten.copy_.default:
        return "it writes to an input"
    has_effect = is_barrier(node) and isinstance(node.target, torch._ops.OpOverload)
    return "it has a side effect" if has_effect else "not a supported operation"


def _is_only_copied(node: fx.Node) -> bool:
    """As the new value of a slice is, which PyTorch traces with the slice's own strides."""
    return all(user.target in _COPIES and user.args[0] is not node for user in node.users)


def _size_expression(value: Any) -> Any:
    if not isinstance(value, torch.SymInt | int):
        raise Unsupported("an option is known only at run time")
    return expression_of(value)
