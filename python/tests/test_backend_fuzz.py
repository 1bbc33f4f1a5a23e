"""Random programs that write to their inputs and to views, under the back end and under eager.

By default a seeded few run. `FUSEWRIGHT_TEST_PROGRAMS=FIRST:END` runs those seeds.
"""

import os
import random
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from compiled import compiled
from torch.utils.checkpoint import checkpoint  # noqa: F401

from fusewright.torch.backend import channels_last, products, reuse

SEEDS = range(*map(int, os.environ.get("FUSEWRIGHT_TEST_PROGRAMS", "0:6").split(":")))

VALUES = """
    {a} + {b} | {a} * {b}.sin() | {a}.tanh() | {a} * 1 | {a}.clone() | {a}.contiguous() | {a} / {a}.size(0)
    torch.where({a} > 0.123, {a}, {b}) | torch.zeros_like({a}) | {a}.sum({d}) | {a}.mean({d}, True)
    {a}.softmax({d}) | {a}.cumsum({d}) | F.layer_norm({a}, {a}.shape[-1:]) | {a}.flip({d})
    {a} @ {b}.t() | {a}.t() @ {b} | {a}.erfc().lgamma() | torch.cat([{a}, {b}], {d}) | {a}.roll(1, {d})
    F.pad({a}, (1, -1)) | {a}[i] | {a}.index_select({d}, i) | {a}.gather(0, i[:, None])
    {a}.t() | {a}[1:] | {a}[..., ::2] | {a}[1] | {a}[:, 2] | {a}.view(-1) | {a}.reshape(-1, 2) | {a}[None]
    {a}.detach() | {a}.diagonal() | {a}.chunk(2, {d})[1] | {a}[:1].expand_as({b})
    ({a} @ v1.diag()).sin() * {c} | ({a} * {c}).cos() @ v1.diag() + {b} | excited({a}, v1.diag())
    checkpoint(excited, {a}, v1.diag(), use_reentrant=False) | after_a_break({a}) | {a}.amax({d}, True)
    F.cross_entropy({a}[:3], i, reduction="none") | {a}.log_softmax({d}) | {a}.var({d}, keepdim=True)
    F.batch_norm({a}, v2[0], v2[1].exp(), v1, training=True) | F.embedding(i, {a}) | {a}.sort({d})[0]
    F.max_pool1d({a}, 2, 1) | F.avg_pool1d({a}, 3, 1, 1) | {a}.unfold({d}, 2, 2).sum(-1) | {a}.tril()
    torch.stack([{a}, {b}], {d}).flatten(-2) | {a}.repeat(2, 1) | {a}.unbind({d})[1] | {a}.expand(2, -1)
    torch.cond({b}.sum() > 0.123, torch.sin, torch.cos, ({a},)) | {a} * {b}.flatten()[0].item()
    convolved({a}, v1) | convolved({a}, v1).relu() | convolved({a}.sin(), v1) + {a} | F.group_norm({a}, 2)
    {a}.flatten(2).mT | {a}.split(1, 1)[1] | F.adaptive_avg_pool2d({a}, 1) | F.max_pool2d({a}, 2, 1)
"""
WRITES = """
    {a}.add_({b}) | {a}.mul_(0.5) | {a}.copy_({b}) | {a}.zero_() | {a}.sin_() | {a}[1].add_(1)
    {a}[1:3] = {b}[:2] | {a}[:, 0] = {b}[:, 1] | {a}[i] = {b}[:3] | {a}.index_copy_(0, i, {b}[:3])
    {a}.index_add_(0, i // 2, {b}[:3]) | {a}[{a} > 0.123] = 2 | torch._foreach_mul_([{a}, {b}], 1.5)
    {a}.lerp_({b}, 0.25) | {a}.clamp_(max={c}) | {a}.masked_fill_({b} > 0.123, {c}) | {a}.relu_()
    {a}.copy_({a}.flip({d})) | {a}.copy_({a}.softmax({d})) | {a}.sub_({a}.mean({d}, True)) | {a}.tril_()
    {a}.scatter_(0, i[:, None], {c}) | {a}.diagonal().fill_({c}) | {a}[::2].neg_() | {a}.detach().mul_({c})
    {a}.copy_({a}.roll(1, {d})) | {a}.cumsum_({d}) | {a}.copy_({a} @ v1.diag()) | {a}.addcmul_({b}, {b})
"""


def forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split("|")]


class Setting(NamedTuple):
    trains: bool
    dynamic: bool
    lengths: tuple[int, ...]
    width: int
    shares_memory: bool
    """Whether the inputs that are written to are overlapping views of one tensor."""

    @classmethod
    def of(cls, seed):
        dynamic = seed % 3 == 2
        lengths, width = ((70, 261), 36) if seed % 7 == 6 else ((6, 9), 4)
        return cls(seed % 2 == 1, dynamic, lengths[: 1 + dynamic], width, seed % 5 == 4)


def excited(x, w):
    y = F.silu(x.sin())
    return y * (y.mean(0) @ w)


def convolved(x, w):
    image = x if x.ndim == 4 else x.reshape(1, 2, -1, 2)
    return F.conv2d(image, w[:4].repeat(9).view(2, 2, 3, 3) / 4, w[:2], padding=1)


def after_a_break(x):
    torch._dynamo.graph_break()
    return x


def inputs_for(setting, length, device):
    """Two that may want gradients, three to write to, and indices."""
    generator, width = torch.Generator().manual_seed(length), setting.width

    def drawn(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64).to(device)

    trained = [x.requires_grad_(setting.trains) for x in (drawn(length, width), drawn(width))]
    whole = drawn(length + 1, width + 2)
    first = whole[:-1, :width] if setting.shares_memory else drawn(length, width)
    buffers = first, drawn(width, length).t(), whole[1:, 1:-1]
    return [*trained, *buffers, torch.tensor([3, 0, 2], device=device)]


def defined(lines, results):
    source = "\n    ".join(["def program(v0, v1, v2, v3, v4, i):", *lines, f"return {results},"])
    exec(source, scope := dict(globals()))  # noqa: S102
    return scope["program"], source


def memory(x):
    return x.untyped_storage().data_ptr()


def outcome(program, *arguments):
    inputs = inputs_for(*arguments)
    results = program(*inputs)
    if trained := [
        y.t().sin().sum() if y.ndim == 2 else y.sum() for y in results if y.requires_grad
    ]:
        sum(trained).backward()
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs[:2]]
    storages = list(map(memory, [*inputs, *results]))
    shared = torch.tensor(list(map(storages.index, storages)))
    return results, [x._base if x._is_view() else x for x in inputs], gradients, shared


def is_defined(lines, names, a, b, setting):
    """Whether eager runs it. A write from or to memory that overlaps has no defined result."""
    try:
        for length in setting.lengths:
            values, *_ = outcome(defined(lines, ", ".join(names))[0], setting, length, "cpu")
            if not all(0 < x.numel() < 12 * length**2 and (x.abs() < 1e4).all() for x in values):
                return False
    except (RuntimeError, IndexError, ValueError):
        return False
    a, b = values[a], values[b]
    is_write = not lines[-1].startswith(f"{names[-1]} = ")
    return not is_write or (memory(a) != memory(b) and 0 not in a.stride())


def generate(seed, setting):
    draw = random.Random(seed)
    lines, names, count = [], [f"v{at}" for at in range(5)], draw.randint(5, 14)
    while len(lines) < count:
        a, b = (draw.choice([*range(len(names)), -1, -1, -2]) % len(names) for _ in range(2))
        is_write = draw.random() < 0.4
        form = draw.choice(forms(WRITES if is_write else VALUES))
        line = form.format(
            a=names[a], b=names[b], c=draw.choice([1.5, -0.5]), d=draw.choice([0, -1])
        )
        more = [] if is_write else [f"v{len(names)}"]
        line = " = ".join([*more, line])
        if is_defined([*lines, line], names + more, a, b, setting):
            lines, names = [*lines, line], names + more
    return defined(lines, ", ".join([names[-1], *draw.sample(names, 3)]))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_has_eagers_effects(seed, device, monkeypatch):
    monkeypatch.setattr(reuse, "MIN_BYTES", 1)
    monkeypatch.setattr(products, "DEVICES", (device,))
    monkeypatch.setattr(channels_last, "_DTYPES", (torch.float64,))
    setting = Setting.of(seed)
    program, source = generate(seed, setting)
    print(source)

    def assert_as_eager(function):
        for length in setting.lengths:
            got, wanted = (outcome(own, setting, length, device) for own in (function, program))
            torch.testing.assert_close(got, wanted)

    try:
        assert_as_eager(compiled(program, dynamic=setting.dynamic)[0])
    except Exception:
        torch._dynamo.reset()
        try:
            assert_as_eager(torch.compile(program, backend="aot_eager", dynamic=setting.dynamic))
        except Exception:  # noqa: BLE001
            pytest.skip("PyTorch's own tracing gets it wrong")
        raise
