"""Decides which nodes of a graph we can run, and says of the others why not."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from operator import getitem, mul
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._pytree import tree_leaves

import fusewright as fw
from fusewright._aten import DTYPES, Lowering, Result, Unsupported, lower, lowering_for

from .dropout import dropout_mask
from .sizes import Bindings, Sizes, evaluate, expression_of

aten = torch.ops.aten

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "convolution", "_scaled_")
_COPIES = (aten.slice_scatter.default, aten.select_scatter.default, aten.copy_.default)
_OPERAND_TYPES = {"Tensor", "Optional[Tensor]", "List[Tensor]", "number", "Optional[number]"}


def name_of(node: fx.Node) -> str:
    """`add` for `aten.add.Tensor`."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def is_view(node: fx.Node) -> bool:
    if node.target is getitem:
        return is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def writes_memory(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


@dataclass(frozen=True)
class Operation:
    """A node that we can run. Its arguments hold nodes for operands and expressions for sizes."""

    lowering: Lowering
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Result | list[Result | None]
    device: torch.device

    @property
    def operands(self) -> list[fx.Node]:
        return [leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, fx.Node)]

    @property
    def symbols(self) -> set[sympy.Symbol]:
        leaves = tree_leaves((self.args, self.kwargs, self.result))
        return {s for leaf in leaves if isinstance(leaf, sympy.Expr) for s in leaf.free_symbols}

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.result, Result) and not self.result.shape

    def trace(self, values: Mapping[fx.Node, Any], bindings: Bindings) -> Any:
        def concrete(leaf: Any) -> Any:
            return values[leaf] if isinstance(leaf, fx.Node) else evaluate(leaf, bindings)

        everything: Any = (self.result, self.args, self.kwargs)
        return lower(self.lowering, *fx.node.map_aggregate(everything, concrete))


class Operations:
    """Every call in a graph is either `supported` or has one of the `refusals`."""

    def __init__(self, graph: fx.Graph) -> None:
        self.sizes = Sizes(graph)
        self.supported: dict[fx.Node, Operation] = {}
        self.refusals: dict[fx.Node, str] = {}
        self._repeated: set[fx.Node] = set()
        for node in graph.nodes:
            if self.sizes.is_derived(node):
                self._repeated.add(node)
            elif node.op == "call_function":
                self._classify(node)

    def is_repeated(self, node: fx.Node) -> bool:
        """Views, constants, masks and sizes belong to no region: each reader makes its own."""
        return node in self._repeated

    def is_traced_on(self, node: fx.Node, device: torch.device) -> bool:
        """Whether a region on the device repeats the node, and need not be given it."""
        operation = self.supported.get(node)
        return self.is_repeated(node) and operation is not None and operation.device == device

    def sources(self, node: fx.Node) -> Iterator[fx.Node]:
        """What must have run before the node can, looking through what is repeated."""
        for operand in node.all_input_nodes:
            if not self.is_repeated(operand):
                yield operand
            elif operand in self.supported:
                yield from self.sources(operand)

    def elements(self, node: fx.Node) -> int:
        """Of a region's source, in the example that was traced."""
        return math.prod(self._examples(getattr(node.meta["val"], "shape", ())))

    def _classify(self, node: fx.Node) -> None:
        try:
            operation = self._describe(node)
            if node.target is not getitem:
                self._try(operation)
        except Unsupported as refusal:
            self.refusals[node] = str(refusal)
            return
        self.supported[node] = operation
        reads_tensors = any(torch.is_tensor(operand.meta["val"]) for operand in operation.operands)
        is_constant = not reads_tensors and node.target is not getitem
        if is_view(node) or is_constant or node.target is dropout_mask:
            self._repeated.add(node)

    def _describe(self, node: fx.Node) -> Operation:
        if node.target is getitem:
            whole = self.supported.get(node.all_input_nodes[0])
            if whole is None:
                raise Unsupported("it is a part of PyTorch's result")
            result = self._result(node.meta["val"], gaps_matter=False)
            return Operation(lambda _, parts, at: parts[at], node.args, {}, result, whole.device)
        lowering = lowering_for(node.target)
        if lowering is None:
            raise Unsupported(_why_not_lowered(node))
        assert isinstance(node.target, torch._ops.OpOverload)
        types = {argument.name: str(argument.type) for argument in node.target._schema.arguments}
        args = tuple(map(self._argument, node.args, types.values()))
        kwargs = {key: self._argument(value, types[key]) for key, value in node.kwargs.items()}
        value = node.meta["val"]
        gaps_matter = not is_view(node) and not _is_only_copied(node)
        result = fx.node.map_aggregate(value, lambda own: self._result(own, gaps_matter))
        result = result if isinstance(result, Result) else list(result)
        device = next(tensor.device for tensor in tree_leaves(value) if tensor is not None)
        operation = Operation(lowering, args, kwargs, result, device)
        if not operation.symbols <= self.sizes.examples.keys():
            raise Unsupported("a size depends on data")
        return operation

    def _argument(self, argument: Any, schema_type: str) -> Any:
        """A size that shapes the result is needed while tracing. One in arithmetic is not."""
        if schema_type in _OPERAND_TYPES:
            return argument
        return fx.node.map_arg(argument, lambda node: _size_expression(node.meta["val"]))

    def _result(self, tensor: Any, gaps_matter: bool) -> Any:
        if tensor is None:
            return None
        if not isinstance(tensor, torch.Tensor):
            raise Unsupported("its result is not a tensor")
        if tensor.dtype not in DTYPES:
            raise Unsupported(f"{tensor.dtype} is not a supported type")
        if tensor.device.type not in ("cpu", "cuda"):
            raise Unsupported(f"{tensor.device.type} is not a supported device")
        if tensor.layout != torch.strided or tensor.is_neg():
            raise Unsupported("a tensor is sparse or lazily negated")
        shape = tuple(map(expression_of, tensor.shape))
        extents, strides = self._examples(shape), self._examples(tensor.stride())
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        if gaps_matter and 0 not in extents:
            (offset,) = self._examples((tensor.storage_offset(),))
            steps = accumulate((extents[axis] for axis in reversed(order)), mul, initial=1)
            dense = zip(reversed(order), steps, strict=False)
            if offset or any(extents[axis] > 1 and strides[axis] != step for axis, step in dense):
                raise Unsupported("its result has gaps in memory")
        return Result(shape, DTYPES[tensor.dtype], tuple(order))

    def _examples(self, sizes: tuple[Any, ...]) -> list[int]:
        try:
            return [evaluate(expression_of(size), self.sizes.examples) for size in sizes]
        except TypeError as error:
            raise Unsupported("a size depends on data") from error

    def _try(self, operation: Operation) -> None:
        """Traces the operation alone, so that whatever the compiler would refuse is refused now."""

        def stand_in(value: Any, number: fw.Value) -> fw.Value:
            if not isinstance(value, torch.Tensor):
                return number * 1.0 if isinstance(value, torch.SymFloat | float) else number
            # PyTorch lets a 0-d tensor on the CPU act as a number.
            if value.device != operation.device and (value.dim() or value.device.type != "cpu"):
                raise Unsupported("it moves data between devices")
            like = self._result(value, gaps_matter=False)
            return fw.full(self._examples(like.shape), number, dtype=like.dtype)

        def trial(number: fw.Value) -> fw.Value:
            values = {node: stand_in(node.meta["val"], number) for node in operation.operands}
            operation.trace(values, self.sizes.examples)
            return number

        try:
            fw.jit(trial).plan(1)
        except (fw.Error, IndexError, TypeError, ValueError) as refusal:
            raise Unsupported(refusal) from refusal


def _why_not_lowered(node: fx.Node) -> str:
    if name_of(node).startswith(_PRODUCTS):
        return "a matrix product"
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return "it draws from PyTorch's generator"
    if node.target is aten._assert_async.msg:
        return "a check of the data"
    return "it writes to an input" if writes_memory(node) else "not a supported operation"


def _is_only_copied(node: fx.Node) -> bool:
    """As the new value of a slice is, which PyTorch traces with the slice's own strides."""
    return all(user.target in _COPIES and user.args[0] is not node for user in node.users)


def _size_expression(value: Any) -> Any:
    if not isinstance(value, torch.SymInt | int):
        raise Unsupported("an option is known only at run time")
    return expression_of(value)
