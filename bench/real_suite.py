"""Graphs from real programs, written as their authors would write them in PyTorch.

Where people use a hand-written kernel for one, it is there as a peer.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from case import Body, Case, Random, channels_last, imported

F32 = torch.float32
_LIGER = "liger_kernel.transformers.functional"
_LIST_SIZES = (768 * 768, 768, 3072 * 768, 3072)


def _case(name: str, body: Body, *inputs: Random, trained: int = 0, **more: Any) -> Iterator[Case]:
    """The forward, and if any leading inputs are `trained`, the forward with its backward."""
    forward = Case("real", name, inputs[0].name, body, inputs, **more)
    yield forward
    if trained:
        yield replace(forward, operator=f"{name}_bwd", trained=trained)


def _bf16(*shape: int) -> Random:
    return Random(shape)


def _f32(*shape: int) -> Random:
    return Random(shape, F32)


def _below(bound: int, *shape: int, dtype: torch.dtype = torch.int64) -> Random:
    return Random(shape, dtype, (0, bound))


def _nhwc(*shape: int) -> Random:
    return Random(shape, strides=channels_last(shape))


def _rms(x: Any, w: Any) -> Any:
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def _add_rms(x: Any, residual: Any, w: Any) -> Any:
    total = x + residual
    return _rms(total, w), total


def _rotate_halves(x: Any, cos: Any, sin: Any) -> Any:
    a, b = x.chunk(2, -1)
    return torch.cat((a * cos - b * sin, b * cos + a * sin), -1)


def _qk_norm_rope(q: Any, k: Any, wq: Any, wk: Any, cos: Any, sin: Any) -> Any:
    def rotated(x: Any, w: Any) -> Any:
        x = _rms(x, w).transpose(1, 2)
        a, b = x.chunk(2, -1)
        return x * cos + torch.cat((-b, a), -1) * sin

    return rotated(q, wq), rotated(k, wk)


def _interleaved_rope(x: Any, cos: Any, sin: Any) -> Any:
    a, b = x[..., 0::2], x[..., 1::2]
    return torch.stack((a * cos - b * sin, b * cos + a * sin), -1).flatten(-2)


def _geglu(x: Any) -> Any:
    a, b = x.chunk(2, -1)
    return F.gelu(a, approximate="tanh") * b


def _silu_mul(x: Any) -> Any:
    a, b = x.chunk(2, -1)
    return F.silu(a) * b


def _quantize(x: Any, dtype: torch.dtype, top: int) -> Any:
    blocks = x.float().view(x.shape[0], -1, 128)
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-10) / top
    q = (blocks / scale).clamp(-top, top)
    return (q if dtype.is_floating_point else q.round()).to(dtype).view(x.shape), scale


def _dequantize_int4(packed: Any, scales: Any) -> Any:
    shifts = torch.arange(0, 32, 4, device=packed.device, dtype=torch.int32)
    q = ((packed[..., None] >> shifts) & 15).view(packed.shape[0], -1, 128)
    return ((q - 8).to(scales.dtype) * scales[..., None]).flatten(1)


def _distil(student: Any, teacher: Any) -> Any:
    logs = student.float().log_softmax(-1), teacher.float().log_softmax(-1)
    return F.kl_div(*logs, log_target=True, reduction="batchmean")


def _short_conv(x: Any, w: Any) -> Any:
    padded = F.pad(x, (0, 0, 3, 0))
    taps: Any = sum(padded[:, i : i + x.shape[1]] * w[i] for i in range(4))
    return F.silu(taps)


def _language() -> Iterator[Case]:
    yield from _case("rms_typed_out", _rms, _bf16(8192, 3584), _bf16(3584), trained=2)
    yield from _case(
        "sandwich_norm",
        lambda x, h, a, b: _add_rms(_rms(x, a), h, b),
        *[_bf16(8192, 2304)] * 2,
        *[_bf16(2304)] * 2,
        trained=4,
    )
    q, k = _bf16(4, 2048, 32, 128), _bf16(4, 2048, 8, 128)
    weights, angles = [_bf16(128)] * 2, [_bf16(2048, 128)] * 2
    yield from _case("qk_norm_rope", _qk_norm_rope, q, k, *weights, *angles, trained=4)
    yield from _case("interleaved_rope", _interleaved_rope, q, *[_bf16(2048, 1, 64)] * 2, trained=1)
    yield from _case(
        "cached_rope",
        lambda x, table, at: _rotate_halves(x, *table[at].unsqueeze(1).chunk(2, -1)),
        _bf16(8192, 32, 128),
        replace(_bf16(8192, 128), lookups=8192),
        _below(8192, 8192),
    )
    yield from _case("geglu", _geglu, _bf16(8192, 18432), trained=1)
    yield from _case(
        "softcap_loss",
        lambda x, y: F.cross_entropy((30 * torch.tanh(x / 30)).float(), y),
        _bf16(4096, 50257),
        _below(50257, 4096),
        trained=1,
    )
    yield from _case("distil_kl", _distil, *[_bf16(4096, 32000)] * 2, trained=1)
    yield from _case(
        "token_logprobs",
        lambda x, y: x.float().log_softmax(-1).gather(-1, y),
        _bf16(2048, 151936),
        _below(151936, 2048, 1),
        trained=1,
    )
    yield from _case(
        "expert_sum",
        lambda x, w: (x * w.softmax(-1)[..., None]).sum(1),
        _bf16(8192, 8, 2048),
        _bf16(8192, 8),
        trained=2,
    )
    yield from _case(
        "repeat_kv",
        lambda k: k.transpose(1, 2)[:, :, None].expand(-1, -1, 4, -1, -1).flatten(1, 2),
        _bf16(8, 2048, 8, 128),
        trained=1,
    )
    yield from _case("int8_groups", lambda x: _quantize(x, torch.int8, 127), _bf16(8192, 7168))
    yield from _case(
        "fp8_groups",
        lambda x: _quantize(_silu_mul(x), torch.float8_e4m3fn, 448),
        _bf16(8192, 14336),
    )
    packed = _below(2**30, 14336, 512, dtype=torch.int32)
    yield from _case("int4_dequantize", _dequantize_int4, packed, _bf16(14336, 32))
    yield from _case(
        "embed_norm",
        lambda e, p, w, b, i: F.layer_norm(F.embedding(i, e) + p, w.shape, w, b),
        replace(_bf16(30522, 768), lookups=64 * 512),
        _bf16(512, 768),
        *[_bf16(768)] * 2,
        _below(30522, 64, 512),
        trained=4,
    )
    yield from _case(
        "biased_softmax",
        lambda s, bias, mask: (s / 8 + bias + mask).float().softmax(-1).to(s.dtype),
        _bf16(32, 12, 384, 384),
        _bf16(1, 12, 384, 384),
        _bf16(32, 1, 1, 384),
        trained=2,
    )
    scores = _bf16(128, 12, 197, 197)
    yield from _case("vit_softmax", lambda s: (s / 8).softmax(-1), scores, trained=1)
    yield from _case(
        "masked_pool",
        lambda x, m: F.normalize((x * m).sum(1) / m.sum(1).clamp(min=1), dim=-1),
        _bf16(256, 256, 384),
        Random((256, 256, 1), uniform=(0, 1)),
        trained=1,
    )
    yield from _case("short_conv", _short_conv, _bf16(8, 2048, 4096), _bf16(4, 4096), trained=2)
    yield from _case(
        "adaln",
        lambda x, s, t: F.layer_norm(x, x.shape[-1:]) * (1 + s[:, None]) + t[:, None],
        _bf16(128, 256, 1152),
        *[_bf16(128, 1152)] * 2,
        trained=3,
    )


def _batch_norm_relu(x: Any, w: Any, b: Any) -> Any:
    return F.relu(F.batch_norm(x, None, None, w, b, training=True))


def _group_norm_silu(x: Any, w: Any, b: Any) -> Any:
    return F.silu(F.group_norm(x, 32, w, b))


def _channel_norm(x: Any, w: Any, b: Any) -> Any:
    centred = x - x.mean(1, keepdim=True)
    normal = centred * torch.rsqrt(centred.pow(2).mean(1, keepdim=True) + 1e-6)
    return w[:, None, None] * normal + b[:, None, None]


def _response_norm(x: Any, w: Any) -> Any:
    size = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True)
    return w * (x * (size / (size.mean(-1, keepdim=True) + 1e-6))) + x


def _windows(x: Any, w: Any, b: Any) -> Any:
    x = torch.roll(F.layer_norm(x, (96,), w, b), (-3, -3), (1, 2))
    return x.view(-1, 8, 7, 8, 7, 96).permute(0, 1, 3, 2, 4, 5).reshape(-1, 49, 96)


def _focal_loss(x: Any, y: Any) -> Any:
    p, y = torch.sigmoid(x), (y > 0).to(x.dtype)
    loss = F.binary_cross_entropy_with_logits(x, y, reduction="none")
    return (loss * (1 - (p * y + (1 - p) * (1 - y))) ** 2).mean()


def _vision() -> Iterator[Case]:
    for name, body, x, channel in [
        ("bn_nchw", _batch_norm_relu, _bf16(64, 64, 112, 112), 1),
        ("bn_nhwc", _batch_norm_relu, _nhwc(64, 256, 56, 56), 1),
        ("bn_late_nchw", _batch_norm_relu, _bf16(256, 2048, 7, 7), 1),
        ("group_nchw", _group_norm_silu, _bf16(16, 320, 64, 64), 1),
        ("group_vae", _group_norm_silu, _bf16(1, 128, 512, 512), 1),
        ("channel_norm", _channel_norm, _bf16(128, 96, 56, 56), 1),
        ("swin_windows", _windows, _bf16(128, 56, 56, 96), 3),
    ]:
        yield from _case(name, body, x, *[_bf16(x.shape[channel])] * 2, trained=3)
    yield from _case("response_norm", _response_norm, _bf16(64, 28, 28, 768), _bf16(768), trained=2)
    yield from _case(
        "squeeze_excite",
        lambda x: x * torch.sigmoid(x.mean((2, 3), keepdim=True)),
        _bf16(128, 672, 14, 14),
        trained=1,
    )
    yield from _case(
        "pixel_shuffle",
        lambda x: F.pixel_shuffle(F.leaky_relu(x), 2),
        _bf16(16, 256, 128, 128),
        trained=1,
    )
    yield from _case(
        "to_planes",
        lambda x, m, s: ((x.permute(0, 3, 1, 2).float() / 255 - m) / s).contiguous(),
        _below(256, 256, 224, 224, 3, dtype=torch.uint8),
        *[_f32(3, 1, 1)] * 2,
    )
    yield from _case(
        "upsample_cat",
        lambda x, y: torch.cat((F.interpolate(x, scale_factor=2), y), 1),
        _bf16(16, 256, 64, 64),
        _bf16(16, 128, 128, 128),
        trained=2,
    )
    image = _nhwc(64, 64, 112, 112)
    yield from _case("relu_max_pool", lambda x: F.max_pool2d(F.relu(x), 3, 2, 1), image, trained=1)
    yield from _case("focal_loss", _focal_loss, *[_f32(8, 49104, 80)] * 2, trained=1)


def _black_scholes(s: Any, k: Any, t: Any) -> Any:
    s, k, t = s.abs() + 1, k.abs() + 1, t.abs() + 0.1
    d = (torch.log(s / k) + 0.065 * t) / (0.3 * t.sqrt())
    paid = k * torch.exp(-0.02 * t) * (1 + torch.erf((d - 0.3 * t.sqrt()) * 0.7071)) / 2
    return s * (1 + torch.erf(d * 0.7071)) / 2 - paid


def _forces(p: Any) -> Any:
    d = p[:, None] - p[None]
    return (d * (d.pow(2).sum(-1, keepdim=True) + 0.01).rsqrt().pow(3)).sum(1)


def _momentum_steps(*tensors: Any) -> Any:
    half = len(tensors) // 2
    return torch._foreach_add(torch._foreach_mul(tensors[:half], 0.9), tensors[half:], alpha=0.1)


def _other() -> Iterator[Case]:
    yield from _case("black_scholes", _black_scholes, *[_f32(1 << 24)] * 3, trained=3)
    yield from _case("black_scholes", _black_scholes, *[Random((1 << 23,), torch.float64)] * 3)
    yield from _case(
        "jacobi",
        lambda u: (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4,
        _f32(8192, 8192),
        trained=1,
    )
    points = _f32(8192, 3)
    yield from _case("distances", lambda p: (p[:, None] - p[None]).pow(2).sum(-1).sqrt(), points)
    yield from _case("forces", _forces, points)
    yield from _case("standardize_table", lambda x: (x - x.mean(0)) / x.std(0), _f32(2_000_000, 13))
    yield from _case("both_sums", lambda x: (x.sum(0), x.sum(1), x.abs().amax()), _f32(8192, 8192))
    yield from _case(
        "cast_transpose",
        lambda x: (x.bfloat16(), x.t().contiguous().bfloat16(), x.abs().amax()),
        _f32(8192, 4096),
    )
    yield from _case("momentum_list", _momentum_steps, *map(_f32, _LIST_SIZES * 24))
    yield from _case(
        "gradient_norm",
        lambda *gradients: torch.stack([x.norm() for x in gradients]).norm(),
        *map(_f32, _LIST_SIZES * 12),
    )


def _sample(logits: Any, noise: Any, temperature: Any) -> Any:
    return (torch.softmax(logits.float() / temperature[:, None], -1) / noise).argmax(-1)


def _decode(n: int) -> Iterator[Case]:
    yield from _case("decode_add_rms", _add_rms, *[_bf16(n, 8192)] * 2, _bf16(8192))
    yield from _case("decode_silu_mul", _silu_mul, _bf16(n, 28672))
    heads, weights = (_bf16(n, 1, 32, 128), _bf16(n, 1, 8, 128)), [_bf16(128)] * 2
    yield from _case("decode_qk_norm_rope", _qk_norm_rope, *heads, *weights, *[_bf16(1, 128)] * 2)
    logits = _bf16(n, 128256)
    yield from _case("decode_argmax", lambda x: x.argmax(-1), logits)
    noise, temperature = Random(logits.shape, F32, (0.01, 2)), Random((n,), F32, (0.5, 2))
    yield from _case("decode_sample", _sample, logits, noise, temperature)


def _liger(name: str, *options: Any, **keywords: Any) -> dict[str, Body]:
    return {"liger": lambda *xs: imported(_LIGER, f"liger_{name}")(*xs, *options, **keywords)}


def _fla(path: str, *options: Any) -> dict[str, Body]:
    module, _, name = f"fla.{path}".rpartition(".")
    return {"fla": lambda *xs: imported(module, name)(*xs, *options)}


def _streams_out(x: Any, y: Any, post: Any, mix: Any) -> Any:
    return ((mix[..., None] * x[:, :, None]).sum(3) + post[..., None] * y[:, :, None]).to(x.dtype)


def _beside_liger() -> Iterator[Case]:
    weight = _bf16(4096)
    peers = _liger("rms_norm", 1e-6, in_place=False)
    yield from _case("liger_rms", _rms, _bf16(16384, 4096), weight, trained=2, peers=peers)
    peers = _liger("fused_add_rms_norm", 1e-6, in_place=False)
    rows = [_bf16(8192, 4096)] * 2
    yield from _case("liger_add_rms", _add_rms, *rows, weight, trained=3, peers=peers)
    yield from _case("decode_liger_add_rms", _add_rms, *[_bf16(8, 4096)] * 2, weight, peers=peers)
    yield from _case(
        "liger_modulated_rms",
        lambda x, w, s, t: _rms(x, w) * (1 + s[:, None]) + t[:, None],
        _bf16(8, 2048, 3072),
        _bf16(3072),
        *[_bf16(8, 3072)] * 2,
        trained=4,
        peers=_liger("modulated_rms_norm", in_place=False),
    )
    gates, peers = [_bf16(4096, 14336)] * 2, _liger("swiglu")
    yield from _case("liger_swiglu", lambda a, b: F.silu(a) * b, *gates, trained=2, peers=peers)
    yield from _case(
        "liger_group_norm",
        lambda x, w, b: F.group_norm(x, 32, w, b, 1e-6),
        _bf16(64, 512, 1024),
        *[_bf16(512)] * 2,
        trained=3,
        peers=_liger("group_norm", 512, 32, 1e-6),
    )
    streams, shares = _bf16(4, 1024, 4, 4096), _f32(4, 1024, 4)
    yield from _case(
        "liger_streams_in",
        lambda x, h: (x * h[..., None]).sum(2).to(x.dtype),
        streams,
        shares,
        trained=2,
        peers=_liger("mhc_pre"),
    )
    inputs = streams, _bf16(4, 1024, 4096), shares, _f32(4, 1024, 4, 4)
    peers = _liger("mhc_post_res")
    yield from _case("liger_streams_out", _streams_out, *inputs, trained=4, peers=peers)


def _gated_rms(x: Any, z: Any, w: Any) -> Any:
    return (F.rms_norm(x.float(), w.shape, w.float(), 1e-6) * F.silu(z.float())).to(x.dtype)


def _l2_norm(x: Any) -> Any:
    return (x.float() * torch.rsqrt(x.float().square().sum(-1, keepdim=True) + 1e-6)).to(x.dtype)


def _flas_conv(x: Any, w: Any) -> Any:
    return imported("fla.modules.causal_conv1d.ops", "causal_conv1d")(x, w, activation="silu")[0]


def _beside_fla() -> Iterator[Case]:
    peers, weight = _fla("modules.norm.fused_norm_gate.rms_norm_gated", None), _bf16(128)
    rows = [_bf16(262144, 128)] * 2
    yield from _case("fla_gated_rms", _gated_rms, *rows, weight, trained=3, peers=peers)
    rows = [_bf16(256, 128)] * 2
    yield from _case("decode_fla_gated_rms", _gated_rms, *rows, weight, peers=peers)
    heads = _bf16(8, 2048, 16, 128)
    peers = _fla("modules.norm.l2norm.l2norm")
    yield from _case("fla_l2_norm", _l2_norm, heads, trained=1, peers=peers)
    yield from _case(
        "fla_rotary",
        lambda x, cos, sin: _rotate_halves(x, cos[:, None], sin[:, None]),
        _bf16(4, 2048, 32, 128),
        *[_bf16(2048, 64)] * 2,
        trained=1,
        peers=_fla("modules.rotary.ops.rotary_embedding"),
    )
    yield from _case(
        "fla_token_shift",
        lambda x: F.pad(x, (0, 0, 1, -1)) - x,
        _bf16(8, 2048, 2560),
        trained=1,
        peers=_fla("modules.token_shift.ops.token_shift"),
    )
    yield from _case(
        "fla_short_conv",
        lambda x, w: _short_conv(x, w.t()),
        _bf16(8, 2048, 2048),
        _bf16(2048, 4),
        trained=2,
        peers={"fla": _flas_conv},
    )
    yield from _case(
        "fla_chunk_cumsum",
        lambda g: g.float().view(8, -1, 64, 16, 128).cumsum(2).view(g.shape),
        heads,
        peers=_fla("ops.utils.cumsum.chunk_local_cumsum", 64),
    )


def real() -> Iterator[Case]:
    parts = (
        _language(),
        _vision(),
        _other(),
        _decode(1),
        _decode(32),
        _beside_liger(),
        _beside_fla(),
    )
    return (case for part in parts for case in part)
