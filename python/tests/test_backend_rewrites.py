"""What the back end changes around the operations that stay with PyTorch."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from compiled import assert_same, check, compiled, left, outcome, randn
from torch.utils._python_dispatch import TorchDispatchMode

import fusewright as fw
from fusewright.torch.backend import attention, interleaving, products


class Calls(TorchDispatchMode):
    """Records the arguments of one operation while compiled code runs."""

    def __init__(self, *operations):
        super().__init__()
        self.operations, self.arguments = operations, []

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket in self.operations:
            self.arguments.append(args)
        return func(*args, **(kwargs or {}))


def causal(q, length=6):
    positions = torch.arange(length, device=q.device)
    return positions[:, None] >= torch.arange(6, device=q.device)


def overwritten_through_a_view(q):
    mask = causal(q)
    mask.view_as(q[0, 0, :, :6])[0].logical_or_(q[0, 0, 0, :6] > -9)
    return mask


def assigned_to(q):
    mask = causal(q)
    mask[0, 3] = True
    return mask


MASKS = {
    "causal": (causal, "causal"),
    "additive": (lambda q: torch.where(causal(q), 0, -math.inf).expand(2, 1, 6, 6), "causal"),
    "open": (lambda q: torch.zeros(1, 6, device=q.device), "none"),
    "first row only": (lambda q: causal(q, 1), "kept"),
    "window": (lambda q: causal(q).triu(-2), "kept"),
    "bias": (lambda q: causal(q).float(), "kept"),
    "from an input": (lambda q: causal(q) & (q[0, 0, 0, :6] > -9), "kept"),
    "random": (lambda q: torch.rand(6, 6, device=q.device) < 2, "kept"),
    "overwritten": (overwritten_through_a_view, "kept"),
    "assigned to": (assigned_to, "kept"),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_dropped_only_if_it_is_constant_and_plain(name, device):
    mask_for, expected = MASKS[name]
    found = []

    def backend(module, _):
        attention.drop_plain_masks(module)
        call = module.graph.output_node().all_input_nodes[0]
        found.append("kept" if call.args else "causal" if "is_causal" in call.kwargs else "none")
        return module

    def function(q):
        return F.scaled_dot_product_attention(q, q, q, mask_for(q), scale=0.3)

    torch._dynamo.reset()
    q = randn(2, 3, 6, 8, device=device, grad=False)
    torch.testing.assert_close(torch.compile(function, backend=backend)(q), function(q))
    assert found == [expected]


def test_a_causal_mask_is_never_made(device):
    def function(q):
        return F.scaled_dot_product_attention(q, q, q, attn_mask=causal(q))

    report = check(function, randn(2, 3, 6, 8, device=device), rtol=1e-4, atol=1e-4)
    assert report.graphs[0].regions == []


def test_a_mask_is_dropped_in_inference_mode(device):
    def function(q):
        return F.scaled_dot_product_attention(q, q, q, causal(q))

    with torch.inference_mode():
        assert check(function, randn(2, 3, 6, 8, device=device, grad=False)).graphs[0].regions == []


def test_what_pytorch_reads_twice_is_made_once(device):
    def function(x, w):
        return x @ w.cos() @ w.cos() @ (w + 1) @ (w + 2), w.cos()

    inputs = [randn(4, 4, device=device, grad=False) for _ in range(2)]
    fused = [name for region in check(function, *inputs).graphs[0].regions for name in region]
    assert sorted(fused) == ["add", "add", "cos", "cos"]


def test_chains_of_views_reach_pytorch_with_their_offsets(device):
    def function(x, w):
        y = (x * 2).view(3, 2, 4)[1:].transpose(0, 1)[1]
        return (y @ w[1:, 2:].t())[:, 1:].unsqueeze(0).sort().values

    x, w = (randn(7, 6, device=device, grad=False)[at:] for at in (3, 1))
    torch.testing.assert_close(compiled(function)[0](x, w), function(x, w))


@pytest.fixture
def padding_everything(device, monkeypatch):
    monkeypatch.setattr(products, "DEVICES", (device,))
    monkeypatch.setattr(products, "_MIN_EXTENT", 1)
    monkeypatch.setattr(products, "_MIN_MULTIPLIES", 1)
    monkeypatch.setattr(products, "_MIN_INTERLEAVED_ROWS", 1)
    monkeypatch.setattr(interleaving, "_MIN_ROWS", 1)


def test_a_padded_product_can_be_changed_in_place(device, padding_everything):
    ours, _ = compiled(lambda a, b: a.t() @ b)
    inputs = [randn(4, n, device=device, dtype=torch.float16) for n in (5, 8)]
    assert_same(
        lambda a, b: a.t() @ b * 2, lambda a, b: ours(a, b).mul_(2), inputs, rtol=4e-3, atol=4e-3
    )


def test_padding_adds_no_guard_on_a_dynamic_length(device, padding_everything):
    ours, report = compiled(lambda x, w: x @ w)
    for length in (8, 5):
        x, w = (
            randn(*shape, device=device, dtype=torch.float16, grad=False)
            for shape in [(length, 8), (8, 11)]
        )
        torch._dynamo.mark_dynamic(x, 0)
        torch.testing.assert_close(ours(x, w), x @ w, rtol=4e-3, atol=4e-3)
    assert [graph.regions for graph in report.graphs] == [[("constant_pad_nd",), ("clone",)]]


@pytest.mark.parametrize("width", [16, 13])
def test_a_large_product_gets_aligned_rows(width, device, padding_everything):
    shapes = (5, width), (11, width), (11,)
    inputs = [randn(*shape, device=device, dtype=torch.float16) for shape in shapes]
    ours, _ = compiled(lambda *xs: F.linear(*xs), fullgraph=True)
    (got,), (wanted,) = assert_same(F.linear, ours, inputs, rtol=4e-3, atol=4e-3)
    assert got.stride() == wanted.stride()
    with Calls(torch.ops.aten.mm, torch.ops.aten.addmm) as calls:
        outcome(ours, inputs)
    assert len(calls.arguments) == 3
    for *_, a, b in calls.arguments:
        assert (max(a.stride()) % 8, max(b.stride()) % 8, b.shape[1] % 8) == (0, 0, 0)


@pytest.mark.parametrize(("width", "has_bias"), [(16, False), (13, True)])
def test_inference_stores_unaligned_logits_once(width, has_bias, device, padding_everything):
    shapes = [(19, width), (139, width), (139,)][: 2 + has_bias]
    inputs = [randn(*shape, device=device, dtype=torch.float16, grad=False) for shape in shapes]
    ours, report = compiled(lambda *xs: F.linear(*xs), fullgraph=True)
    (got,), _ = assert_same(F.linear, ours, inputs, rtol=4e-3, atol=4e-3)
    assert got.is_contiguous() and len(report.graphs[0].regions) == has_bias
    with Calls(torch.ops.aten.bmm) as calls:
        ours(*inputs)
    a, b = calls.arguments[0]
    assert {n % 8 for n in (*a.stride()[:2], b.stride(0), b.stride(2), b.shape[2])} == {0}


def test_an_interleaved_product_fills_every_element(device, padding_everything):
    for rows, columns in itertools.product((3, 8, 21), (9, *range(137, 144))):
        a, b = (torch.randint(-9, 9, (n, 5), device=device).double() for n in (rows + 1, columns))
        assert torch.equal(interleaving.multiply(a[1:], b.t()), a[1:] @ b.t())


def test_a_convolutions_bias_is_added_and_summed_in_our_regions(device, padding_everything):
    inputs = [randn(*shape, device=device) for shape in [(2, 3, 5, 5), (4, 3, 3, 3), (4,)]]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        report = check(lambda *xs: F.conv2d(*xs).relu(), *inputs, rtol=1e-4, atol=1e-4)
    regions = [graph.regions for graph in report.graphs]
    assert regions == [[("add", "relu")], [("threshold_backward", "sum")]]


def test_a_convolution_gets_its_images_in_the_layout_of_its_weight(device, padding_everything):
    def function(x, w):
        return F.conv2d(F.group_norm(x.contiguous(), 2), w).contiguous().sin()

    x, w = (randn(n, 3, 3, 4, device=device).permute(0, 3, 1, 2) for n in (2, 6))
    ours, _ = compiled(function)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_same(function, ours, [x, w], rtol=1e-3, atol=1e-4)
    with Calls(torch.ops.aten.convolution, torch.ops.aten.convolution_backward) as calls:
        outcome(ours, [x, w])
    assert [tensor.stride(1) for own in calls.arguments for tensor in own[:2]] == [1] * 4


@pytest.mark.parametrize("converts", [True, False])
def test_images_are_channels_last_only_between_convolutions(converts, device, padding_everything):
    def function(x, w):
        y = F.conv2d(x, w, padding=1).relu()
        first, _ = torch.cat([F.conv2d(y, w, padding=1) + y, y], 1).chunk(2, 1)
        return y, y[:, 1:], first.sort(1).values.view(2, -1), y.view(2, -1).sin()

    # Small whole numbers are exact in every kernel.
    x, w = (
        torch.randint(-2, 3, shape, device=device).float().requires_grad_()
        for shape in [(2, 3, 4, 5), (3, 3, 3, 3)]
    )
    ours, report = compiled(function, {"channels_last": converts})
    got, wanted = assert_same(
        function, ours, [x + torch.arange(3, device=device)[:, None, None], w], rtol=1e-2, atol=1e-1
    )
    assert [y.stride() for y in got] == [y.stride() for y in wanted]
    assert got[0].untyped_storage().data_ptr() == got[1].untyped_storage().data_ptr()
    assert set(left(report)) == {"convolution", "convolution_backward", "sort"}
    with Calls(torch.ops.aten.convolution, torch.ops.aten.convolution_backward) as calls:
        _, gradients, _ = outcome(ours, [x, w])
    assert [x.stride(1) == 1 for own in calls.arguments for x in own[:2]] == [converts] * 8
    assert all(gradient.is_contiguous() for gradient in gradients)


def test_cross_entropy_saves_its_logits_and_no_other_matrix(device):
    ours, report = compiled(lambda x, labels: F.cross_entropy(x.float(), labels))
    x = randn(8, 40, device=device, dtype=torch.bfloat16)
    before = fw.stats().launches
    loss = ours(x, torch.arange(8, device=device))
    assert fw.stats().launches - before <= 2  # One pass over the logits, and the mean.
    saved = [kept.data_ptr() for kept in loss.grad_fn.saved_tensors if kept.numel() > 8]
    assert saved == [x.data_ptr()]
    assert left(report) == {}


@pytest.mark.parametrize("grad", [True, False])
def test_a_label_out_of_range_is_an_error(grad):
    ours, _ = compiled(lambda x, labels: F.cross_entropy(x, labels))
    for label in (-1, 3, 2**32):
        with pytest.raises(RuntimeError, match="out of bounds"):
            ours(randn(2, 3, grad=grad), torch.tensor([0, label]))
