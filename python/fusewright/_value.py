"""The stand-in for a tensor or a number while a function is traced."""

from __future__ import annotations

import builtins
import math
import numbers
import operator
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from fusewright import _callers, _core, _tape
from fusewright._dtypes import DType
from fusewright._tape import Frame, Slot, Tape

Operand: TypeAlias = "Value | float"
_Operator: TypeAlias = "Callable[[Value, Operand], Value]"

VIEWS = {"chunk", "contiguous", "detach", "expand", "permute", "reshape", "slice", "squeeze"}
VIEWS |= {"bitcast", "transpose", "unfold", "unsqueeze"}
"""The library's operations whose results, in PyTorch, may share their operand's memory."""
REBINDING = "in a jitted function it binds a new value, where `x.add_(y)` and the like update x"


class Memory:
    """What a value and its views would share if they were tensors."""

    def __init__(self, is_argument: bool = False) -> None:
        self.is_argument = is_argument
        self.writes = 0


def _infix(name: str) -> _Operator:
    return lambda left, right: apply(name, left, right)


def _equality(name: str) -> _Operator:
    return lambda left, right: NotImplemented if right is None else apply(name, left, right)


def _arithmetic(name: str, symbol: str) -> tuple[_Operator, _Operator, _Operator]:
    """The operator, its reflection, and its augmented assignment."""

    def rebinding(left: Value, right: Operand) -> Value:
        result = updated(left, apply(name, left, right))
        if not left._is_number:
            if result.dtype is not left.dtype:
                warnings.warn(f"`{symbol}=` makes {left!r} a {result!r}; {REBINDING}", stacklevel=2)
            record = f"{symbol}=", left._slot, result._slot, left._memory.is_argument
            left._tape.rebindings.append(record)
        return result

    return _infix(name), lambda right, left: apply(name, left, right), rebinding


def _cast_to(dtype: DType) -> Callable[[Value], Value]:
    return lambda value: value.cast(dtype)


class Value:
    """A tensor or a number inside a jitted function, with a tensor's operators and methods.

    It has a shape and a type but no elements, and is valid only until the function returns.
    """

    __slots__ = ("_is_frozen", "_memory", "_slot", "_tape", "_writes")

    def __init__(self, tape: Tape, slot: builtins.int, memory: Memory | None = None) -> None:
        self._tape = tape
        self._slot = slot
        self._memory = memory or Memory()
        self._writes = self._memory.writes
        """How many of the writes to its memory it reflects."""
        self._is_frozen = False
        """Whether it was made under `torch.no_grad`, and so is detached once that has ended."""

    @property
    def _node(self) -> _core.Node:
        frame = _tape.current()
        if frame is None or frame.tape is not self._tape or self._slot not in frame.nodes:
            raise _core.Error(
                "jit: got a Value from another trace; it is valid only in the function that made it"
            )
        return frame.nodes[self._slot]

    @property
    def _is_number(self) -> builtins.bool:
        return _core.is_number(self._node)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """What it stands for, but only to `isinstance`: native code would read it as that."""
        frame = _tape.current()
        is_live = frame and frame.tape is self._tape and self._slot in frame.nodes
        if not is_live or not _callers.is_checking_class(sys._getframe(1)):
            return Value
        if self._is_number:
            return {"f": float, "i": int, "b": bool}[self.dtype.kind]
        return self._tape.dialect.array_type

    @property
    def shape(self) -> tuple[builtins.int, ...]:
        return tuple(self._node.shape)

    @property
    def dtype(self) -> DType:
        dtype = DType(self._node.dtype)
        if _callers.needs_pytorchs_types(sys._getframe(1)):
            dtype = getattr(sys.modules["torch"], dtype.name)
        return dtype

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
        def __setitem__(self, key: Any, value: Operand) -> None: ...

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

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"array: {self!r} has no elements while it is traced; use it as it is")

    def __matmul__(self, other: object) -> NoReturn:
        raise TypeError("matmul: matrix products are not fused; take them outside the function")

    item = __int__ = __float__ = __index__
    __rmatmul__ = __matmul__
    __hash__ = object.__hash__

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __invert__(self) -> Value:
        return apply("bitwise_not", self)

    __eq__, __ne__ = _equality("eq"), _equality("ne")  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = _infix("lt"), _infix("le"), _infix("gt"), _infix("ge")
    __add__, __radd__, __iadd__ = _arithmetic("add", "+")
    __sub__, __rsub__, __isub__ = _arithmetic("sub", "-")
    __mul__, __rmul__, __imul__ = _arithmetic("mul", "*")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("div", "/")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide", "//")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder", "%")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow", "**")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and", "&")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or", "|")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor", "^")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("bitwise_left_shift", "<<")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("bitwise_right_shift", ">>")

    def to(self, dtype: object) -> Value:
        return self.cast(dtype)

    def view(self, *shape: Any) -> Value:
        if len(shape) == 1 and not isinstance(shape[0], numbers.Integral | Iterable | Value):
            return self.bitcast(shape[0])
        return self.reshape(*shape)

    astype = to
    bool = _cast_to(DType.bool)
    int = _cast_to(DType.int32)
    long = _cast_to(DType.int64)
    half = _cast_to(DType.float16)
    bfloat16 = _cast_to(DType.bfloat16)
    float = _cast_to(DType.float32)
    double = _cast_to(DType.float64)


def to_slot(name: str, operand: object) -> Slot:
    if isinstance(operand, Value):
        return _slot_of(name, operand)
    if isinstance(operand, int | float):
        return _core.Node.constant(operand)
    if isinstance(operand, numbers.Integral):
        return _core.Node.constant(int(operand))
    if isinstance(operand, numbers.Real):
        return _core.Node.constant(float(operand))
    if type(operand).__module__ == "numpy" and type(operand).__name__ in ("bool", "bool_"):
        return _core.Node.constant(bool(operand))
    frame = _tape.current()
    lifted = frame.tape.dialect.lift(operand) if frame else None
    if lifted is not None:
        return _slot_of(name, lifted)
    advice = (
        "; operations run inside a function decorated with fw.jit, and every array that it uses "
        "must be one of its arguments"
    )
    if type(operand).__name__ == "ndarray":
        advice += ", or be made from one, as by np.zeros_like(x) or np.arange(n, like=x)"
    raise TypeError(
        f"{name}: needs a traced value or a number, got {type(operand).__name__}"
        + (advice if hasattr(operand, "__dlpack__") else "")
    )


def _slot_of(name: str, value: Value) -> Slot:
    is_number = value._is_number  # Which also refuses a value of another trace.
    if value._writes != value._memory.writes:
        raise TypeError(
            f"{name}: {value!r} shares its memory with a value that was changed in place, and a "
            "trace does not carry that over; use the operation that returns a new value"
        )
    if not value._is_frozen or is_number or value._tape.dialect.pauses_gradients():
        return value._slot
    (slot,) = current_frame(name).record(_running("detach", [], -1), [value._slot])
    value._tape.ruled.add(slot)
    return slot


def current_frame(name: str) -> Frame:
    frame = _tape.current()
    if frame is None:
        raise _core.Error(f"{name}: operations run inside a function decorated with fw.jit")
    return frame


def record(
    name: str,
    run: Callable[[Frame, list[Any]], Sequence[_core.Node]],
    operands: Sequence[Operand | None],
    memory: Memory | None = None,
) -> list[Value]:
    """Adds a step to the trace in progress."""
    slots = [None if operand is None else to_slot(name, operand) for operand in operands]
    frame = current_frame(name)
    results = [Value(frame.tape, slot, memory) for slot in frame.record(run, slots)]
    is_paused = frame.tape.dialect.pauses_gradients()
    for result in results:
        result._is_frozen = is_paused
    return results


def _running(name: str, integers: list[int], option: int) -> Callable[..., list[_core.Node]]:
    return lambda _, nodes: _core.apply(name, nodes, integers, option)


def apply_many(
    name: str, *operands: Operand | None, integers: Iterable[int] = (), option: int = -1
) -> list[Value]:
    """Adds one of the library's operations to the trace in progress."""
    first = operands[0] if operands else None
    memory = None
    if isinstance(first, Value):
        is_view = name in VIEWS or (name == "flip" and first._tape.dialect.speaks_numpy)
        memory = first._memory if is_view or (name, option) == ("cast", first.dtype.value) else None
    run = _running(name, [operator.index(n) for n in integers], option)
    results = record(name, run, operands, memory)
    if isinstance(first, Value) and memory and name in ("cast", "contiguous"):
        results[0]._is_frozen = first._is_frozen  # PyTorch would return the tensor itself.
    elif memory and results:
        results[0]._tape.rearranged.update(result._slot for result in results)
    if name == "detach":
        results[0]._tape.ruled.add(results[0]._slot)
    return results


def apply(
    name: str, *operands: Operand | None, integers: Iterable[int] = (), option: int = -1
) -> Value:
    """The same for an operation with one result."""
    return apply_many(name, *operands, integers=integers, option=option)[0]


def attach_rules(
    results: Sequence[Value],
    inputs: Sequence[Value],
    rule: Callable[[list[Value], list[Value]], Sequence[Operand]],
) -> list[Value]:
    """The results, whose gradients go to `inputs` alone, by `rule(cotangents, results)`."""
    name, count = "with_gradient", len(results)

    def trace(slots: list[int]) -> list[Slot]:
        tape = current_frame(name).tape
        given = [Value(tape, slot) for slot in slots]
        gradients = rule(given[:count], given[count:])
        if not isinstance(gradients, Sequence):
            raise TypeError(f"{name}: the rule must return a list, with a gradient for each input")
        return [to_slot(name, gradient) for gradient in gradients]

    ruled = record(name, _tape.Rule(count, trace), [*results, *inputs])
    ruled[0]._tape.ruled.update(value._slot for value in ruled)
    return ruled


def snapshot(node: Any) -> Any:
    """A value that a later update in place leaves alone. Anything else is returned as it is."""
    if not isinstance(node, Value):
        return node
    copy = Value(node._tape, node._slot)
    copy._is_frozen = node._is_frozen
    return copy


def updated(old: Value, new: Value) -> Value:
    """What an update in place leaves. Under `torch.no_grad` a tensor keeps its gradient's path."""
    if not new._is_frozen or old._is_frozen or old._is_number or old.shape != new.shape:
        return new
    (kept,) = attach_rules([new], [old], lambda cotangents, _: cotangents)
    kept._is_frozen = False
    return kept


def overwrite(name: str, target: Value, new: Value) -> Value:
    """Makes every name for `target` mean `new`, as an operation in place does."""
    if not isinstance(target, Value) or not isinstance(new, Value):
        raise TypeError(f"{name}: only one traced value can be written to; use the result")
    if target._memory.is_argument:
        raise TypeError(
            f"{name}: an argument cannot be written to in a jitted function; return the new value, "
            "and store it with f.into(outputs, *args)"
        )
    if new.shape != target.shape or (new.dtype.is_floating_point > target.dtype.is_floating_point):
        raise TypeError(f"{name}: {new!r} cannot be stored in {target!r}")
    new = updated(target, new if new.dtype is target.dtype else new.cast(target.dtype))
    target._memory.writes += 1
    target._slot, target._is_frozen = new._slot, new._is_frozen
    target._writes = target._memory.writes
    return target
