"""NumPy's functions and methods on traced values, with NumPy's keywords and meanings."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fusewright import _core, _ops
from fusewright._dtypes import DType
from fusewright._trace import Dims, Operand, Value, listed, missing, resolve_dim, spread
from fusewright._value import overwrite

_UFUNCS = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "rint": "round",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "invert": "bitwise_not",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "expit": "sigmoid",
    "log_expit": "logsigmoid",
}
_OTHER_UFUNCS: dict[str, Callable[..., Value]] = {
    "positive": lambda x: copy(x),
    "sign": lambda x: _ops.where(_ops.isnan(x), x, _ops.sign(x)),
    "reciprocal": lambda x: _ops.cast(_ops.reciprocal(x), x.dtype),
    "fmax": lambda a, b: _ops.where(_ops.isnan(b) | _ops.ge(a, b), a, b),
    "fmin": lambda a, b: _ops.where(_ops.isnan(b) | _ops.le(a, b), a, b),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "signbit": lambda x: _ops.copysign(1.0, x) < 0,
    "hypot": lambda a, b: _hypot(_ops.abs(a), _ops.abs(b)),
}
# NumPy's methods of these names take the same arguments as ours, and mean something else by them.
_NUMPY_FIRST = ("max", "min", "std", "repeat")
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# What `ufunc.reduce` and `ufunc.accumulate` are.
_REDUCTIONS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min",
    ("logical_and", "reduce"): "all",
    ("logical_or", "reduce"): "any",
    ("add", "accumulate"): "cumsum",
    ("multiply", "accumulate"): "cumprod",
}

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _numpys(*aliases: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update(dict.fromkeys([function.__name__.strip("_"), *aliases], function))
        return function

    return register


def array_ufunc(_: Value, ufunc: Any, how: str, *inputs: Any, **options: Any) -> Any:
    name = ufunc.__name__
    if (name, how) in _REDUCTIONS:
        return _checked(name, FUNCTIONS[_REDUCTIONS[name, how]], inputs, {"axis": 0} | options)
    ours = _UFUNCS.get(name, name.replace("arc", "a"))
    if how != "__call__" or (name not in _OTHER_UFUNCS and ours not in _ops.NAMES):
        raise missing(name if how == "__call__" else f"{name}.{how}", _ops.NAMES)
    # NumPy hands over a scalar on the left of a comparison as an array.
    operands = [x.item() if ours in _COMPARISONS and _is_scalar_array(x) else x for x in inputs]

    def run(*operands: Any, dtype: object = None) -> Value:
        given = operands if dtype is None else [_ops.cast(x, _type(dtype)) for x in operands]
        result: Value = (_OTHER_UFUNCS.get(name) or getattr(_ops, ours))(*given)
        return result

    return _checked(name, run, operands, options)


def _hypot(a: Value, b: Value) -> Value:
    large, small = _ops.maximum(a, b), _ops.minimum(a, b)
    ratio = _ops.where(large == small, 1, small / large)
    return _ops.where(_ops.isinf(a) | _ops.isinf(b), math.inf, large * _ops.sqrt(1 + ratio * ratio))


def _is_scalar_array(x: Any) -> bool:
    return type(x).__name__ == "ndarray" and x.ndim == 0


def array_function(
    _: Value, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    name = function.__name__
    if name not in FUNCTIONS:
        raise missing(name, [*FUNCTIONS, *_ops.NAMES])
    return _checked(name, FUNCTIONS[name], args, kwargs)


def method(name: str, ours: Callable[[], Any], args: Any, kwargs: Mapping[str, Any]) -> Any:
    """Our method or NumPy's, whichever takes the arguments."""
    if name not in METHODS:
        return ours()
    attempts: list[Callable[[], Any]] = [ours, lambda: _checked(name, METHODS[name], args, kwargs)]
    # Where ours has `keepdim`, NumPy's has `dtype`.
    has_dtype = (
        len(args) > 2 and name in ("sum", "prod", "mean", "var") and not isinstance(args[2], int)
    )
    first, second = attempts[::-1] if has_dtype or name in _NUMPY_FIRST else attempts
    try:
        return first()
    except (TypeError, ValueError, _core.Error) as refusal:
        try:
            return second()
        except TypeError:
            raise refusal from None


def _checked(name: str, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Any:
    options = {
        key: x for key, x in kwargs.items() if key != "out" and (key, str(x)) != ("order", "C")
    }
    out = kwargs.get("out")
    try:
        result = function(*args, **options)
    except TypeError as error:
        if "unexpected keyword" in str(error) or "positional argument" in str(error):
            error.args = (f"{name}: in a jitted function, it {str(error).partition('() ')[2]}",)
        raise
    return result if out is None else overwrite(name, out[0] if type(out) is tuple else out, result)


def _type(dtype: object) -> Any:
    """Only NumPy can read such names as "f8"."""
    return sys.modules["numpy"].dtype(dtype) if isinstance(dtype, str) else dtype


def _floating(a: Value, dtype: object) -> Value:
    if dtype is not None:
        return a.cast(_type(dtype))
    return a if a.dtype.is_floating_point else a.double()


def _axes(a: Value, axis: Dims, keepdims: bool) -> tuple[Value, Dims, bool]:
    """An empty tuple means no axis to NumPy, and all of them to us."""
    return (a[..., None], -1, False) if axis in ((), []) else (a, axis, keepdims)


def _without_nan(a: Value) -> Value:
    return _ops.where(a.isnan(), _ops.zeros_like(a), a)


def _at_least(rank: int, a: Value) -> Value:
    return _ops.reshape(a, [1] * (rank - a.ndim), a.shape)


def _diagonals(m: Value) -> Value:
    """The diagonal that each element of the last two axes is on."""
    return _ops.arange(m.shape[-1]) - _ops.arange(m.shape[-2:][0])[:, None]


def _totalling(operation: Callable[..., Value]) -> Callable[..., Value]:
    return lambda a, axis=None, dtype=None, *, keepdims=False: operation(
        *_axes(a, axis, keepdims), dtype=_type(dtype)
    )


def _choosing(operation: Callable[..., Value]) -> Callable[..., Value]:
    return lambda a, axis=None, *, keepdims=False: operation(*_axes(a, axis, keepdims))


def _running(operation: Callable[..., Value]) -> Callable[..., Value]:
    return lambda a, axis=None, dtype=None: operation(
        ravel(a) if axis is None else a, axis or 0, dtype=_type(dtype)
    )


FUNCTIONS |= {
    "sum": _totalling(_ops.sum),
    "prod": _totalling(_ops.prod),
    **dict.fromkeys(("max", "amax"), _choosing(_ops.amax)),
    **dict.fromkeys(("min", "amin"), _choosing(_ops.amin)),
    "argmax": _choosing(_ops.argmax),
    "argmin": _choosing(_ops.argmin),
    "any": _choosing(lambda a, *axes: _ops.any(a.bool(), *axes)),
    "all": _choosing(lambda a, *axes: _ops.all(a.bool(), *axes)),
    "cumsum": _running(_ops.cumsum),
    "cumprod": _running(_ops.cumprod),
    "count_nonzero": _choosing(lambda a, *axes: _ops.sum(a.bool(), *axes)),
    "ptp": _choosing(lambda *given: _ops.amax(*given) - _ops.amin(*given)),
    "nansum": _totalling(lambda a, *axes, dtype: _ops.sum(_without_nan(a), *axes, dtype=dtype)),
    "nanmean": _choosing(
        lambda a, *axes: (
            _ops.sum(_without_nan(_floating(a, None)), *axes) / _ops.sum(~a.isnan(), *axes)
        )
    ),
    **dict.fromkeys(
        ("zeros_like", "empty_like"),
        lambda a, dtype=None, *, shape=None: full_like(a, 0, dtype, shape=shape),
    ),
    "ones_like": lambda a, dtype=None, *, shape=None: full_like(a, 1, dtype, shape=shape),
    # These come here only if they are given `like=`.
    **dict.fromkeys(
        ("zeros", "empty"), lambda shape, dtype=float: _ops.zeros(shape, dtype=_type(dtype))
    ),
    "ones": lambda shape, dtype=float: _ops.ones(shape, dtype=_type(dtype)),
    "asarray": lambda a, dtype=None: a if dtype is None else astype(a, dtype),
    "flipud": lambda m: _ops.flip(m, 0),
    "fliplr": lambda m: _ops.flip(m, 1),
    "roll": lambda a, shift, axis=None: _ops.roll(a, shift, axis),
    "outer": lambda a, b: ravel(a)[:, None] * ravel(b),
    "hstack": lambda tup: _ops.cat([_at_least(1, a) for a in tup], int(tup[0].ndim > 1)),
    "vstack": lambda tup: _ops.cat([_at_least(2, a) for a in tup]),
    "tril": lambda m, k=0: _ops.where(_diagonals(m) <= k, m, _ops.zeros_like(m)),
    "triu": lambda m, k=0: _ops.where(_diagonals(m) >= k, m, _ops.zeros_like(m)),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a, axis=None: a.numel() if axis is None else a.shape[axis],
    "reshape": lambda a, shape: _ops.reshape(a, shape),
    "swapaxes": lambda a, axis1, axis2: _ops.transpose(a, axis1, axis2),
    "broadcast_to": lambda array, shape: _ops.expand(array, shape),
    "stack": lambda arrays, axis=0: _ops.stack(list(arrays), axis),
    "flip": lambda m, axis=None: _ops.flip(m, range(m.ndim) if axis is None else axis),
}


@_numpys()
def mean(a: Value, axis: Dims = None, dtype: object = None, *, keepdims: bool = False) -> Value:
    return _ops.mean(*_axes(_floating(a, dtype), axis, keepdims))


@_numpys()
def var(
    a: Value, axis: Dims = None, dtype: object = None, *, ddof: Operand = 0, keepdims: bool = False
) -> Value:
    a, axis, keepdims = _axes(_floating(a, dtype), axis, keepdims)
    return _ops.var(a, axis, keepdim=keepdims, correction=ddof)


@_numpys()
def std(a: Value, axis: Dims = None, dtype: object = None, **options: Any) -> Value:
    return _ops.sqrt(var(a, axis, dtype, **options))


@_numpys()
def norm(x: Value, ord: Any = None, axis: Dims = None, keepdims: bool = False) -> Value:
    x, is_vector = _floating(x, None), len(listed(axis) or x.shape) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return _ops.norm(x, dim=axis, keepdim=keepdims)
    if not is_vector or ord not in (1, math.inf):
        raise ValueError(f"norm: ord={ord!r} is not supported here; write it with sum and abs")
    return (_ops.sum if ord == 1 else _ops.amax)(abs(x), axis, keepdims)


@_numpys()
def where(condition: Operand, x: Operand, y: Operand) -> Value:
    return _ops.where(_ops.cast(condition, DType.bool), x, y)


@_numpys()
def clip(
    a: Value, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Value:
    bounds = min if a_min is None else a_min, max if a_max is None else a_max
    return copy(a) if all(bound is None for bound in bounds) else _ops.clamp(a, *bounds)


@_numpys("around")
def round_(a: Value, decimals: int = 0) -> Value:
    if decimals == 0 or (decimals > 0 and not a.dtype.is_floating_point):
        return _ops.round(a)
    scale, wide = 10.0 ** abs(decimals), _floating(a, None)
    rounded = _ops.round(wide * scale) / scale if decimals > 0 else _ops.round(wide / scale) * scale
    return rounded.cast(a.dtype)


@_numpys()
def nan_to_num(x: Value, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    return _ops.nan_to_num(x, nan, posinf, neginf)


@_numpys()
def full_like(a: Value, fill_value: Operand, dtype: object = None, *, shape: Dims = None) -> Value:
    extents = a.shape if shape is None else listed(shape)
    return _ops.full(extents, fill_value, dtype=a.dtype if dtype is None else _type(dtype))


@_numpys()
def arange(*bounds: float, dtype: object = None) -> Value:
    is_whole = all(isinstance(bound, int) for bound in bounds)
    return _ops.arange(*bounds, dtype=_type(dtype) or (int if is_whole else float))


@_numpys()
def repeat(a: Value, repeats: int, axis: int | None = None) -> Value:
    return _ops.repeat_interleave(ravel(a) if axis is None else a, repeats, axis or 0)


@_numpys()
def tile(A: Value, reps: Dims) -> Value:
    return _ops.repeat(A, [1] * (A.ndim - len(listed(reps))) + list(listed(reps)))


@_numpys()
def take(a: Value, indices: Any, axis: int | None = None) -> Value:
    return _along(ravel(a) if axis is None else a, axis or 0, indices)


@_numpys()
def take_along_axis(arr: Value, indices: Value, axis: int = -1) -> Value:
    axis = resolve_dim("take_along_axis", axis, arr.ndim)
    # The other axes broadcast, and negative indices count from the end.
    shape = list((_ops.amax(arr, axis, True) + indices).shape)
    wrapped = _ops.where(indices < 0, indices + arr.shape[axis], indices).expand(shape)
    return _ops.gather(arr.expand(*shape[:axis], -1, *shape[axis + 1 :]), axis, wrapped)


@_numpys()
def copy(a: Value) -> Value:
    return _ops.pad(a, ())


@_numpys()
def astype(x: Value, dtype: object, *, copy: bool = True) -> Value:
    return x.cast(_type(dtype))


@_numpys()
def ravel(a: Value) -> Value:
    return _ops.reshape(a, -1 if a.numel() else 0)


@_numpys("permute_dims")
def transpose(a: Value, axes: Sequence[int] | None = None) -> Value:
    return a.T if axes is None else _ops.permute(a, axes)


@_numpys()
def moveaxis(a: Value, source: Dims, destination: Dims) -> Value:
    moved = [resolve_dim("moveaxis", axis, a.ndim) for axis in listed(source)]
    places = [resolve_dim("moveaxis", axis, a.ndim) for axis in listed(destination)]
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return _ops.permute(a, order)


@_numpys()
def expand_dims(a: Value, axis: Dims) -> Value:
    rank = a.ndim + len(listed(axis))
    for place in sorted(resolve_dim("expand_dims", each, rank) for each in listed(axis)):
        a = _ops.unsqueeze(a, place)
    return a


@_numpys()
def squeeze(a: Value, axis: Dims = None) -> Value:
    if any(a.size(each) != 1 for each in listed(axis)):
        raise ValueError(f"squeeze: an axis among {axis} of {a!r} has an extent other than 1")
    return a if axis in ((), []) else _ops.squeeze(a, axis)


@_numpys("concat")
def concatenate(arrays: Sequence[Value], axis: int | None = 0) -> Value:
    return _ops.cat([ravel(a) if axis is None else a for a in arrays], axis or 0)


@_numpys()
def split(ary: Value, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Value]:
    extent, cuts = ary.size(axis), indices_or_sections
    if not isinstance(cuts, Sequence):
        if extent % cuts:
            raise ValueError(f"split: {cuts} equal pieces do not make up an extent of {extent}")
        cuts = [extent // cuts * i for i in range(1, cuts)]
    bounds = zip([0, *cuts], [*cuts, extent], strict=True)
    return [_along(ary, axis, slice(start, stop)) for start, stop in bounds]


@_numpys()
def diff(a: Value, n: int = 1, axis: int = -1) -> Value:
    for _ in range(n):
        later, earlier = _along(a, axis, slice(1, None)), _along(a, axis, slice(None, -1))
        a = later != earlier if a.dtype is DType.bool else later - earlier
    return a


@_numpys()
def pad(array: Value, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Value:
    if mode not in _PAD_MODES or isinstance(constant_values, Sequence):
        raise ValueError(f"pad: the modes are {', '.join(_PAD_MODES)}, with a single constant")
    widths = list(listed(pad_width))
    pairs = [list(listed(x)) for x in widths] if isinstance(widths[0], Sequence) else [widths]
    pairs = [pair * (2 // len(pair)) for pair in pairs] * (array.ndim if len(pairs) == 1 else 1)
    if len(pairs) != array.ndim or min(spread(pairs), default=0) < 0:
        raise ValueError(f"pad: {pad_width} are not widths for {array!r}")
    return _ops.pad(array, spread(pairs[::-1]), _PAD_MODES[mode], constant_values)


def _along(a: Value, axis: int, part: Any) -> Value:
    return a[(slice(None),) * resolve_dim("slice", axis, a.ndim) + (part,)]


_AS_METHODS = """all any argmax argmin astype clip copy cumprod cumsum max mean min prod ravel repeat
    round squeeze std sum swapaxes take var"""
METHODS: dict[str, Callable[..., Any]] = {name: FUNCTIONS[name] for name in _AS_METHODS.split()}
METHODS["reshape"], METHODS["flatten"] = _ops.reshape, lambda a: copy(ravel(a))
METHODS["transpose"] = lambda a, *axes: transpose(
    a, spread(axes) if axes and axes != (None,) else None
)
