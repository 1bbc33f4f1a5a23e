"""Linear recurrences along one dimension. The state is float32, or float64 for float64 operands."""

from __future__ import annotations

from fusewright._ops.math import cast
from fusewright._trace import Operand, Value, apply, apply_many

_SCHEDULES = ("automatic", "recurrent", "chunk")


def _schedule(name: str, schedule: str) -> int:
    if schedule not in _SCHEDULES:
        raise ValueError(f"{name}: schedule must be one of {_SCHEDULES}, got {schedule!r}")
    return _SCHEDULES.index(schedule)


def linear_scan(
    a: Operand,
    b: Operand,
    dim: int,
    *,
    initial: Operand | None = None,
    reset: Value | None = None,
    reverse: bool = False,
    schedule: str = "automatic",
) -> tuple[Value, Value]:
    """(h, last) of h[t] = a[t] * h[t-1] + b[t], from a state of `initial` or 0.

    Where the boolean `reset` holds, h[t] = b[t]. The schedule "recurrent" walks each channel step
    by step, and "chunk" runs stretches of time in parallel too.
    """
    name = "linear_scan"
    h, last = apply_many(
        name, a, b, initial, reset, integers=[dim, bool(reverse)], option=_schedule(name, schedule)
    )
    return h, last


def hgrn(
    x: Value,
    g: Value,
    *,
    initial: Operand | None = None,
    reset: Value | None = None,
    schedule: str = "automatic",
    cu_seqlens: Value | None = None,
) -> tuple[Value, Value]:
    """(h, last) of h[t] = exp(g[t]) * h[t-1] + x[t] over [B,T,D]. `reset` may be [B,T].

    `cu_seqlens` holds the N + 1 offsets of sequences that are packed in a batch of one. The states
    are then [N,D].
    """
    h, last = apply_many(
        "hgrn", x, g, initial, reset, cu_seqlens, option=_schedule("hgrn", schedule)
    )
    return h, last


def _accumulate(name: str, input: Value, dim: int, dtype: object) -> Value:
    if dtype is not None:
        return cast(_accumulate(name, cast(input, dtype), dim, None), dtype)
    return apply(name, input, integers=[dim])


def cumsum(input: Value, dim: int, *, dtype: object = None) -> Value:
    """The running sum, as int64 for integers and booleans unless `dtype` is given."""
    return _accumulate("cumsum", input, dim, dtype)


def cumprod(input: Value, dim: int, *, dtype: object = None) -> Value:
    """The running product, as int64 for integers and booleans unless `dtype` is given."""
    return _accumulate("cumprod", input, dim, dtype)
