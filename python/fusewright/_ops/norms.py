"""Normalisations. The result has the input's type, whatever float type the parameters have."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright._trace import Dims, Operand, Value, apply, apply_many, listed

_KINDS = ("layer", "rms")


def _normalized_dims(name: str, input: Value, normalized_shape: Dims, dim: Dims) -> Sequence[int]:
    if normalized_shape is None:
        return (-1,) if dim is None else listed(dim)
    extents = tuple(listed(normalized_shape))
    if dim is not None:
        raise TypeError(f"{name}: takes normalized_shape or dim, not both")
    if not extents or input.shape[-len(extents) :] != extents:
        raise ValueError(f"{name}: {input!r} does not end in the normalized_shape {extents}")
    return range(-len(extents), 0)


def _kind(name: str, kind: str) -> int:
    if kind not in _KINDS:
        raise ValueError(f"{name}: kind must be 'layer' or 'rms', got {kind!r}")
    return _KINDS.index(kind)


def layer_norm(
    input: Value,
    normalized_shape: Dims = None,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: Operand = 1e-5,
    *,
    dim: Dims = None,
) -> Value:
    """Normalises over the trailing `normalized_shape`, or over `dim`; by default the last."""
    dims = _normalized_dims("layer_norm", input, normalized_shape, dim)
    return apply("layer_norm", input, weight, bias, eps, integers=dims)


def rms_norm(
    input: Value,
    normalized_shape: Dims = None,
    weight: Value | None = None,
    eps: Operand | None = None,
    *,
    dim: Dims = None,
) -> Value:
    """Divides by the root mean square. `eps` defaults to float32's epsilon, or float64's."""
    dims = _normalized_dims("rms_norm", input, normalized_shape, dim)
    return apply("rms_norm", input, weight, eps, integers=dims)


def group_norm(
    input: Value,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: Operand = 1e-5,
) -> Value:
    """Normalises each group of channels of each entry of [N,C,...]."""
    return apply("group_norm", input, weight, bias, eps, integers=[num_groups])


def instance_norm(
    input: Value, *, weight: Value | None = None, bias: Value | None = None, eps: Operand = 1e-5
) -> Value:
    """Normalises each channel of each entry of [N,C,L,...]."""
    return apply("instance_norm", input, weight, bias, eps)


def batch_norm(
    input: Value,
    running_mean: Value,
    running_var: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    *,
    eps: Operand = 1e-5,
) -> Value:
    """Normalises each channel of [N,C,...] by given statistics."""
    return apply("batch_norm", input, weight, bias, eps, running_mean, running_var)


def batch_norm_training(
    input: Value, weight: Value | None = None, bias: Value | None = None, eps: Operand = 1e-5
) -> tuple[Value, Value, Value]:
    """Normalises each channel by the batch's statistics: (y, mean, biased variance)."""
    y, mean, var = apply_many("batch_norm_training", input, weight, bias, eps)
    return y, mean, var


def norm_scale_shift(
    x: Value,
    shift: Operand,
    scale: Operand,
    *,
    kind: str = "layer",
    weight: Value | None = None,
    bias: Value | None = None,
    eps: Operand = 1e-5,
) -> Value:
    """norm(x) * (1 + scale) + shift, for an x of [B,S,D] and a `kind` of "layer" or "rms".

    Each of `shift` and `scale` is a number, [D], [B,D], [B,1,D], [B,S,D], or per frame [B,F,1,D]
    with S a multiple of F. Their B may be 1.
    """
    name = "norm_scale_shift"
    return apply(name, weight, bias, eps, x, shift, scale, option=_kind(name, kind))


def scale_residual_norm_scale_shift(
    residual: Value,
    x: Value,
    gate: Operand,
    shift: Operand,
    scale: Operand,
    *,
    kind: str = "layer",
    weight: Value | None = None,
    bias: Value | None = None,
    eps: Operand = 1e-5,
) -> tuple[Value, Value]:
    """(y, r), where r = residual + gate * x and y is `norm_scale_shift` of r."""
    name = "scale_residual_norm_scale_shift"
    operands = weight, bias, eps, residual, x, gate, shift, scale
    y, r = apply_many(name, *operands, option=_kind(name, kind))
    return y, r
