"""Graphs that are not ordinary: what runs under `aot_eager` runs under us, with eager's values."""

import math

import pytest
import torch
import torch.nn.functional as F
from compiled import assert_same, check, compiled, outcome, randn
from torch import fx
from torch.utils.checkpoint import checkpoint

import fusewright as fw
from fusewright.torch import backend


def test_saved_statistics_are_not_rounded(device):
    def norms(x, w):
        return [
            F.batch_norm(x, None, None, w[0, :1], training=True),
            F.batch_norm(x, x.new_zeros(1), x.new_ones(1), w[1, :1].bfloat16(), training=True),
            F.layer_norm(x.view(1, 2), (2,), w[2].bfloat16()),
            F.group_norm(x.view(1, 1, 2), 1, w[3, :1].bfloat16()),
            F.instance_norm(x.view(1, 1, 2), weight=w[4, :1].bfloat16()),
        ]

    x = torch.tensor([[100], [100.5]], dtype=torch.bfloat16, device=device)
    w = torch.ones(5, 2, device=device, requires_grad=True)
    sum(y.sum() for y in compiled(norms)[0](x, w)).backward()
    assert w.grad.tolist() == [[0, 0], [0, 0], [-1, 1], [0, 0], [0, 0]]


def test_a_number_that_changes_is_rounded_to_meet_16_bits(device):
    def function(x, t):
        return x == t, x != t, x < t, x <= t, x > t, x >= t

    ours, _ = compiled(function)
    x = torch.tensor([0.1, 0.3, 0.7], dtype=torch.bfloat16, device=device)
    for t in (0.1, 0.3, 0.7):
        torch.testing.assert_close(ours(x, t), function(x, t))


def test_a_bound_in_a_tensor_is_rounded_to_meet_16_bits(device):
    x = torch.tensor([0.1, 0.3, 0.7], dtype=torch.bfloat16, device=device, requires_grad=True)
    bound = torch.tensor(0.3, device=device)
    check(lambda x, t: (x.clamp(max=t), x.maximum(t), x.where(x > t, 0)), x, bound, rtol=0, atol=0)


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16])
def test_a_float_number_has_the_default_type(default, device):
    def function(i):
        return i == 16777217.0, i > 16777216.5, i * 1.0, i / 1, i.clamp(min=0.5) == 16777217

    torch.set_default_dtype(default)
    try:
        check(function, torch.tensor([16777217, 16777216], device=device), rtol=0, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_numbers_do_not_pass_through_f32(device):
    def function(x):
        whole = torch.arange(-1.5, 2.5, dtype=torch.int64, device=x.device)
        tenths = torch.arange(0.1, 4, dtype=torch.float64, device=x.device)
        return whole + 0, tenths + x, torch.where(x > 0, 0.1, x), x.new_full((4,), 0.1) + x

    check(function, randn(4, dtype=torch.float64, device=device, grad=False), rtol=0, atol=0)


_shared = []


@torch.library.custom_op("fusewright_tests::wait", mutates_args=())
def _wait() -> None:
    """Stands for another stream, which reads and then writes a buffer before it lets us go on."""
    _shared.append(fw.stats().launches)
    _shared[0].fill_(10)


_wait.register_fake(lambda: None)
fx.has_side_effect(torch.ops.fusewright_tests.wait.default)


def test_nothing_moves_across_a_side_effect():
    def function(x, buffer):
        a, early = x.sin() @ x, buffer * 2
        torch.ops.fusewright_tests.wait()
        return a, x + buffer, early + 1, buffer * 2

    x, buffer = torch.zeros(2, 2), torch.ones(2, 2)
    _shared[:] = [buffer]
    _, *results = compiled(function, fullgraph=True)[0](x, buffer)
    assert [y[0, 0] for y in results] == [10, 3, 20]


@pytest.mark.cuda
def test_a_buffer_is_read_after_the_wait_for_another_stream():
    """The stream is an argument: Dynamo's own current stream never waits for a `cuda.Event`."""

    def function(x, buffer, event, stream):
        a = x.sin() @ x
        event.wait(stream)
        return a, x + buffer

    x, buffer = torch.zeros(2, 2, 2, device="cuda")
    (ours, _), event, stream = compiled(function), torch.cuda.Event(), torch.cuda.current_stream()
    for value in (1, 2):  # The first call compiles, which takes longer than the other stream.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            buffer.fill_(value)
            event.record()
        assert ours(x, buffer, event, stream)[1].tolist() == [[value] * 2] * 2


def test_axes_of_extent_one_have_eagers_strides(device):
    def function(x):
        y = (x - 0.5) / 0.3
        return y, F.conv2d(y, x.new_ones(4, 1, 3, 3)), x[:1, :, :, :1].mT.exp()

    x = randn(2, 6, 6, 1, device=device, grad=False).permute(0, 3, 1, 2)
    got = compiled(function)[0](x)
    assert [y.stride() for y in got] == [y.stride() for y in function(x)]


@pytest.mark.parametrize("grad", [False, True])
def test_two_results_are_two_objects(grad):
    def function(x):
        y = x + 1
        return y, y.t().t(), y.view(2, 3), y.detach()

    results = compiled(function)[0](randn(2, 3, grad=grad))
    assert len(set(map(id, results))) == 4


def test_a_result_is_never_its_input(device):
    def function(x):
        return (
            x * 1,
            x + 0,
            F.pad(x, (0, 0)),
            torch.cat([x]),
            x.flip(0).flip(0),
            x.roll(0),
            x.repeat(1),
        )

    x = torch.zeros(3, device=device)
    for y in compiled(function)[0](x):
        assert y.add_(5).tolist() == [5, 5, 5]
    assert x.tolist() == [0, 0, 0]


@pytest.mark.parametrize("budget", [1, 0])
def test_a_backward_sees_an_input_as_it_was_before_it_changed(budget):
    def function(x, b):
        y = x * b.clone()
        b.add_(1)
        return y

    with torch._functorch.config.patch(activation_memory_budget=budget):
        check(function, randn(2), torch.tensor([2.0, 3.0]))


@pytest.mark.parametrize("budget", [0, 0.1])
def test_no_memory_budget_draws_a_mask_again(budget):
    def function(x):
        return F.dropout(x, 0.5) * (torch.rand_like(x) < 0.5)

    x = torch.ones(256, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = compiled(function)[0](x)
        y.sum().backward()
    assert torch.equal(x.grad, y)


def test_a_draw_inside_a_checkpoint_is_repeated(device):
    def dropped(x):
        return x.sin() * (torch.rand_like(x) < 0.5) * x.new_empty(64, 1).bernoulli_(0.5)

    x = randn(64, 8, device=device)
    y = compiled(lambda x: checkpoint(dropped, x, use_reentrant=False), fullgraph=True)[0](x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, x.cos() * (y != 0))


def test_a_window_is_not_written_while_one_that_overlaps_it_is_still_read():
    def function(written, read):
        doubled = written * 2
        result = doubled @ doubled + read
        written.mul_(3)
        return result

    outcomes = []
    for own in compiled(function)[0], function:
        whole = torch.arange(30.0).view(5, 6)
        outcomes.append((own(whole[:4, :4], whole[1:, 1:5]), whole))
    torch.testing.assert_close(*outcomes)


def test_a_dynamic_backward_gives_an_axis_of_extent_1_its_stride():
    def function(x):
        return x.permute(0, 3, 1, 2).sin().lgamma()

    ours, report = compiled(function, dynamic=True)
    assert_same(function, ours, [randn(2, 1, 3, 4)], rtol=1e-3, atol=1e-3)
    assert not report.graphs[1].failures


def test_sizes_may_pass_through_floats():
    def function(x):
        n = x.shape[-1]
        halved = F.interpolate(x, scale_factor=0.5)
        return halved + 1, x.topk(math.ceil(n / 4)).values * n**-0.5, x[..., : int(n * 0.7)] * 2

    ours, _ = compiled(function, fullgraph=True)
    for length in (4, 6, 10):
        assert_same(function, ours, [randn(2, 3, length)])


def test_a_jagged_tensor_is_computed_as_its_values():
    def function(x):
        return F.layer_norm(x.sin() * 2, (3,))

    x = torch.nested.nested_tensor([torch.randn(n, 3) for n in (2, 5)], layout=torch.jagged)
    torch.testing.assert_close(compiled(function)[0](x).values(), function(x).values())


def layer(x, w):
    return (F.layer_norm(x @ w, (3,)).tanh().view(6, 1).t() @ x.view(6, 1)).exp() * x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_backward_takes_gradients_that_have_no_memory(dtype):
    ours, _ = compiled(layer)
    x, w = randn(2, 3, dtype=dtype), randn(3, 3, dtype=dtype)
    torch.sgn(ours(x, w)).sum().backward()
    assert not x.grad.any() and not w.grad.any()
    if dtype is torch.float32:
        with torch._functorch.config.patch(donated_buffer=False):
            ours, _ = compiled(layer)
            got = torch.autograd.functional.jacobian(ours, (x, w), vectorize=True)
        wanted = torch.autograd.functional.jacobian(layer, (x, w))
        torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-4)


def test_a_hook_may_hand_back_what_was_saved_in_another_layout():
    inputs = randn(2, 3), randn(3, 3)
    ours, _ = compiled(layer)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.t().contiguous(), torch.t):
        got = outcome(ours, inputs)
    torch.testing.assert_close(got, outcome(layer, inputs))


@pytest.mark.parametrize("broken", ["rewrite", "split_joint_graph", "region"])
def test_what_we_fail_on_runs_in_pytorch(broken, monkeypatch, caplog):
    def fail(*_, **__):
        raise fw.Error("broken")

    if broken == "region":
        monkeypatch.setattr(backend.jitted.JittedRegion, "jit", lambda *_: fail)
    else:
        monkeypatch.setattr(backend, broken, fail)
    ours, report = compiled(layer)
    inputs = randn(2, 3), randn(3, 3)
    for _ in range(2):
        torch.testing.assert_close(outcome(ours, inputs), outcome(layer, inputs))
    assert "broken" in str(report) and "PyTorch runs" in caplog.text
    caplog.clear()


def test_inputs_are_written_in_the_programs_order(device):
    def function(old, current, a, b, c, d):
        old.copy_(current)
        current.mul_(3)
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept)
        c.add_(1)
        d.copy_(c)
        return c.sum(), (kept @ kept) * c

    check(function, *(randn(3, device=device, grad=False) for _ in range(6)))


def enlarged(x):
    return F.interpolate(x.sin(), scale_factor=2, mode="linear")


def test_resampling_works_under_transforms_and_checkpoints():
    def function(x):
        gradient = torch.func.grad(lambda x: enlarged(x).square().sum())(x.detach())
        return checkpoint(enlarged, x, use_reentrant=False), gradient

    assert "resample" in str(check(function, randn(1, 2, 3)))


def test_inputs_are_updated_in_inference_mode(device):
    with torch.inference_mode():
        cache, slots = torch.zeros(4, 2, device=device), torch.tensor([1], device=device)
        ours, report = compiled(lambda cache, slots: cache.index_fill_(0, slots.add_(1), 7).sum())
        assert [ours(cache, slots).item() for _ in range(2)] == [14, 28]
    assert not report.graphs[0].left
