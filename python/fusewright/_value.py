"""The stand-in for a tensor or a number while a function is traced."""

from __future__ import annotations

import builtins
import math as python_math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from fusewright import _core, _ops
from fusewright._dtypes import DType
from fusewright._ops import views
from fusewright._trace import Operand, resolve_dim

_SUBSTITUTES = {
    "max": "amax, argmax or maximum",
    "min": "amin, argmin or minimum",
    "std": "var and sqrt",
}


def _missing(name: str) -> str:
    advice = f"use {_SUBSTITUTES[name]}" if name in _SUBSTITUTES else "use it outside the function"
    return f"{name}: is not among the operations of a jitted function; {advice}"


def _reflected(operation: Callable[..., Value]) -> Callable[[Value, Operand], Value]:
    return lambda right, left: operation(left, right)


def _cast_to(dtype: DType) -> Callable[[Value], Value]:
    return lambda value: _ops.cast(value, dtype)


class Value:
    """A tensor or a number inside a jitted function, with a tensor's operators and methods.

    It has a shape and a type but no elements, and is valid only until the function returns.
    """

    __slots__ = ("_node",)
    __array_ufunc__ = None  # So that NumPy's scalars leave their operators to ours.

    def __init__(self, node: _core.Node) -> None:
        self._node = node

    @property
    def shape(self) -> tuple[builtins.int, ...]:
        return tuple(self._node.shape)

    @property
    def dtype(self) -> DType:
        return DType(self._node.dtype)

    @property
    def ndim(self) -> builtins.int:
        return len(self.shape)

    @property
    def T(self) -> Value:
        return self.permute(range(self.ndim)[::-1])

    @property
    def mT(self) -> Value:
        return self.transpose(-2, -1)

    def dim(self) -> builtins.int:
        return self.ndim

    def numel(self) -> builtins.int:
        return python_math.prod(self.shape)

    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape or one extent, as constants. `fw.size` gives one that is a kernel argument."""
        return self.shape if dim is None else self.shape[resolve_dim("size", dim, self.ndim)]

    def type_as(self, other: Value) -> Value:
        return self.to(other.dtype)

    def expand_as(self, other: Value) -> Value:
        return self.expand(other.shape)

    def where(self, condition: Operand, other: Operand) -> Value:
        return _ops.where(condition, self, other)

    def __repr__(self) -> str:
        try:
            return f"Value({self.dtype.name}{list(self.shape)})"
        except _core.Error:
            return "Value(of a finished trace)"

    if not TYPE_CHECKING:  # A type checker would take this to mean that any name is fine.

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(_missing(name))

    def __len__(self) -> builtins.int:
        if not self.shape:
            raise TypeError("len: a 0-d value has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return iter(self.unbind())

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"bool: {self!r} has no elements while it is traced, so `if`, `while`, `and`, `or` and "
            "`not` cannot depend on it; use fw.where(condition, a, b) and & | ~, or name a number "
            "argument in fw.jit(static=...)"
        )

    def __index__(self) -> NoReturn:
        raise TypeError(
            f"number: {self!r} is known only when the kernel runs, but Python needs it now; use "
            "fw's operations on it, or name a number argument in fw.jit(static=...)"
        )

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("index: a traced value cannot be written to; use fw.where or fw.cat")

    def __matmul__(self, other: object) -> NoReturn:
        raise TypeError("matmul: matrix products are not fused; take them outside the function")

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Lets `torch.sigmoid(x)` and `F.gelu(x)` stand for our operations of those names."""
        name = {"log_sigmoid": "logsigmoid"}.get(function.__name__, function.__name__)
        if name not in _ops.__all__:
            raise TypeError(_missing(name))
        given = {
            key: value
            for key, value in (kwargs or {}).items()
            if key != "_stacklevel" and (key not in ("inplace", "out") or value)
        }
        return getattr(_ops, name)(*args, **given)

    item = __int__ = __float__ = __index__
    __getitem__ = views.indexed
    __neg__ = _ops.neg
    __abs__ = _ops.abs
    __invert__ = _ops.bitwise_not
    __eq__ = _ops.eq  # type: ignore[assignment]
    __ne__ = _ops.ne  # type: ignore[assignment]
    __lt__ = _ops.lt
    __le__ = _ops.le
    __gt__ = _ops.gt
    __ge__ = _ops.ge
    __hash__ = object.__hash__

    def __pos__(self) -> Value:
        return self

    __add__, __radd__ = _ops.add, _reflected(_ops.add)
    __sub__, __rsub__ = _ops.sub, _reflected(_ops.sub)
    __mul__, __rmul__ = _ops.mul, _reflected(_ops.mul)
    __truediv__, __rtruediv__ = _ops.div, _reflected(_ops.div)
    __floordiv__, __rfloordiv__ = _ops.floor_divide, _reflected(_ops.floor_divide)
    __mod__, __rmod__ = _ops.remainder, _reflected(_ops.remainder)
    __pow__, __rpow__ = _ops.pow, _reflected(_ops.pow)
    __and__, __rand__ = _ops.bitwise_and, _reflected(_ops.bitwise_and)
    __or__, __ror__ = _ops.bitwise_or, _reflected(_ops.bitwise_or)
    __xor__, __rxor__ = _ops.bitwise_xor, _reflected(_ops.bitwise_xor)
    __lshift__, __rlshift__ = _ops.bitwise_left_shift, _reflected(_ops.bitwise_left_shift)
    __rshift__, __rrshift__ = _ops.bitwise_right_shift, _reflected(_ops.bitwise_right_shift)

    to = astype = _ops.cast
    view = _ops.reshape
    bool = _cast_to(DType.bool)
    int = _cast_to(DType.int32)
    long = _cast_to(DType.int64)
    half = _cast_to(DType.float16)
    bfloat16 = _cast_to(DType.bfloat16)
    float = _cast_to(DType.float32)
    double = _cast_to(DType.float64)

    abs, add, bitwise_and = _ops.abs, _ops.add, _ops.bitwise_and
    bitwise_left_shift, bitwise_not = _ops.bitwise_left_shift, _ops.bitwise_not
    bitwise_or, bitwise_right_shift = _ops.bitwise_or, _ops.bitwise_right_shift
    bitwise_xor, ceil, clamp, cos, div = _ops.bitwise_xor, _ops.ceil, _ops.clamp, _ops.cos, _ops.div
    eq, erf, exp, exp2, expm1 = _ops.eq, _ops.erf, _ops.exp, _ops.exp2, _ops.expm1
    floor, floor_divide, ge, gt = _ops.floor, _ops.floor_divide, _ops.ge, _ops.gt
    isfinite, isinf, isnan, le, log = _ops.isfinite, _ops.isinf, _ops.isnan, _ops.le, _ops.log
    log1p, log2, logical_and = _ops.log1p, _ops.log2, _ops.logical_and
    logical_not, logical_or, logical_xor = _ops.logical_not, _ops.logical_or, _ops.logical_xor
    lt, masked_fill, maximum, minimum = _ops.lt, _ops.masked_fill, _ops.maximum, _ops.minimum
    mul, ne, neg, pow, reciprocal = _ops.mul, _ops.ne, _ops.neg, _ops.pow, _ops.reciprocal
    remainder, round, rsqrt, sign, sin = _ops.remainder, _ops.round, _ops.rsqrt, _ops.sign, _ops.sin
    sqrt, square, sub, tanh, trunc = _ops.sqrt, _ops.square, _ops.sub, _ops.tanh, _ops.trunc
    all, amax, amin, any, argmax = _ops.all, _ops.amax, _ops.amin, _ops.any, _ops.argmax
    argmin, log_softmax, logsumexp, mean = _ops.argmin, _ops.log_softmax, _ops.logsumexp, _ops.mean
    norm, prod, softmax, sum, var = _ops.norm, _ops.prod, _ops.softmax, _ops.sum, _ops.var
    chunk, contiguous, expand, flatten = _ops.chunk, _ops.contiguous, _ops.expand, _ops.flatten
    flip, narrow, permute, reshape = _ops.flip, _ops.narrow, _ops.permute, _ops.reshape
    select, split, squeeze, transpose = _ops.select, _ops.split, _ops.squeeze, _ops.transpose
    unbind, unsqueeze, relu, sigmoid = _ops.unbind, _ops.unsqueeze, _ops.relu, _ops.sigmoid
    detach = _ops.detach
    cumsum, cumprod = _ops.cumsum, _ops.cumprod
