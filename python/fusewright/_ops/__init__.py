"""Every operation, with PyTorch's name and keywords where PyTorch has it."""

# fmt: off
# isort: skip_file
from fusewright._ops.activations import (
    elu, gelu, hardsigmoid, hardswish, leaky_relu, logsigmoid, mish, relu, sigmoid, silu, smelu,
    softplus, squared_relu,
)
from fusewright._ops.gradients import detach, grad, with_gradient
from fusewright._ops.math import (
    abs, add, arange, bitwise_and, bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift,
    bitwise_xor, cast, ceil, clamp, cos, div, eq, erf, exp, exp2, expm1, floor, floor_divide, full,
    full_like, ge, gt, isfinite, isinf, isnan, le, log, log1p, log2, logical_and, logical_not,
    logical_or, logical_xor, lt, masked_fill, maximum, minimum, mul, ne, neg, ones, ones_like, pow,
    reciprocal, remainder, round, rsqrt, sign, sin, sqrt, square, sub, tanh, trunc, where, zeros,
    zeros_like,
)
from fusewright._ops.norms import (
    batch_norm, batch_norm_training, group_norm, instance_norm, layer_norm, norm_scale_shift,
    rms_norm, scale_residual_norm_scale_shift,
)
from fusewright._ops.random import (
    dropout, dropout_bias, normal_like, rand_like, randn_like, uniform_like,
)
from fusewright._ops.reductions import (
    all, amax, amin, any, argmax, argmin, log_softmax, logsumexp, mean, norm, prod, softmax, sum,
    var,
)
from fusewright._ops.scans import cumprod, cumsum, hgrn, linear_scan
from fusewright._ops.views import (
    cat, chunk, contiguous, expand, flatten, flip, narrow, pad, permute, reshape, select, size,
    split, squeeze, stack, transpose, unbind, unsqueeze,
)

__all__ = [  # noqa: RUF022
    "elu", "gelu", "hardsigmoid", "hardswish", "leaky_relu", "logsigmoid", "mish", "relu",
    "sigmoid", "silu", "smelu", "softplus", "squared_relu",
    "detach", "grad", "with_gradient",
    "abs", "add", "arange", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "cast", "ceil", "clamp", "cos", "div", "eq", "erf", "exp",
    "exp2", "expm1", "floor", "floor_divide", "full", "full_like", "ge", "gt", "isfinite", "isinf",
    "isnan", "le", "log", "log1p", "log2", "logical_and", "logical_not", "logical_or",
    "logical_xor", "lt", "masked_fill", "maximum", "minimum", "mul", "ne", "neg", "ones",
    "ones_like", "pow", "reciprocal", "remainder", "round", "rsqrt", "sign", "sin", "sqrt",
    "square", "sub", "tanh", "trunc", "where", "zeros", "zeros_like",
    "batch_norm", "batch_norm_training", "group_norm", "instance_norm", "layer_norm",
    "norm_scale_shift", "rms_norm", "scale_residual_norm_scale_shift",
    "dropout", "dropout_bias", "normal_like", "rand_like", "randn_like", "uniform_like",
    "all", "amax", "amin", "any", "argmax", "argmin", "log_softmax", "logsumexp", "mean", "norm",
    "prod", "softmax", "sum", "var",
    "cumprod", "cumsum", "hgrn", "linear_scan",
    "cat", "chunk", "contiguous", "expand", "flatten", "flip", "narrow", "pad", "permute",
    "reshape", "select", "size", "split", "squeeze", "stack", "transpose", "unbind", "unsqueeze",
]
