"""The stand-in for a tensor or a number while a function is traced."""

from __future__ import annotations

import builtins
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from fusewright import _core
from fusewright._dtypes import DType

Operand: TypeAlias = "Value | float"
_Operator: TypeAlias = "Callable[[Value, Operand], Value]"


def _infix(name: str) -> _Operator:
    return lambda left, right: apply(name, left, right)


def _infix_and_reflected(name: str) -> tuple[_Operator, _Operator]:
    return _infix(name), lambda right, left: apply(name, left, right)


def _cast_to(dtype: DType) -> Callable[[Value], Value]:
    return lambda value: value.cast(dtype)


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
        return math.prod(self.shape)

    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape or one extent, as constants. `fw.size` gives one that is a kernel argument."""
        if dim is not None and not -self.ndim <= dim < self.ndim:
            raise IndexError(f"size: dimension {dim} is out of range for {self.ndim} dimensions")
        return self.shape if dim is None else self.shape[dim]

    def type_as(self, other: Value) -> Value:
        return self.to(other.dtype)

    def expand_as(self, other: Value) -> Value:
        return self.expand(other.shape)

    def where(self, condition: Operand, other: Operand) -> Value:
        return apply("where", condition, self, other)

    def __repr__(self) -> str:
        try:
            return f"Value({self.dtype.name}{list(self.shape)})"
        except _core.Error:
            return "Value(of a finished trace)"

    if TYPE_CHECKING:  # `_ops` and `_methods` add the operations.
        chunk: Callable[..., tuple[Value, ...]]
        split: Callable[..., tuple[Value, ...]]
        unbind: Callable[..., tuple[Value, ...]]
        max: Callable[..., Any]
        min: Callable[..., Any]
        topk: Callable[..., tuple[Value, Value]]

        def __getattr__(self, name: str) -> Callable[..., Value]: ...
        def __getitem__(self, key: Any) -> Value: ...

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

    item = __int__ = __float__ = __index__
    __hash__ = object.__hash__

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __invert__(self) -> Value:
        return apply("bitwise_not", self)

    __eq__, __ne__ = _infix("eq"), _infix("ne")  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = _infix("lt"), _infix("le"), _infix("gt"), _infix("ge")
    __add__, __radd__ = _infix_and_reflected("add")
    __sub__, __rsub__ = _infix_and_reflected("sub")
    __mul__, __rmul__ = _infix_and_reflected("mul")
    __truediv__, __rtruediv__ = _infix_and_reflected("div")
    __floordiv__, __rfloordiv__ = _infix_and_reflected("floor_divide")
    __mod__, __rmod__ = _infix_and_reflected("remainder")
    __pow__, __rpow__ = _infix_and_reflected("pow")
    __and__, __rand__ = _infix_and_reflected("bitwise_and")
    __or__, __ror__ = _infix_and_reflected("bitwise_or")
    __xor__, __rxor__ = _infix_and_reflected("bitwise_xor")
    __lshift__, __rlshift__ = _infix_and_reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _infix_and_reflected("bitwise_right_shift")

    def to(self, dtype: object) -> Value:
        return self.cast(dtype)

    def view(self, *shape: Any) -> Value:
        return self.reshape(*shape)

    astype = to
    bool = _cast_to(DType.bool)
    int = _cast_to(DType.int32)
    long = _cast_to(DType.int64)
    half = _cast_to(DType.float16)
    bfloat16 = _cast_to(DType.bfloat16)
    float = _cast_to(DType.float32)
    double = _cast_to(DType.float64)


def to_node(name: str, operand: object) -> _core.Node:
    if isinstance(operand, Value):
        return operand._node
    if isinstance(operand, int | float):
        return _core.Node.constant(operand)
    if isinstance(operand, numbers.Integral):
        return _core.Node.constant(int(operand))
    if isinstance(operand, numbers.Real):
        return _core.Node.constant(float(operand))
    advice = (
        "; operations run inside a function decorated with fw.jit, and every array that it uses "
        "must be one of its arguments"
    )
    raise TypeError(
        f"{name}: needs a traced value or a number, got {type(operand).__name__}"
        + (advice if hasattr(operand, "__dlpack__") else "")
    )


def apply_many(
    name: str, *operands: Operand | None, integers: Iterable[int] = (), option: int = -1
) -> list[Value]:
    """Adds one of the library's operations to the trace in progress."""
    nodes = [None if operand is None else to_node(name, operand) for operand in operands]
    results = _core.apply(name, nodes, [operator.index(n) for n in integers], option)
    return [Value(node) for node in results]


def apply(
    name: str, *operands: Operand | None, integers: Iterable[int] = (), option: int = -1
) -> Value:
    """The same for an operation with one result."""
    return apply_many(name, *operands, integers=integers, option=option)[0]
