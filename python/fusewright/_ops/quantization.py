"""Quantisation: few bits for each element, and a scale that a block of elements shares."""

from __future__ import annotations

from fusewright._dtypes import DType, as_dtype
from fusewright._trace import Dims, Operand, Value, apply, apply_many, listed

_FORMATS = ("int8", "int4", "fp8_e4m3", "fp8_e5m2", "mxfp8", "mxfp4", "nvfp4")


def _format(name: str, format: str) -> int:
    if format not in _FORMATS:
        raise ValueError(f"{name}: format must be one of {_FORMATS}, got {format!r}")
    return _FORMATS.index(format)


def pack_fp4(x: Value) -> Value:
    """Rounds to E2M1, and packs pairs along the last dimension into uint8, the even one low."""
    return apply("pack_fp4", x)


def unpack_fp4(bytes: Value, dtype: object = DType.float32) -> Value:
    """The E2M1 values that `pack_fp4` packed."""
    return apply("unpack_fp4", bytes, option=as_dtype(dtype, "unpack_fp4").value)


def quantize(
    x: Value,
    format: str,
    *,
    block: Dims = None,
    scale: Operand | None = None,
    tensor_scale: Operand | None = None,
) -> tuple[Value, Value]:
    """(q, scale) such that x is nearly q * scale.

    `format` is "int8", "int4", "fp8_e4m3", "fp8_e5m2", "mxfp8", "mxfp4" or "nvfp4". `block` holds
    the extents, along the last dimensions, that share a scale, with -1 for a whole dimension. The
    last three formats have their own block, and the others default to the whole tensor.
    `tensor_scale` multiplies every scale of "nvfp4".
    """
    option = _format("quantize", format)
    q, used = apply_many("quantize", x, scale, tensor_scale, integers=listed(block), option=option)
    return q, used


def dequantize(
    q: Value,
    scale: Operand,
    format: str,
    *,
    dtype: object = DType.float32,
    tensor_scale: Operand | None = None,
) -> Value:
    """q * scale. The block follows from their shapes."""
    to, option = as_dtype(dtype, "dequantize").value, _format("dequantize", format)
    return apply("dequantize", q, scale, tensor_scale, integers=[to], option=option)
