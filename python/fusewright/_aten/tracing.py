"""Runs PyTorch code on traced values.

Each value stands in as a tensor on the meta device. So PyTorch itself reads the keywords, fills in
the defaults, takes composites apart and works out each result's type, and we see only ATen.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from fusewright import _ops as fw
from fusewright._value import Value

from .decompositions import decompositions
from .table import DTYPES, Result, Unsupported, lower, lowering_for

aten = torch.ops.aten


def call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> Any:
    """What an ATen operator, or any function written on them, gives for traced values.

    Raises `Unsupported`, with the name of the operator that we cannot lower.
    """
    tracer = _Tracer()
    with _disable_current_modes():
        args, kwargs = tree_map_only(Value, tracer.stand_in, (tuple(args), dict(kwargs or {})))
        with tracer:
            results = function(*args, **kwargs)
    return tree_map_only(Tensor, tracer.value_of, results)


class _Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._decompositions = decompositions()
        # Holding each tensor keeps its id from being used again.
        self._values: dict[int, tuple[Tensor, Value]] = {}
        self._holders: Counter[int] = Counter()
        """How many tensors, and callers, see each storage."""

    def stand_in(self, value: Value) -> Tensor:
        tensor = torch.empty(value.shape, dtype=getattr(torch, value.dtype.name), device="meta")
        self._holders[_storage(tensor)] += 1
        self._bind(tensor, value)
        return tensor

    def value_of(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._values:
            raise Unsupported(
                "every tensor that a jitted function uses must be one of its arguments"
            )
        return self._values[id(tensor)][1]

    def _bind(self, tensor: Tensor, value: Value) -> None:
        self._holders[_storage(tensor)] += id(tensor) not in self._values
        self._values[id(tensor)] = tensor, value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func._schema.is_mutable:
            return self._update(func, args, kwargs)
        with self:
            parts = self._decompositions.get(func, func.decompose)(*args, **kwargs)
        if parts is not NotImplemented:
            return parts
        try:
            return self._lower(func, args, kwargs)
        except Unsupported as refusal:
            raise Unsupported(f"{func.overloadpacket.__name__}: {refusal}") from None

    def _lower(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func is aten.lift_fresh.default and args[0].is_cpu and not args[0].ndim:
            # As `torch.tensor(0.5)` makes.
            self._bind(args[0], fw.full((), args[0].item(), dtype=_result(args[0]).dtype))
            return args[0]
        if func is aten._local_scalar_dense.default:
            raise Unsupported("PyTorch needs a number now that is known only when the kernel runs")
        lowering = lowering_for(func)
        if lowering is None:
            raise Unsupported(
                "is not among the operations of a jitted function; use it outside the function"
            )
        operands = tree_map_only(Tensor, self.value_of, (args, kwargs))
        # Whatever is made is made on the device of the call.
        if any(argument.name == "device" for argument in func._schema.arguments):
            kwargs = kwargs | {"device": "meta"}
        tensors = func(*args, **kwargs)
        expected = tree_map_only(Tensor, _result, tensors)
        values = lower(lowering, expected, *operands)
        for tensor, value in zip(tree_leaves(tensors), tree_leaves(values), strict=True):
            if tensor is not None:
                self._bind(tensor, value)
        return tensors

    def _update(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """Composites change their temporaries in place, which nothing else can see."""
        name, target = func.overloadpacket.__name__, args[0]
        pure = getattr(aten, name[:-1], None) if name.endswith("_") else None
        if pure is None or not torch.is_tensor(target) or self._holders[_storage(target)] != 1:
            raise Unsupported(f"{name}: a traced value cannot be written to; return a new one")
        with self:
            value = self.value_of(pure(*args, **kwargs))
        expected = _result(target)
        self._bind(target, expected.checked(expected.converted(value)))
        return target


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _result(tensor: Tensor) -> Result:
    if tensor.dtype not in DTYPES:
        raise Unsupported(f"{tensor.dtype} is not a supported type")
    return Result(tuple(tensor.shape), DTYPES[tensor.dtype])
