"""PyTorch's code inside a trace.

A function that has a namesake among our operations runs as that, which keeps composites such as
`layer_norm` whole. Any other, and any call that ours refuses, goes through the table of ATen
operators that the `torch.compile` back end uses.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from fusewright import _core, _ops, _tree
from fusewright._dtypes import DType
from fusewright._tape import Dialect
from fusewright._torch import hooks
from fusewright._trace import MissingOperation, missing
from fusewright._value import Operand, Value, current_frame, overwrite, snapshot, to_slot

REFUSALS = TypeError, ValueError, IndexError, _core.Error

_RENAMED = {"log_sigmoid": "logsigmoid"}
# Their positional arguments mean something else than those of our operations.
_FALSE_FRIENDS = (torch.embedding, F.unfold)
_AUTOGRAD = torch.autograd.grad, torch.autograd.backward
_OF_AUTOGRAD = ("backward", "register_hook", "requires_grad_", "retain_grad")
_RANDOM = (
    "rand",
    "normal",
    "bernoulli",
    "multinomial",
    "poisson",
    "uniform",
    "exponential",
    "dropout",
)
# What a stand-in for a traced value can answer truly. Its strides and its device are not the real.
_QUESTIONS = {"element_size", "is_complex", "is_floating_point", "is_signed", "ndimension"}
_QUESTIONS |= {"nelement", "numel", "result_type", "is_same_size"}
# Each element of a literal tensor costs an instruction.
_MAX_LITERAL = 64


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


class TorchCode(Dialect):
    def __init__(self, library: str | None, device: int | None) -> None:
        super().__init__(library, device)
        self.is_lowering = False
        self._made = WeakIdKeyDictionary()
        """For each real tensor that the function made: its version, and how to trace it."""
        self._replaced = WeakIdKeyDictionary()
        """Those that have since been updated in place with a traced value."""

    @contextlib.contextmanager
    def surroundings(self) -> Iterator[None]:
        with hooks.tracing(), _Mode(self):
            yield

    def pauses_gradients(self) -> bool:
        return not torch.is_grad_enabled()

    def lift(self, array: object) -> Value | None:
        recipe = self._recipe(array) if isinstance(array, Tensor) else None
        return recipe() if recipe else None

    def handle(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Any call of one of PyTorch's functions."""
        if self.is_lowering:
            return function(*args, **kwargs)

        def plain(node: Any) -> Any:
            if isinstance(node, Tensor):
                return self._replaced.get(node, node)
            return getattr(torch, node.name) if isinstance(node, DType) else node

        args, kwargs = _tree.mapped((tuple(args), dict(kwargs)), plain)
        name = getattr(function, "__name__", "")
        is_written = _is_in_place(name) or name == "__setitem__" or kwargs.get("inplace")
        written = args[0] if is_written and args else kwargs.get("out")
        if name != "requires_grad_" and not all(
            map(self._recipe, _tree.instances(written, Tensor))
        ):
            raise TypeError(
                f"{name}: this would change a tensor once, while the function is traced; pass it as "
                "an argument, and store its new value with f.into(outputs, *args)"
            )
        if not _tree.instances((args, kwargs), Value) and not name.startswith(_RANDOM):
            return self._run_for_real(function, args, kwargs)
        lifted = _tree.mapped((args, kwargs), lambda node: self._lifted(name, node))
        result = self._trace(function, *lifted)
        if isinstance(written, Tensor):
            self._replaced[written] = lifted[0][0] if is_written else result
            torch._C._increment_version([written])  # Its views are now out of date.
        return result

    def _lifted(self, name: str, node: Any) -> Any:
        if not isinstance(node, Tensor):
            return node
        value = self.lift(node)
        if value is None:
            to_slot(name.strip("_"), node)  # It says that tensors must be arguments.
        return value

    def _run_for_real(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Python may want the elements, so a constant is traced only when it meets a traced value."""
        recipes: dict[int, Any] = {
            id(x): self._recipe(x) for x in _tree.instances((args, kwargs), Tensor)
        }
        is_literal = function in (torch.tensor, torch.as_tensor, torch.asarray) and not recipes
        result = function(*args, **kwargs)
        is_assignment = function is Tensor.__setitem__
        if not all(recipes.values()) or (is_literal and hasattr(args[0], "__dlpack__")):
            return result
        if function in (torch.from_numpy, torch.frombuffer):
            return result

        @functools.cache
        def traced() -> list[Any]:
            if is_literal:
                return [_literal(result)]
            given = _tree.mapped(
                (args, kwargs), lambda x: recipes[id(x)]() if id(x) in recipes else x
            )
            made = self._trace(function, given[0], given[1], has_types=False)
            return _tree.instances(given[0][0] if is_assignment else made, Value)

        # Each user gets a value of its own, since it may go on to update that in place.
        for i, tensor in enumerate(_tree.instances(args[0] if is_assignment else result, Tensor)):
            self._made[tensor] = tensor._version, lambda i=i: snapshot(traced()[i])
        return result

    def _recipe(self, tensor: Tensor) -> Callable[[], Value] | None:
        if tensor in self._replaced:
            return functools.partial(self._replaced.get, tensor)
        recipe: Callable[[], Value] | None
        version, recipe = self._made.get(tensor, (None, None))
        if recipe is None or version == tensor._version:
            return recipe

        def refuse() -> Value:
            raise TypeError(
                "constant: this tensor shares its memory with one that was changed in place; make "
                "it from a traced value, as by x.new_zeros(shape), or pass it as an argument"
            )

        return refuse

    def _trace(
        self, function: Any, args: Any, kwargs: dict[str, Any], has_types: bool = True
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return getattr(args[0], function.__self__.__name__)
        if args and isinstance(args[0], Value) and getattr(Tensor, name, None) is function:
            return getattr(args[0], name)(*args[1:], **kwargs)
        if function in _AUTOGRAD:
            raise missing(name, ())
        if (out := kwargs.pop("out", None)) is not None:
            return overwrite(name, out, self._trace(function, args, kwargs))
        if kwargs.get("inplace"):
            return overwrite(
                name, args[0], self._trace(function, args, kwargs | {"inplace": False})
            )
        if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return self.lower(function, args, kwargs)
        if name.startswith("_foreach_") and (_is_in_place(name) or _tree.instances(kwargs, Value)):
            return _for_each(name.removeprefix("_foreach_"), args, kwargs)
        if _is_in_place(name) and isinstance(args[0], Value):
            pure = getattr(torch, name[:-1], None) or getattr(F, name[:-1], None)
            if pure is not None:
                return overwrite(name, args[0], self._trace(pure, args, kwargs))
        if function in _COMPOSITES:
            return _COMPOSITES[function](*args, **kwargs)
        ours = _RENAMED.get(name, name)
        # Only PyTorch knows the default type of a tensor that is made from nothing.
        is_factory = not has_types and not _tree.instances((args, kwargs), Value)
        if ours not in _ops.NAMES or function in _FALSE_FRIENDS or is_factory:
            return self.lower(function, args, kwargs)
        operation = getattr(_ops, ours)
        given = _without_defaults(function, operation, kwargs)
        return self.first_ours(name, lambda: operation(*args, **given), function, args, kwargs)

    def first_ours(
        self, name: str, ours: Callable[[], Any], function: Any, args: Any, kwargs: Any
    ) -> Any:
        if _means_otherwise(name, args, kwargs):
            return self.lower(function, args, kwargs)
        try:
            return ours()
        except REFUSALS as refusal:
            with contextlib.suppress(Exception):
                return self.lower(function, args, kwargs)
            raise refusal from None

    def lower(self, function: Any, args: Any, kwargs: Any) -> Any:
        from fusewright import _aten  # Which takes PyTorch a second to load.

        name = getattr(function, "__name__", "")

        def plain(node: Any) -> Any:
            if isinstance(node, DType):
                return getattr(torch, node.name)
            return self._lifted(name, node)

        args, kwargs = _tree.mapped((tuple(args), dict(kwargs)), plain)
        was_lowering, self.is_lowering = self.is_lowering, True
        try:
            result = _aten.call(function, args, kwargs)
        except MissingOperation as refusal:
            part = str(refusal).partition(":")[0]
            refusal.args = (
                f"{missing(name, _ops.NAMES)}" + f" (it needs {part})" * (part != name),
            )
            raise
        finally:
            self.is_lowering = was_lowering
        if not _tree.instances((args, kwargs), Value) and kwargs.get("dtype") is None:
            _note_default_type(result)
        if not _tree.instances(result, Value) and name not in _QUESTIONS and result != ():
            raise missing(name, _ops.NAMES)
        return result

    def method(self, name: str) -> Callable[..., Any] | None:
        """The tensors' method of this name, for traced values."""
        function = getattr(Tensor, name, None)
        if name.startswith("_") or name in _OF_AUTOGRAD or not callable(function):
            return None
        if not _is_in_place(name):
            return _COMPOSITES.get(function) or (
                lambda *xs, **named: self.lower(function, xs, named)
            )

        def in_place(target: Value, *args: Any, **kwargs: Any) -> Value:
            pure = name[:-1]
            if pure in _ops.NAMES or callable(getattr(Tensor, pure, None)):
                return overwrite(name, target, getattr(target, pure)(*args, **kwargs))
            from fusewright._aten.tracing import without_update

            operator = without_update(name) or function
            return overwrite(name, target, self.lower(operator, (target, *args), kwargs))

        return in_place


class _Mode(TorchFunctionMode):
    """Sees the calls that have no traced value among their arguments too."""

    def __init__(self, code: TorchCode) -> None:
        super().__init__()
        self._code = code

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._code.handle(func, args, kwargs or {})


def current_code(name: str) -> TorchCode:
    dialect = current_frame(name).tape.dialect
    return dialect if isinstance(dialect, TorchCode) else TorchCode(dialect.library, dialect.device)


def _means_otherwise(name: str, args: Any, kwargs: Any) -> bool:
    """To our operations, no dimensions are all of them."""
    given = [*args[1:], *kwargs.values()]
    if name in ("softmax", "log_softmax"):
        return kwargs.get("dim", args[1] if len(args) > 1 else None) is None
    is_empty = any(isinstance(x, tuple | list) and not x for x in given)
    return is_empty and name in ("all", "any", "squeeze")


def _without_defaults(function: Any, operation: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """PyTorch's functions pass every keyword on, with those that we lack at their defaults."""
    theirs = inspect.signature(function).parameters if inspect.isfunction(function) else {}
    ours = inspect.signature(operation).parameters

    def is_idle(key: str, value: Any) -> bool:
        is_default = key in theirs and value is theirs[key].default
        return key == "_stacklevel" or (key not in ours and (is_default or value is None))

    return {key: value for key, value in kwargs.items() if not is_idle(key, value)}


def _for_each(method: str, args: Any, kwargs: Any) -> tuple[Any, ...]:
    lists = [x if isinstance(x, list | tuple) else [x] * len(args[0]) for x in args]
    return tuple(getattr(x, method)(*rest, **kwargs) for x, *rest in zip(*lists, strict=True))


def _literal(tensor: Tensor) -> Value:
    numbers = tensor.flatten().tolist()
    if len(numbers) > _MAX_LITERAL:
        raise TypeError(
            f"tensor: a constant of more than {_MAX_LITERAL} elements must be an argument"
        )
    each = [_ops.full((), number, dtype=tensor.dtype) for number in numbers or [0]]
    value = each[0].expand(len(numbers))
    for position, element in enumerate(each[1:], 1):
        value = _ops.where(_ops.arange(len(numbers)) == position, element, value)
    _note_default_type(value)
    return value.reshape(tuple(tensor.shape))


def _note_default_type(made: Any) -> None:
    """A float that is made from nothing has it, so another default needs another trace."""
    if any(value.dtype.is_floating_point for value in _tree.instances(made, Value)):
        hooks.setting("default_dtype")


def _refuse_statistics(name: str) -> TypeError:
    return TypeError(
        f"{name}: a jitted function cannot update running statistics; use fw.batch_norm_training, "
        "which returns the batch's, or torch.compile"
    )


def _batch_norm(
    input: Value,
    running_mean: Value | None,
    running_var: Value | None,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    if training and running_mean is None and running_var is None:
        return _ops.batch_norm_training(input, weight, bias, eps)[0]
    if training:
        raise _refuse_statistics("batch_norm")
    if running_mean is None or running_var is None:
        raise TypeError("batch_norm: needs running statistics unless training=True")
    return _ops.batch_norm(input, running_mean, running_var, weight, bias, eps=eps)


def _instance_norm(
    input: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    if not use_input_stats:
        return _batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    if running_mean is not None or running_var is not None:
        raise _refuse_statistics("instance_norm")
    return _ops.instance_norm(input, weight=weight, bias=bias, eps=eps)


def _addcmul(input: Value, tensor1: Value, tensor2: Value, *, value: Operand = 1) -> Value:
    return _ops.add(input, tensor1 * tensor2, alpha=value)


def _addcdiv(input: Value, tensor1: Value, tensor2: Value, *, value: Operand = 1) -> Value:
    return _ops.add(input, tensor1 / tensor2, alpha=value)


def _tensor(data: Any, dtype: Any = None, device: object = None) -> Value:
    """Of numbers, some of which are traced."""
    if isinstance(data, list | tuple):
        return _ops.stack([_tensor(item, dtype) for item in data])
    if isinstance(data, Value) and not data._is_number:
        return _ops.pad(data.to(dtype), ()).detach()
    return _ops.full((), data, dtype=dtype)


def _as_tensor(data: Any, dtype: Any = None, device: object = None) -> Value:
    if isinstance(data, Value) and not data._is_number:
        return data.to(dtype)
    return _tensor(data, dtype)


def _new_tensor(like: Value, data: Any, dtype: Any = None, device: object = None) -> Value:
    return _tensor(data, dtype or like.dtype)


def _new_full(like: Value, size: Any, fill_value: Operand, dtype: Any = None, **_: Any) -> Value:
    return _ops.full(size, fill_value, dtype=dtype or like.dtype)


_COMPOSITES: dict[Any, Callable[..., Value]] = {
    # These take other arguments than our operations of the same names.
    F.batch_norm: _batch_norm,
    F.instance_norm: _instance_norm,
    torch.dropout: lambda input, p, train: _ops.dropout(input, p, training=train),
    # These take numbers that may be traced, and the table would need them to be constants.
    **dict.fromkeys((torch.addcmul, Tensor.addcmul), _addcmul),
    **dict.fromkeys((torch.addcdiv, Tensor.addcdiv), _addcdiv),
    torch.tensor: _tensor,
    torch.as_tensor: _as_tensor,
    Tensor.new_tensor: _new_tensor,
    Tensor.new_full: _new_full,
}
