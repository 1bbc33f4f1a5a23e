"""The layers. Each is one jitted function, with a fused backward."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import fusewright as fw
from fusewright import Value
from fusewright._ops.random import _activation_number


@fw.jit(name="dropout_bias")
def _dropout_bias(x: Value, bias: Value | None, p: float | None, activation: str | None) -> Value:
    bias = None if bias is None else bias.to(x.dtype)
    return fw.dropout_bias(x, 0 if p is None else p, bias=bias, activation=activation)


@fw.jit(name="hgrn")
def _hgrn(
    x: Value, g: Value, initial: Value | None, offsets: Value | None, with_last: bool, schedule: str
) -> tuple[Value, Value | None]:
    h, last = fw.hgrn(x, g, initial=initial, schedule=schedule, cu_seqlens=offsets)
    return h, last if with_last else None


# These take no keywords, which cost a warm call more than its tensors do.
@fw.jit(name="norm_scale_shift")
def _norm_scale_shift(x: Value, shift: Any, scale: Any, norm: Any) -> Value:
    kind, weight, bias, eps = norm
    return fw.norm_scale_shift(x, shift, scale, kind=kind, weight=weight, bias=bias, eps=eps)


@fw.jit(name="scale_residual_norm_scale_shift")
def _scale_residual_norm_scale_shift(
    residual: Value, x: Value, gate: Any, shift: Any, scale: Any, norm: Any
) -> tuple[Value, Value]:
    kind, weight, bias, eps = norm
    return fw.scale_residual_norm_scale_shift(
        residual, x, gate, shift, scale, kind=kind, weight=weight, bias=bias, eps=eps
    )


def _parameter(module: Any, name: str, x: object) -> Any:
    """Skips `Module.__getattr__`, which is slow, unless pruning or a trace has to see the read."""
    parameters = module._parameters
    return (
        parameters[name] if name in parameters and type(x) is not Value else getattr(module, name)
    )


class FusedDropoutBias(nn.Module):
    """dropout(activation(x + bias)), which saves no mask.

    The bias is a parameter of `bias_shape` that starts at zero; None leaves it out. `activation` is
    None, "relu", "leaky_relu", "gelu", "squared_relu" or "smelu".
    """

    def __init__(
        self, p: float, bias_shape: int | Sequence[int] | None, activation: str | None = None
    ) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"FusedDropoutBias: p must be between 0 and 1, got {p}")
        _activation_number("FusedDropoutBias", activation)
        self.p = float(p)
        self.activation = activation
        self.bias = None if bias_shape is None else nn.Parameter(torch.zeros(bias_shape))

    def forward(self, x: Tensor) -> Tensor:
        p = self.p if self.training and self.p > 0 else None
        y: Tensor = _dropout_bias(x, _parameter(self, "bias", x), p, self.activation)
        return y

    def extra_repr(self) -> str:
        shape = None if self.bias is None else tuple(self.bias.shape)
        return f"p={self.p}, bias_shape={shape}, activation={self.activation!r}"


class _ModulatedNorm(nn.Module):
    """`norm` only holds the parameters, under the names that checkpoints give them."""

    kind: str

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-6,
        elementwise_affine: bool = False,
        dtype: torch.dtype = torch.float32,
        prefix: str = "",
    ) -> None:
        super().__init__()
        self.eps = eps
        self.prefix = prefix
        self.norm = (
            nn.RMSNorm(hidden_size, eps, dtype=dtype)
            if self.kind == "rms"
            else nn.LayerNorm(hidden_size, eps, elementwise_affine, dtype=dtype)
        )

    def _options(self, x: object) -> tuple[Any, ...]:
        norm: Any = self._modules["norm"]
        kind, own = self.kind, norm._parameters
        if type(x) is not Value and "weight" in own and (kind == "rms" or "bias" in own):
            return kind, own["weight"], own.get("bias"), self.eps
        return kind, norm.weight, getattr(norm, "bias", None), self.eps


class _NormScaleShift(_ModulatedNorm):
    def forward(self, x: Tensor, shift: Tensor | float, scale: Tensor | float) -> Tensor:
        y: Tensor = _norm_scale_shift(x, shift, scale, self._options(x))
        return y


class _ScaleResidualNormScaleShift(_ModulatedNorm):
    def forward(
        self,
        residual: Tensor,
        x: Tensor,
        gate: Tensor | float,
        shift: Tensor | float,
        scale: Tensor | float,
    ) -> tuple[Tensor, Tensor]:
        y, r = _scale_residual_norm_scale_shift(residual, x, gate, shift, scale, self._options(x))
        return y, r


class LayerNormScaleShift(_NormScaleShift):
    """layer_norm(x) * (1 + scale) + shift, with a weight and a bias if `elementwise_affine`."""

    kind = "layer"


class RMSNormScaleShift(_NormScaleShift):
    """rms_norm(x) * (1 + scale) + shift. It always has a weight."""

    kind = "rms"


class ScaleResidualLayerNormScaleShift(_ScaleResidualNormScaleShift):
    """(y, r), where r = residual + gate * x and y is `LayerNormScaleShift` of r."""

    kind = "layer"


class ScaleResidualRMSNormScaleShift(_ScaleResidualNormScaleShift):
    """(y, r), where r = residual + gate * x and y is `RMSNormScaleShift` of r."""

    kind = "rms"


def chunk_hgrn(
    x: Tensor,
    g: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """h[t] = exp(g[t]) * h[t-1] + x[t] over [B,T,D], and the final [B,D] state if it is asked for.

    Stretches of time run in parallel, which suits few and long sequences. `cu_seqlens` holds
    the N + 1 offsets of sequences that are packed in a batch of one, and the states are then [N,D].
    """
    h, last = _hgrn(x, g, initial_state, cu_seqlens, bool(output_final_state), "chunk")
    return h, last


def fused_recurrent_hgrn(
    x: Tensor,
    g: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The same as `chunk_hgrn`, with each channel walked step by step."""
    h, last = _hgrn(x, g, initial_state, cu_seqlens, bool(output_final_state), "recurrent")
    return h, last
