"""Every lowering gives eager's values and gradients. Many share a graph, since tracing is slow."""

import pytest
import torch
import torch.nn.functional as F
from compiled import assert_same, check, compiled, left, randn

from fusewright.torch.backend import limits, reuse


def arithmetic(x, y, w):
    positive = x.abs() + 0.5
    unary = "ceil cos erf exp exp2 expm1 floor neg round sign sin tanh trunc sigmoid relu"
    return [
        *(getattr(torch, name)(x) for name in unary.split()),
        *(
            getattr(torch, name)(positive)
            for name in ["log", "log1p", "log2", "reciprocal", "rsqrt", "sqrt"]
        ),
        x.add(y, alpha=2) - 3 * x.sub(w, alpha=0.5),
        torch.rsub(x, y, alpha=3) / positive + (2 - x) / 3,
        positive**y + x**3 + 2**x,
        x.detach().div(y.detach(), rounding_mode="floor") + x % 0.75,
        torch.minimum(x, y) * torch.maximum(x, w),
        x.clamp(-0.5, 0.5) + x.clamp(min=y) + x.clamp_min(0.1) + x.clamp_max(0.2),
        torch.where(x > y, x, 2.0) + x.masked_fill(y <= 0, -1),
        torch.lerp(x, y, 0.3) + torch.addcmul(x, y, w, value=2) + torch.addcdiv(x, y, positive),
        (x / y.detach().trunc()).nan_to_num(1, 2, 3).detach(),
    ]


def activations(x, y, w):
    functions = F.gelu, F.silu, F.mish, F.hardswish, F.hardsigmoid, F.logsigmoid, F.relu6, F.selu
    return [
        *(function(3 * x) for function in functions),
        F.gelu(x, approximate="tanh"),
        F.softplus(x, beta=2, threshold=1),
        F.leaky_relu(x, 0.2),
        F.elu(x, 0.5),
        F.glu(x * y * w),
        F.mse_loss(x, y),
    ]


def integers(x, y, w):
    i, j = (x * 9).long(), (y * 9).int() | 1
    return [
        i // j + i % j - (i & j) * (i ^ 5) + ~j,
        i / j,
        (i << 3) + (j >> 1) + i.div(j, rounding_mode="trunc"),
        (i == j) | (i != 2) & (i < j) ^ (i >= 0),
        torch.logical_and(i, x) | torch.logical_or(i > 3, j.bool().logical_not()).logical_xor(w),
        (x / i).isinf() | x.log().isnan(),
        (i > 0).sum(1) + (i > 5).any(1) + (i > -5).all(-1) + i.argmax(1) * x.argmin(),
        i + torch.arange(6, device=x.device) + torch.arange(20, 2, -3, device=x.device),
        x * torch.arange(0.5, 2, 0.25, device=x.device) + torch.full_like(x, 2) + x.new_ones(6),
    ]


def views(x, y, w):
    a, b = (x * y).split([2, 4], 1)
    updated = x * 2
    updated[1:3] = w
    updated[:, -1] = y[:, 0]
    return [
        torch.cat([b, a.flip(0, 1), x.new_zeros(0)], 1).t().reshape(3, 8) + 1,
        x[1:, None, 1:5].expand(3, 2, 4).permute(2, 0, 1).squeeze() * y[-1, 2],
        F.pad(x, (1, -2, 0, 3), value=4),
        torch.stack(y.unbind(1)[::2]) + 1,
        x.detach()[:, ::2] * 2,
        (x + w).tril(1) + y.triu(),
        updated,
    ]


def reductions(x, y, w):
    z = x * w
    return [
        z.sum() + z.mean() + z.amax() + y.min() + y.detach().prod(),
        z.sum(0) + z.mean(0, dtype=torch.float64) + z.amin(0) + z.logsumexp(0),
        z.var(1, keepdim=True) + z.std(1, correction=0, keepdim=True) + z.norm(dim=1, keepdim=True),
        *torch.var_mean(z, 0),
        *z.detach().max(1),
        *z.detach().min(0, keepdim=True),
        z.cumsum(1) + y.detach().cumprod(0) + (y > 0).cumsum(-1),
        z.softmax(0),
        z.log_softmax(-1),
    ]


def norms(x, y, w):
    image = (x * y).view(2, 6, 2)
    return [
        F.layer_norm(x, (6,), w, y[0]),
        F.layer_norm(x, (4, 6), y, eps=0.1),
        F.rms_norm(x, (6,), w),
        F.group_norm(image, 2, w, y[0]),
        F.batch_norm(image, w.detach(), y[0].detach().abs(), w, y[1]),
        F.batch_norm(image, None, None, w, training=True),
        F.instance_norm(image.transpose(1, 2)),
    ]


def windows(x, y, w):
    image = (x[:, None] * y).view(1, 2, 8, 6)
    return [
        F.max_pool2d(image, 3, 2, 1),
        F.max_pool2d(image[..., 1:, :], (2, 3), (3, 1), ceil_mode=True),
        F.avg_pool2d(image, 3, 2, 1, count_include_pad=False),
        F.adaptive_avg_pool2d(image, (4, 2)),
        F.pad(image, (2, 1, 0, 3), "reflect"),
        F.pad(image, (1, 2, 1, -1), "replicate"),
        F.pixel_shuffle(image.view(1, 4, 4, 6), 2),
        x.roll((1, -2), (0, 1)) + w.repeat(4, 1) + y[:, ::2].repeat_interleave(2, 1),
        x.unfold(1, 3, 2) * 2,
    ]


def resampling(x, y, w):
    image = (x[:, None] * y + w).view(1, 2, 8, 6)
    return [
        F.interpolate(image, scale_factor=2),
        F.interpolate(image, (5, 7), mode="nearest-exact"),
        F.interpolate(image, scale_factor=(2, 1.7), mode="bilinear"),
        F.interpolate(image[0], 9, mode="linear", align_corners=True),
    ]


def indexing(x, y, w):
    rows, columns = torch.arange(3, device=x.device), y.argmax(1, keepdim=True)
    z, updated = x * w, y * 2
    updated[rows - 1] = w
    updated[x > 0] = 3
    return [
        z.log_softmax(1).gather(1, columns) + z.max(1, keepdim=True).values,
        z[rows - 2] + F.embedding(rows // 2, y, padding_idx=1) + x[rows, rows, None],
        z.index_copy(0, rows + 1, y[1:]).scatter(1, columns, 2.0).index_add(0, rows // 2, x[1:]),
        z.index_fill(1, rows, -1.0),
        updated,
        z.topk(2).values,
    ]


def narrow_types(x, y, w):
    q = (x.detach() * 100).to(torch.float8_e4m3fn)
    return [
        q.float() * x * y,
        q.view(torch.uint8) >> 1,
        w.detach().to(torch.float8_e5m2).half() * w,
    ]


def global_pooling(x, y, w):
    image = (x * y).view(1, 2, 2, 6).permute(0, 3, 1, 2)
    angles = w.detach()[:, None] @ w.detach()[None]
    return [F.adaptive_avg_pool2d(image, 1).sigmoid() * image, angles.cos() * w]


def losses(x, y, w):
    target = y.detach().sigmoid()
    return [
        F.binary_cross_entropy_with_logits(x, target, pos_weight=w.detach().abs()),
        F.binary_cross_entropy(x.sigmoid(), target),
        F.kl_div(x.log_softmax(-1), target, reduction="batchmean"),
        F.smooth_l1_loss(x, y) + F.huber_loss(x, y, delta=0.5),
        x.norm(1) + y.norm(3) + w.norm(torch.inf),
    ]


FAMILIES = arithmetic, activations, integers, views, reductions, norms, windows, resampling
FAMILIES += indexing, narrow_types, global_pooling, losses


@pytest.mark.parametrize("function", FAMILIES)
def test_operations_match_eager_and_are_all_fused(function, device):
    shapes = (4, 6), (4, 6), (6,)
    inputs = [randn(*shape, device=device, grad=function is not integers) for shape in shapes]
    report = check(function, *inputs, rtol=1e-4, atol=1e-5)
    assert left(report) == {}


def test_every_form_of_cross_entropy_is_fused(device):
    def losses(x, labels, weight):
        return [
            F.cross_entropy(x, labels),
            F.cross_entropy(x, labels, weight, reduction="none"),
            F.cross_entropy(x[0], labels[0], reduction="sum"),
            F.cross_entropy(x, labels.clamp(min=0), weight, ignore_index=2),
            F.cross_entropy(x.t().reshape(1, 7, 2, 2), labels.view(1, 2, 2), label_smoothing=0.1),
        ]

    labels = torch.tensor([2, -100, 0, 6], device=device)
    report = check(losses, randn(4, 7, device=device), labels, torch.rand(7, device=device))
    assert left(report) == {}


def test_cross_entropys_gradient_sums_no_row_and_takes_the_logits_memory(monkeypatch):
    def loss(x, labels):
        return F.cross_entropy((x @ x).view(60, 30, 2, 1).float(), labels)

    monkeypatch.setattr(reuse, "MIN_BYTES", 1)
    report = check(
        loss, randn(60, 60), torch.ones(60, 2, 1, dtype=torch.long), rtol=1e-3, atol=1e-4
    )
    region = report.graphs[1].functions[0]
    plan = str(region.plan_for("sm_90"))
    assert "sum[1]" not in plan and "bad index" not in plan
    assert len(region._traced_for()._best.reuses) == 1


def test_resampling_that_we_lack_stays_one_operation(device):
    def function(x):
        return F.interpolate(x, scale_factor=1.5, mode="bicubic")

    ours, report = compiled(function)
    assert_same(function, ours, [randn(2, 3, 4, 6, device=device)])
    assert [graph.left.total() for graph in report.graphs] == [1, 1]


def test_a_sum_at_indices_is_kept_in_f32(device):
    ones = torch.ones(1000, 1, dtype=torch.bfloat16, device=device)
    ours, _ = compiled(lambda x: x[:2].neg().add(1).index_add(0, x[:, 0].long(), x))
    assert ours(ones).tolist() == [[0], [1000]]


def test_a_histogram_is_left_to_atomic_additions(device, monkeypatch):
    def sums(x, i):
        rows = x.new_zeros(5, 32).scatter_add(0, i[:, None].expand(x.shape), x)
        return rows.index_add(0, i, x), x[0, :5].index_add(0, i, x[:, 0])

    monkeypatch.setattr(limits, "_ATOMIC_DEVICES", (device,))
    inputs = randn(100, 32, device=device, grad=False), torch.arange(100, device=device) % 5
    report = check(sums, *inputs, rtol=1e-4, atol=1e-4)
    assert report.graphs[0].left == {("index_add", "its rows are too short"): 1}


def test_a_negative_index_wraps_only_where_pytorchs_does():
    table, indices = torch.tensor([[1.0], [2], [3]]), torch.tensor([0, -1])
    assert compiled(lambda x, i: x[i] * 2)[0](table, indices).tolist() == [[2], [6]]
    with pytest.raises(IndexError, match="out of range"):
        compiled(lambda x, i: F.embedding(i, x) * 2)[0](table, indices)
    with pytest.raises(RuntimeError, match="out of bounds"):
        compiled(lambda x, i: x.gather(0, i[:, None]) * 2)[0](table, indices)


def test_a_cache_is_written_in_place_and_a_bad_slot_is_an_error():
    def step(cache, slot, new):
        cache.index_copy_(0, slot, new.sin())
        slot -= 1

    ours, report = compiled(step)
    cache, slot = torch.ones(4, 2), torch.tensor([2])
    ours(cache, slot, torch.zeros(1, 2))
    assert (cache[:, 0].tolist(), slot.item(), left(report)) == ([1, 1, 0, 1], 1, {})
    with pytest.raises(RuntimeError, match="out of range"):
        ours(cache, torch.tensor([4]), torch.zeros(1, 2))
