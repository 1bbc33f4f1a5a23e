"""The suite `scan`. PyTorch has no such operation, so Inductor runs its `associative_scan`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from case import Body, Case, Random, imported
from torch import Tensor
from torch._higher_order_ops.associative_scan import associative_scan

import fusewright as fw

BATCH, CHANNELS = 16, 512


def _combine(first: Any, second: Any) -> tuple[Tensor, Tensor]:
    """Two steps h -> a * h + b as one."""
    return first[0] * second[0], second[0] * first[1] + second[1]


def _step_by_step(a: Tensor, b: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    steps = zip(a.unbind(dim), b.unbind(dim), strict=True)
    products, states = zip(*accumulate(steps, _combine), strict=True)
    return torch.stack(products, dim), torch.stack(states, dim)


def _scan(a: Tensor, b: Tensor) -> Tensor:
    """Along axis 1. The reference takes pieces side by side, and so about 2 sqrt(T) steps."""
    if torch.compiler.is_compiling():
        scanned: Tensor = associative_scan(_combine, (a.float(), b.float()), 1)[1]
        return scanned.to(b.dtype)
    pieces = (-1, math.gcd(a.shape[1], 2 ** (a.shape[1].bit_length() // 2)))
    products, states = _step_by_step(a.unflatten(1, pieces), b.unflatten(1, pieces), 2)
    _, ends = _step_by_step(products[:, :, -1:], states[:, :, -1:], 1)
    starts = torch.cat([torch.zeros_like(ends[:, :1]), ends[:, :-1]], 1)
    return (states + products * starts).flatten(1, 2)


def _hgrn(x: Any, g: Any, **options: Any) -> Any:
    return fw.hgrn(x, g, **options)[0] if isinstance(x, fw.Value) else _scan(g.float().exp(), x)


def _time_last(x: Any, g: Any) -> Any:
    return _hgrn(x.transpose(1, 2), g.transpose(1, 2)).transpose(1, 2)


def _gated_layer(x: Any, forget: Any, output: Any) -> Any:
    gate = forget.sigmoid()
    b = (1 - gate) * x
    h: Any = fw.linear_scan(gate, b, 1)[0] if isinstance(x, fw.Value) else _scan(gate, b)
    return h * F.silu(output)


def _gates(x: Tensor, z: Tensor) -> list[Tensor]:
    return [(1 - z.sigmoid()) * x, F.logsigmoid(z)]


def _fla(name: str) -> Body:
    return lambda x, g: imported("fla.ops.hgrn", name)(x, g)[0]


def _hgrn_cases(name: str, body: Body, x: Random, fla: Body | None) -> tuple[Case, Case]:
    peers = {"pytorch": None, "inductor": body, "fla": fla}
    forward = Case("scan", name, x.name, body, (x, x), peers=peers, transform=_gates)
    # The gradient of `associative_scan` takes memory in the square of the length.
    return forward, replace(forward, peers=peers | {"inductor": None}).with_backward(x)


def scans() -> Iterator[Case]:
    for length in (128 << n for n in range(8)):
        x = Random((BATCH, length, CHANNELS))
        for name, fla in ("chunk", "chunk_hgrn"), ("recurrent", "fused_recurrent_hgrn"):
            yield from _hgrn_cases(name, partial(_hgrn, schedule=name), x, _fla(fla))
    x = Random((BATCH, 4096, CHANNELS))
    peers = {"pytorch": None, "inductor": _gated_layer}
    yield Case("scan", "gated_layer", x.name, _gated_layer, (x, x, x), peers=peers)
    yield from _hgrn_cases("one_sequence", _hgrn, Random((1, 65536, CHANNELS)), _fla("chunk_hgrn"))
    yield from _hgrn_cases("time_last", _time_last, Random((BATCH, CHANNELS, 4096)), None)
    x = Random((BATCH, 4194304), torch.float32)
    yield Case("scan", "cumsum", x.name, lambda x: x.cumsum(-1), (x,))
