"""The cases of `fusewright bench`, under the same names, for us and for PyTorch alike."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from case import Body, Case, Random, Seed, Shape, channels_last, dropout, imported, positions

F32 = torch.float32


def _softplus(a: Any) -> Any:
    return (a * 1.0).exp().log1p() / 1.0


def pointwise() -> Iterator[Case]:
    operators: dict[str, tuple[int, Body]] = {
        "add": (2, lambda a, b: a + b),
        "sub": (2, lambda a, b: a - b),
        "mul": (2, lambda a, b: a * b),
        "div": (2, lambda a, b: a / b),
        "relu": (1, lambda a: a.relu()),
        "sigmoid": (1, lambda a: a.sigmoid()),
        "tanh": (1, lambda a: a.tanh()),
        "log": (1, lambda a: a.log()),
        "exp": (1, lambda a: a.exp()),
        "square": (1, lambda a: a.square()),
        "fma": (2, lambda a, b: a * b + b),
        "hardswish": (1, lambda a: a * (a + 3).clamp(0, 6) / 6),
        "native_hardswish": (1, lambda a: F.hardswish(a)),
        "softplus": (1, _softplus),
        "mish": (1, lambda a: a * _softplus(a).tanh()),
    }

    def operand(*shape: int, strides: Shape = ()) -> Random:
        return Random(shape, F32, (1, 17), strides=strides)

    def image(*shape: int) -> Random:
        return operand(*shape, strides=channels_last(shape))

    medium, plane = (32, 12, 64, 64), 64 * 64
    layouts = {
        "scalar": [operand(1)],
        "small": [operand(32)],
        "small_2d": [operand(1, 32)],
        "small_broadcast": [operand(4, 32), operand(32)],
        "medium": [operand(*medium)],
        "medium2": [operand(32, 3, 224, 224)],
        "medium3d": [operand(16, 32, 64)],
        "medium_sliced": [operand(32, 12, 64, 32, strides=(12 * plane, plane, 64, 2))],
        "medium_transpose": [operand(*medium, strides=(12 * plane, plane, 1, 64))],
        "medium_channels_last": [image(32, 3, 224, 224)],
        "medium_broadcast": [operand(*medium), operand(64)],
        "medium_broadcast_channels_last": [image(32, 3, 223, 223), operand(3, 1, 1)],
        "large": [operand(8192, 8192)],
        "large_transpose": [operand(8192, 8192, strides=(1, 8192))],
        "large_channels_last": [image(32, 32, 256, 256)],
        "pathological_broadcast": [operand(1, 32, 32, 2), operand(1024, 1, 1, 2)],
    }
    for (name, (arity, body)), (layout, operands) in product(operators.items(), layouts.items()):
        inputs = (operands[0], operands[-1])[:arity]
        yield Case("pointwise", name, layout, body, inputs, single_threaded=True)


def micro(sizes: Sequence[int], transpose: bool, broadcast: bool) -> Iterator[Case]:
    operators: dict[str, tuple[int, Body]] = {
        "add": (2, lambda a, b: a + b),
        "scale": (3, lambda x, m, d: (x - m) / d.clamp(min=1e-4)),
        "abs_norm": (1, lambda x: x / (x.abs() + 1)),
        "view": (1, lambda x: x.unsqueeze(0)),
        "add_relu_softmax": (2, lambda x, a: (x + a).relu().softmax(-1)),
        "sum": (2, lambda a, b: (a + b).sum()),
    }
    chosen = sorted(set(sizes or (64, 256, 1024, 4096, 8192)))
    for (name, (arity, body)), n in product(operators.items(), chosen):
        rows = 1 if broadcast else n
        shape, strides = ((n, rows), (1, n)) if transpose else ((rows, n), ())
        last = Random(shape, F32, (0, 1), strides=strides)
        inputs = *[Random((n, n), F32, (0, 1))] * (arity - 1), last
        variant = "_transpose" * transpose + "_broadcast" * broadcast
        yield Case("micro", name, f"{n}{variant}", body, inputs)


def _modulated(kind: str, x: Any, shift: Any, scale: Any, *affine: Any) -> Any:
    normalise: Body = F.rms_norm if kind == "rms" else F.layer_norm
    return normalise(x, x.shape[-1:], *affine, eps=1e-5) * (1 + scale) + shift


def _gated(
    kind: str, x: Any, shift: Any, scale: Any, residual: Any, gate: Any, *affine: Any
) -> Any:
    r = residual + x * gate
    return _modulated(kind, r, shift, scale, *affine), r


def norm() -> Iterator[Case]:
    def case(residual: bool, kind: str, affine: bool, shape: Shape, modulated_rows: int) -> Case:
        full, modulation = Random(shape), Random((1, modulated_rows, shape[2]))
        gating = [full, Random((1, 1, shape[2]))] * residual
        parameters = [Random(shape[2:])] * affine * (2 if kind == "layer" else 1)
        name = f"{'scale_residual_' * residual}norm_scale_shift_{kind}{'_affine' * affine}"
        body = partial(_gated if residual else _modulated, kind)
        inputs = full, modulation, modulation, *gating, *parameters
        return Case("norm", name, full.name, body, inputs)

    for form in product((False, True), ("layer", "rms"), (False, True)):
        for rows, length in product((128, 1024, 4096), (1024, 3072, 4096)):
            yield case(*form, (1, rows, length), rows)
        trained = (1, 4096, 3072)
        yield case(*form, trained, 1).with_backward(*[Random(trained)] * (1 + form[0]))


def _swiglu(x: Any) -> Any:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def _rotary(x: Any, cosines: Any, sines: Any) -> Any:
    low, high = x.chunk(2, -1)
    return x * cosines + torch.cat([-high, low], -1) * sines


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def _rms_norm(x: Any, weight: Any) -> Any:
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def _add_rms_norm(x: Any, residual: Any, weight: Any) -> Any:
    r = x + residual
    return _rms_norm(r, weight), r


def _rms_norm_quantize(x: Any, weight: Any) -> Any:
    y = _rms_norm(x.float(), weight.float())
    step = y.abs().amax(-1, keepdim=True) / 127
    return (y / step).round().to(torch.int8), step


def _causal_softmax(scores: Any, scale: Any) -> Any:
    visible = positions(scores, -1) <= positions(scores, -2).unsqueeze(-1)
    return torch.where(visible, scores * scale, -math.inf).softmax(-1)


def _cross_entropy(logits: Any, labels: Any) -> Any:
    chosen = positions(logits, -1) == labels.unsqueeze(-1)
    return logits.logsumexp(-1) - torch.where(chosen, logits, 0).sum(-1)


def _adam(p: Any, m: Any, v: Any, gradient: Any, step_size: Any, correction: Any) -> Any:
    g = gradient.float()
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g.square()
    return (p - step_size * m / (v.sqrt() * correction + 1e-8)).to(p.dtype), m, v


def _dropout_residual_norm(x: Any, bias: Any, residual: Any, *rest: Any) -> Any:
    norm_weight, norm_bias, seed = rest
    r = residual + dropout(x + bias, seed)
    return _layer_norm(r, norm_weight, norm_bias), r


def _liger(module: str, function: str, *options: Any) -> Body:
    return lambda *inputs: imported(f"liger_kernel.ops.{module}", function).apply(*inputs, *options)


def models() -> Iterator[Case]:
    def model(name: str, body: Body, x: Random, *rest: Random | float, **peers: Body) -> Case:
        return Case("models", name, x.name, body, (x, *rest), peers=peers)

    heads, angles = Random((2, 4096, 32, 128)), Random((4096, 1, 128), uniform=(-1, 1))
    hidden, weight, tokens = Random((8192, 4096)), Random((4096,)), Random((16384, 4096))
    logits, labels = Random((4096, 131072)), Random((4096,), torch.int64, (0, 131072))
    image = Random((8, 320, 128, 128), strides=channels_last((8, 320, 128, 128)))
    moments = Random(hidden.shape, F32), Random(hidden.shape, F32, (0.1, 2))
    liger_layer_norm = _liger("layer_norm", "LigerLayerNormFunction", 1e-5)
    liger_rms_norm = _liger("rms_norm", "LigerRMSNormFunction", 1e-6, 0.0, "llama", False)
    liger_add_rms_norm = _liger("fused_add_rms_norm", "LigerFusedAddRMSNormFunction", 1e-6)
    liger_softmax = _liger("softmax", "LigerSoftmaxFunction")
    liger_swiglu = _liger("swiglu", "LigerFusedGateUpSiLUMulFunction")
    swiglu = model("swiglu", _swiglu, Random((4096, 16384)), liger=liger_swiglu)
    cross_entropy = model("cross_entropy", _cross_entropy, logits, labels)
    yield from [
        swiglu,
        model("rotary", _rotary, heads, angles, angles),
        model(
            "rms_norm_rotary",
            lambda x, weight, *angles: _rotary(_rms_norm(x, weight), *angles),
            *(heads, Random((128,)), angles, angles),
        ),
        model("add_rms_norm", _add_rms_norm, hidden, hidden, weight, liger=liger_add_rms_norm),
        model("rms_norm_quantize", _rms_norm_quantize, hidden, weight),
        model("causal_softmax", _causal_softmax, Random((16, 2048, 2048), deviation=8), 0.125),
        cross_entropy,
        model(
            "group_norm_silu_channels_last",
            lambda x, weight, bias: F.silu(F.group_norm(x, 32, weight, bias)),
            *(image, Random((320,)), Random((320,))),
        ),
        model("adam_in_place", _adam, hidden, *moments, hidden, 0.01, 1.25),
        model("softmax", lambda x: x.softmax(-1), logits),
        model("softmax_axis0", lambda x: x.softmax(0), Random((8192, 8192))),
    ]
    for forward in [
        model("layer_norm", _layer_norm, tokens, weight, weight, liger=liger_layer_norm),
        model("rms_norm", _rms_norm, tokens, weight, liger=liger_rms_norm),
        model("softmax", lambda x: x.softmax(-1), tokens, liger=liger_softmax),
    ]:
        yield forward.with_backward(tokens)
    yield swiglu.with_backward(Random((4096, 8192)))
    yield cross_entropy.with_backward(Random((4096,)))
    yield model(
        "bias_dropout_residual_layer_norm",
        _dropout_residual_norm,
        *(hidden, weight, hidden, weight, weight, Seed(1234)),
    ).with_backward(hidden, hidden)
    for length in (64, 96, 768, 1000, 4097, 5120, 12288, 32768):
        x, parameter = Random((math.ceil(2**25 / length), length)), Random((length,))
        yield model("layer_norm", _layer_norm, x, parameter, parameter, liger=liger_layer_norm)


def _dropped(activation: Body, drops_last: bool, x: Any, seed: Any, bias: Any = None) -> Any:
    x = x if bias is None else x + bias
    return dropout(activation(x), seed) if drops_last else activation(dropout(x, seed))


def _loss(body: Body, *inputs: Any) -> Any:
    return body(*inputs).norm()


def dropouts() -> Iterator[Case]:
    activations: dict[str, Body] = {
        "gelu": F.gelu,
        "none": lambda x: x,
        "squared_relu": lambda x: x.relu().square(),
    }
    shapes = [(8, 256, 512), (8, 512, 1024), (4, 1024, 1024), (2, 2048, 2048), (1, 2048, 12288)]
    forms = [*product([*shapes, (2, 4096, 4096)], [False]), ((2, 4096, 4096), True)]
    for (shape, drops_last), activation, dtype, has_bias in product(
        forms, activations, (torch.float16, F32), (True, False)
    ):
        x, bias = Random(shape, dtype, (0, 1)), Random(shape[-1:], dtype, (0, 1))
        inputs = (x, Seed(1), bias) if has_bias else (x, Seed(1))
        name = f"{'dropout_bias' if drops_last else 'bias_dropout'}_{activation}"
        variant = x.name + "_no_bias" * (not has_bias)
        body = partial(_dropped, activations[activation], drops_last)
        forward = Case("dropout", name, variant, body, inputs)
        loss = Case("dropout", f"{name}_loss", variant, partial(_loss, body), inputs)
        yield from (
            forward,
            forward.with_backward(x),
            loss.with_backward(Random((), dtype, (1, 1))),
        )
