"""What a lowering is, and how an ATen operator finds its own."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch

from fusewright import _ops as fw
from fusewright._dtypes import DType
from fusewright._value import Value

Lowering = Callable[..., Any]
"""Takes the `Result` that PyTorch expects, or a list of them, and then the schema's arguments."""

F = TypeVar("F", bound=Lowering)

DTYPES = {getattr(torch, dtype.name): dtype for dtype in DType}
LOWERINGS: dict[Any, Lowering] = {}

HALVES = (DType.float16, DType.bfloat16)

# ATen's operators of these names mean something else than ours.
_FALSE_FRIENDS = ("grad", "size")


class Unsupported(TypeError):
    """Says why an operator cannot be lowered. The back end then leaves it to PyTorch."""


class Result(NamedTuple):
    shape: tuple[Any, ...]
    dtype: DType
    order: tuple[int, ...] = ()
    """The axes in memory, from the slowest to the fastest."""

    def converted(self, value: Value) -> Value:
        """A cast to the type that a value has would round it."""
        return value if value.dtype is self.dtype else value.to(self.dtype)

    def checked(self, value: Value) -> Value:
        if value.shape != self.shape or value.dtype is not self.dtype:
            raise Unsupported(f"we would give {value!r}, not {self.dtype.name}{list(self.shape)}")
        return value


def operators(names: str) -> list[Any]:
    """ATen's `name.overload`, or a bare `name`'s default, split at spaces."""
    parts = (name.partition(".") for name in names.split())
    return [getattr(getattr(torch.ops.aten, name), own or "default") for name, _, own in parts]


def lowers(names: str) -> Callable[[F], F]:
    """Registers a lowering for the `operators` of these names."""

    def register(lowering: F) -> F:
        LOWERINGS.update(dict.fromkeys(operators(names), lowering))
        return lowering

    return register


def lowering_for(operator: Any) -> Lowering | None:
    """The registered lowering, or else our operation of the same name."""
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    return LOWERINGS.get(operator) or _namesake(operator)


def lower(lowering: Lowering, result: Any, args: Any, kwargs: Any) -> Any:
    """Applies a lowering, and holds it to `result`: one, or a list with None for the unwanted."""
    traced = lowering(result, *args, **kwargs)
    if isinstance(result, Result):
        return result.checked(traced)
    pairs = zip(result, traced, strict=True)
    return [own and own.checked(own.converted(value)) for own, value in pairs]


def widened(x: Value) -> Value:
    return x.float() if x.dtype in HALVES else x


def transposed(linear: Callable[[Value], Value], result: Result, dy: Value) -> Value:
    """The gradient of a linear function, which is the same wherever it is taken."""
    x = fw.zeros(result.shape, dtype=result.dtype)
    return fw.grad(linear(x), x, dy)


@cache
def _namesake(operator: Any) -> Lowering | None:
    """Matches parameters by name, and then the required ones that remain by their order.

    An option that we lack is refused unless it has its default. PyTorch's defaults are used.
    """
    name, schema = operator.overloadpacket.__name__, operator._schema
    is_ours = operator.namespace == "aten" and name in fw.NAMES and name not in _FALSE_FRIENDS
    if not is_ours or schema.is_mutable or torch.Tag.nondeterministic_seeded in operator.tags:
        return None
    function = getattr(fw, name)
    ours = inspect.signature(function).parameters
    if any(own.kind in (own.VAR_POSITIONAL, own.VAR_KEYWORD) for own in ours.values()):
        return None
    theirs = {argument.name: argument for argument in schema.arguments}
    defaults = {key: own.default_value for key, own in theirs.items() if own.has_default_value()}
    spare = [key for key, own in ours.items() if own.default is own.empty and key not in theirs]
    unmatched = [key for key in theirs if key not in ours and key not in defaults]
    if len(spare) != len(unmatched):
        return None
    renamed = {key: key for key in theirs if key in ours} | dict(zip(unmatched, spare, strict=True))

    def lowering(_: Any, *args: Any, **kwargs: Any) -> Any:
        given = defaults | dict(zip(theirs, args, strict=False)) | kwargs
        for key in given.keys() - renamed.keys():
            if isinstance(given[key], Value) or given[key] != defaults[key]:
                raise Unsupported(f"its {key} is not supported")
        return function(**{own: given[key] for key, own in renamed.items()})

    return lowering
