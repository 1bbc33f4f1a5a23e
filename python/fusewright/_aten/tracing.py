"""Runs PyTorch code on traced values.

Each value stands in as a tensor on the meta device. So PyTorch itself reads the keywords, fills in
the defaults, takes composites apart and works out each result's type, and we see only ATen.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from fusewright import _ops as fw
from fusewright._dtypes import DType
from fusewright._trace import MissingOperation
from fusewright._value import Value, updated

from .decompositions import decompositions
from .table import DTYPES, Lowering, Result, Unsupported, lower, lowering_for, operators

aten = torch.ops.aten


class _NotLowered(Unsupported, MissingOperation):
    pass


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
    return tree_map_only(Tensor, tracer.result_for, results)


def without_update(name: str) -> Any:
    """The operator that returns what the one of this name stores in its first argument."""
    return getattr(aten, f"{name}functional", None) or getattr(aten, name[:-1], None)


# The back end seeds its draws in another way, so these are not in the shared table.
_DRAWS: dict[Any, Lowering] = {}


def _draws(
    names: str, distribution: Callable[[Value], Value], sample: Callable[..., Value]
) -> None:
    """`sample` takes a draw from the distribution, and then the operator's arguments."""

    def lowering(result: Result, *args: Any, generator: object = None, **_: Any) -> Value:
        if generator is not None:
            raise Unsupported("draws take their seed from PyTorch's default generator alone")
        # Rounded from f32, a uniform draw could become 1.
        is_standard = sample is _itself and result.dtype.is_floating_point
        dtype = result.dtype if is_standard or result.dtype is DType.float64 else DType.float32
        return result.converted(sample(distribution(fw.zeros(result.shape, dtype=dtype)), *args))

    _DRAWS.update(dict.fromkeys(operators(names), lowering))


def _itself(draw: Value, *_: Any) -> Value:
    return draw


_draws("rand rand_like", fw.uniform_like, _itself)
_draws("randn randn_like", fw.normal_like, _itself)
_draws("bernoulli", fw.uniform_like, lambda u, p: u < p)
_draws("bernoulli.p bernoulli.Tensor", fw.uniform_like, lambda u, _, p=0.5: u < p)
_draws("uniform", fw.uniform_like, lambda u, _, low=0, high=1: u * (high - low) + low)
_draws("normal_functional", fw.normal_like, lambda z, _, mean=0, std=1: z * std + mean)
# Never 0, since Gumbel sampling takes its logarithm.
_draws("exponential", fw.uniform_like, lambda u, _, rate=1: -fw.log1p(-u.clamp(2**-25)) / rate)


class _Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._decompositions = decompositions()
        # Holding each tensor keeps its id from being used again.
        self._values: dict[int, tuple[Tensor, Value]] = {}
        self._operands: dict[int, Value] = {}
        """By their stand-ins' storage."""
        self._stale: set[int] = set()
        """The tensors whose memory has been written to through another."""

    def stand_in(self, value: Value) -> Tensor:
        tensor = torch.empty(value.shape, dtype=getattr(torch, value.dtype.name), device="meta")
        self._operands[_storage(tensor)] = value
        self._bind(tensor, value)
        return tensor

    def value_of(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._values:
            raise Unsupported(
                "every tensor that a jitted function uses must be one of its arguments"
            )
        if id(tensor) in self._stale:
            raise Unsupported("it writes to a view, and a trace does not carry that over")
        return self._values[id(tensor)][1]

    def result_for(self, tensor: Tensor) -> Value:
        """It shares an operand's memory just if the tensor does."""
        value, base = self.value_of(tensor), self._operands.get(_storage(tensor))
        if base is not None:
            value._memory, value._writes = base._memory, base._writes
        elif any(value._memory is operand._memory for operand in self._operands.values()):
            return fw.pad(value, ())
        return value

    def _bind(self, tensor: Tensor, value: Value) -> None:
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
            raise type(refusal)(f"{func.overloadpacket.__name__}: {refusal}") from None

    def _lower(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func is aten.lift_fresh.default and args[0].is_cpu and not args[0].ndim:
            # As `torch.tensor(0.5)` makes.
            self._bind(args[0], fw.full((), args[0].item(), dtype=_result(args[0]).dtype))
            return args[0]
        if func is aten._local_scalar_dense.default:
            raise Unsupported(
                "PyTorch needs a number now that is known only when the kernel runs; if it is an "
                "argument, name it in fw.jit(static=...)"
            )
        lowering = _DRAWS.get(func) or lowering_for(func)
        if lowering is None:
            raise _NotLowered(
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
        pure = without_update(name) if name.endswith("_") else None
        if pure is None or not torch.is_tensor(target) or _storage(target) in self._operands:
            raise Unsupported(f"{name}: a traced value cannot be written to; return a new one")
        with self:
            value = self.value_of(pure(*args, **kwargs))
        expected = _result(target)
        value = expected.checked(expected.converted(value))
        self._bind(target, updated(self.value_of(target), value))
        others = (tensor for tensor, _ in self._values.values() if tensor is not target)
        self._stale.update(id(other) for other in others if _storage(other) == _storage(target))
        return target


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _result(tensor: Tensor) -> Result:
    if tensor.dtype not in DTYPES:
        raise Unsupported(f"{tensor.dtype} is not a supported type")
    return Result(tuple(tensor.shape), DTYPES[tensor.dtype])
