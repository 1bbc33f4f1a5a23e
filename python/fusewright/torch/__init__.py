"""Ready layers for PyTorch, called like the hand-written kernels that they replace."""

from fusewright._torch import custom_op  # noqa: F401  # An exported program may need the operator.
from fusewright.torch.layers import (
    FusedDropoutBias,
    LayerNormScaleShift,
    RMSNormScaleShift,
    ScaleResidualLayerNormScaleShift,
    ScaleResidualRMSNormScaleShift,
    chunk_hgrn,
    fused_recurrent_hgrn,
)

__all__ = [
    "FusedDropoutBias",
    "LayerNormScaleShift",
    "RMSNormScaleShift",
    "ScaleResidualLayerNormScaleShift",
    "ScaleResidualRMSNormScaleShift",
    "chunk_hgrn",
    "fused_recurrent_hgrn",
]
