import copy

import pytest
import torch
import torch.nn.functional as F
from compiled import assert_same, check, compiled, left, outcome, randn
from torch.utils.checkpoint import checkpoint

import fusewright as fw
from fusewright.torch.backend import Report, cudagraphs, reuse
from fusewright.torch.backend.jitted import JittedRegion


def launches_of(action):
    before = fw.stats().launches
    action()
    return fw.stats().launches - before


def test_the_report_says_what_stayed_with_pytorch_and_why():
    def function(x, w, other):
        return torch.sort((x * 2).tanh() @ w).values + 1, other + 1

    inputs = randn(3, 4, grad=False), randn(4, 4, grad=False), torch.ones(2, dtype=torch.cfloat)
    assert str(check(function, *inputs)).splitlines() == [
        "inference: operations fused: 3, regions: 2, left to PyTorch: 3",
        "  fused: mul, tanh",
        "  fused: add",
        "  left mm: a matrix product",
        "  left sort: not a supported operation",
        "  left add: torch.complex64 is not a supported type",
    ]


@pytest.mark.parametrize(
    "arguments", [{"mode": "fast"}, {"options": {"fast": True}}, {"options": {"cudagraphs": "no"}}]
)
def test_an_unknown_option_is_refused(arguments):
    torch._dynamo.reset()
    with pytest.raises(Exception, match="fusewright: the (mode|option) '.*' (is not one|must be)"):
        torch.compile(lambda x: x + 1, backend="fusewright", **arguments)(torch.ones(2))


@pytest.mark.parametrize("mode", torch._inductor.list_mode_options())
def test_every_standard_mode_is_accepted(mode, device):
    torch._dynamo.reset()
    ours = torch.compile(lambda x: x + 1, backend="fusewright", mode=mode)
    for value in range(3):
        assert ours(torch.full((2,), value, device=device)).tolist() == [value + 1] * 2


def test_the_report_says_why_a_graph_is_not_recorded():
    ours, report = compiled(lambda x: x.sin(), options={"cudagraphs": True})
    outcome(ours, [randn(2)])
    reasons = [graph.not_recorded for graph in report.graphs]
    assert reasons == ["its tensors are not all on one GPU", "its forward is not recorded"]


@pytest.mark.cuda
def test_a_recorded_step_trains_as_eager_does_and_launches_nothing_from_the_host():
    def step(model, x):
        return torch.autograd.grad(model(x).square().sum(), list(model.parameters()))

    layers = torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.GELU()
    model = torch.nn.Sequential(*layers).cuda()
    twin = copy.deepcopy(model)
    ours, report = compiled(twin, options={"cudagraphs": True})
    for _ in range(5):
        x, before = torch.randn(32, 8, device="cuda"), fw.stats().launches
        torch.testing.assert_close(step(ours, x), step(model, x), rtol=1e-3, atol=1e-3)
    assert fw.stats().launches == before
    torch.testing.assert_close(list(twin.buffers()), list(model.buffers()))
    assert [graph.not_recorded for graph in report.graphs] == ["", ""]


@pytest.mark.cuda
def test_a_replay_never_quietly_changes_an_earlier_result():
    ours, _ = compiled(lambda x: x * 2, options={"cudagraphs": True})
    with torch.no_grad():
        for _ in range(3):
            first = ours(torch.tensor([1.0, 2.0], device="cuda"))
        assert ours(torch.tensor([10.0, 20.0], device="cuda")).tolist() == [20, 40]
    assert first.tolist() == [2, 4]


def test_what_a_replay_gives_is_copied_and_keeps_its_views(monkeypatch):
    def record(run, *_, **__):
        def replay(arguments):
            kept[:] = run(arguments)
            return kept

        return replay

    kept = []
    monkeypatch.setattr(cudagraphs, "_obstacle", lambda *_: "")
    monkeypatch.setattr(cudagraphs.cudagraph_trees, "cudagraphify_impl", record)
    ours, _ = compiled(lambda x: (x.exp(), *(x.detach() * 2).split(2)), {"cudagraphs": True})
    x = torch.zeros(4, requires_grad=True)
    y, head, tail = ours(x)
    assert y.data_ptr() != kept[0].data_ptr() and tail.data_ptr() == head.data_ptr() + 8
    y.sum().backward()
    kept[0].zero_()
    assert x.grad.tolist() == [1] * 4


def test_the_profiler_names_each_region():
    ours, _ = compiled(lambda x: x.sin() * 2)
    ours(torch.ones(2))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
        ours(torch.ones(2))
    assert "fusewright::sin_mul" in [event.name for event in trace.events()]


def test_a_region_never_spans_an_operation_that_reads_and_feeds_it(device):
    def function(x, w):
        a, b = x.sin(), w.cos()
        return a + a @ w, b * (x @ b).sum(), (a @ b) * a

    check(function, randn(4, 4, device=device), randn(4, 4, device=device))


def test_a_region_waits_across_an_unrelated_product():
    report = check(lambda x, v, w: F.silu(x @ v) * (x @ w), *(randn(4, 4, grad=False),) * 3)
    assert report.graphs[0].regions == [("silu", "mul")]


def test_readers_of_one_input_share_a_kernel(device):
    ours, _ = compiled(lambda x: (x.sin(), x.cos()))
    assert launches_of(lambda: ours(torch.ones(64, device=device))) == 1


def test_a_layer_norm_is_one_kernel_with_its_residual_and_its_statistics(device):
    ours, _ = compiled(lambda x, r, w, b: F.layer_norm(x + r, (64,), w, b))
    inputs = [randn(*shape, device=device) for shape in [(32, 64), (32, 64), (64,), (64,)]]
    assert launches_of(lambda: ours(*inputs)) == 1


def saved_elements(y, *inputs):
    """Of what the backward keeps besides the inputs, largest first."""
    given = {x.data_ptr() for x in inputs}
    kept = [x.numel() for x in y.grad_fn.saved_tensors if x.data_ptr() not in given]
    return sorted(kept, reverse=True)


def rms(x, w):
    return w * (x.float() * x.float().square().mean(-1, keepdim=True).rsqrt()).to(x.dtype)


SAVES = {
    "two norms": (lambda x, w: rms(rms(x, w) + x, w), [128, 128]),
    "softmax in f32": (lambda x, w: (x + w).float().softmax(-1).to(x.dtype), []),
    "batch norm": (lambda x, w: F.silu(F.batch_norm(x, None, None, w, training=True)), [256, 256]),
    "group norm": (lambda x, w: F.silu(F.group_norm(x, 2, w)), [256, 256]),
    "layer norm": (lambda x, w: F.layer_norm(x, (256,)) * (1 + w), [128, 128]),
}


@pytest.mark.parametrize("name", SAVES)
def test_a_backward_keeps_a_regions_inputs_and_statistics_alone(name):
    function, expected = SAVES[name]
    inputs = randn(128, 256, dtype=torch.bfloat16), randn(256, dtype=torch.bfloat16)
    assert saved_elements(compiled(function)[0](*inputs), *inputs) == expected


def test_a_chain_of_residual_sums_is_not_made_again_from_its_start():
    def function(h, w):
        for _ in range(3):
            h = h + rms(rms(h, 1) @ w, 1)
        return h

    backward = check(function, randn(64, 64), randn(64, 64), rtol=1e-3, atol=1e-3).graphs[1]
    assert max(region.count("add") for region in backward.regions) <= 4


def test_an_activation_that_two_regions_need_is_neither_saved_nor_stored():
    def excited(x, w):
        y = F.silu(x.sin())
        return y * (y.mean(0) @ w)

    x = randn(256, 16)
    ours, report = compiled(excited)
    assert_same(excited, ours, [x, randn(16, 16, grad=False)])
    result = ours(x, randn(16, 16, grad=False))
    saved = result.grad_fn.saved_tensors
    assert [kept.data_ptr() for kept in saved if kept.shape == x.shape] == [x.data_ptr()]
    assert [region.count("sin") for region in report.graphs[1].regions] == [1, 1]


def test_independent_results_and_the_tensors_of_lists_share_a_region(device):
    def function(q, k, *others):
        scaled = torch._foreach_addcmul(others, others, torch._foreach_sqrt(others), [1, 2, 3])
        return q.sin(), k.sum(0), scaled, torch.stack(torch._foreach_norm(others)).norm()

    inputs = [torch.rand(n, 3, device=device, requires_grad=True) for n in range(2, 7)]
    report = check(function, *inputs)
    assert [(len(graph.regions), len(graph.left)) for graph in report.graphs] == [(1, 0)] * 2


def test_outputs_have_eagers_strides(device):
    def function(image, x):
        image, x = image.permute(0, 3, 1, 2), x.t()
        rows = F.layer_norm(x, (3,))  # Row-major in PyTorch, whatever the input is.
        return (image + 1).relu(), x * 2, rows.view(-1), x.softmax(0).view(-1), x.contiguous()

    inputs = randn(2, 4, 5, 3, device=device), randn(3, 7, device=device)
    got, wanted = assert_same(function, compiled(function)[0], inputs)
    assert [y.stride() for y in got] == [y.stride() for y in wanted]


def test_a_gradient_that_only_regions_read_is_not_copied_into_another_layout(device):
    x = randn(6, 4, device=device)
    y = compiled(lambda x: x.view(-1).sin().view(6, 4))[0](x)
    dy = randn(4, 6, device=device, grad=False).t()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
        y.backward(dy)
    torch.testing.assert_close(x.grad, dy * x.cos())
    assert "aten::contiguous" not in [event.name for event in trace.events()]


def test_copies_are_new_memory_and_views_are_not():
    def function(x):
        y = x + 1
        return x.clone(), x.clone(), y, y[1:]

    x = torch.zeros(4)
    first, second, y, tail = compiled(function)[0](x)
    first += 1
    y += 1
    assert (x.sum(), second.sum(), tail.sum()) == (0, 0, 6)


def test_an_input_is_read_before_it_is_overwritten(device):
    def swap(a, b, count):
        old = a * 1
        a.copy_(b * 2)
        b.copy_(old)
        count += 1
        return old + a

    inputs = [randn(5, device=device, grad=False) for _ in range(2)]
    check(swap, *inputs, torch.tensor(3, device=device))


def test_an_update_is_written_by_the_region_that_computes_it(device):
    def function(x, mean, var, count, flat, late):
        count += 1
        y = F.batch_norm(x, mean, var, training=True)
        flat.view(4, 4).t().mul_(2)
        product = y @ flat.view(4, 4) @ late
        return product, flat + product.sum(), late.add_(1).sum() + product[:4] * late

    shapes = (8, 4), (4,), (4,), (), (16,), (4,)
    report = check(
        function, *(torch.rand(shape, device=device) for shape in shapes), atol=1e-4, rtol=1e-4
    )
    assert "copy_" not in left(report)


def test_an_input_that_is_read_later_is_not_overwritten_early(device):
    def function(x, w):
        old = x.clone()
        x.mul_(2)
        return (w @ x) @ old.sin(), w @ old

    check(function, *(randn(4, 4, device=device, grad=False) for _ in range(2)))


def test_a_later_region_writes_what_an_earlier_one_or_pytorch_made(device):
    def function(x, y, z):
        product = (x + 1) @ y
        result = product * x + z
        x += 1
        y.copy_(product)
        z.zero_()
        return result

    report = check(function, *(randn(4, 4, device=device, grad=False) for _ in range(3)))
    assert set(left(report)) == {"mm"}


def test_an_optimisers_step_is_one_region_and_copies_nothing(device):
    def stepped(wrap):
        torch.manual_seed(0)
        parameters = [randn(n, 3, device=device) for n in (2, 5, 5)]
        step = wrap(torch.optim.AdamW(parameters, lr=0.1, foreach=True).step)
        for _ in range(3):
            for parameter in parameters:
                parameter.grad = parameter.detach().cos()
            step()
        return parameters

    report = Report()
    torch._dynamo.reset()
    ours = stepped(torch.compile(backend="fusewright", options={"report": report}))
    torch.testing.assert_close(ours, stepped(lambda step: step))
    assert [(len(graph.regions), len(graph.left)) for graph in report.graphs] == [(1, 0)]


def test_at_the_peak_a_result_takes_the_memory_of_a_dead_input(device, monkeypatch):
    def function(x, w, labels):
        logits = (x @ w).view(2, 32, 16).tanh() @ w.t().repeat(1, 9)
        return F.cross_entropy(logits.flatten(0, 1), labels % 45)

    def into(self, outputs, *arguments):
        overwritten.extend(y.shape for y in outputs if any(y is x for x in arguments))
        plain(self, outputs, *arguments)

    overwritten, plain = [], fw.Function.into
    monkeypatch.setattr(reuse, "MIN_BYTES", 1)
    monkeypatch.setattr(fw.Function, "into", into)
    x, w = randn(64, 5, device=device), randn(5, 16, device=device)
    check(function, x, w, torch.arange(64, device=device), rtol=1e-4, atol=1e-4)
    assert (64, 45) in overwritten  # The logits, by their gradient.


def test_autograd_sees_that_a_saved_tensor_was_updated():
    y = randn(3).exp()
    with torch.no_grad():
        compiled(lambda y: y.mul_(2))[0](y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_round_like_eager_rounds_each_operation(device):
    x = torch.tensor([448.0], dtype=torch.bfloat16, device=device)
    ours, _ = compiled(lambda x: (x / 3).float(), options={"round_like_eager": True})
    assert ours(x).item() == 149


def test_batch_invariant_rows_do_not_depend_on_the_batch(device):
    ours, _ = compiled(lambda x: x.sin().sum(1), options={"batch_invariant": True}, dynamic=False)
    x = randn(48, 70001, device=device, grad=False)
    assert torch.equal(ours(x)[5:6], ours(x[5:6]))


def test_a_second_call_compiles_nothing(device):
    ours, _ = compiled(lambda x, total: total.add_(x.cos().sum()) * x.flip(0))
    inputs = torch.ones(77, device=device), torch.zeros((), device=device)
    ours(*inputs)
    before = fw.stats()
    ours(*inputs)
    assert (fw.stats().compilations, fw.stats().kernel_cache_hits) == (before[0], before[3])


def test_autocast_gives_eagers_types_and_values(device):
    def function(x, w):
        with torch.autocast(device, torch.bfloat16):
            return F.layer_norm(F.gelu(x @ w), (16,)).softmax(-1)

    check(function, randn(8, 16, device=device), randn(16, 16, device=device), rtol=0.05, atol=0.02)


def test_the_gradient_of_a_recomputable_maximum_finds_it(device):
    x = randn(64, 33, device=device, dtype=torch.bfloat16)
    _, (gradient,), _ = outcome(compiled(lambda x: (x * 1.1).amax(1))[0], [x])
    assert torch.equal(gradient != 0, outcome(lambda x: (x * 1.1).amax(1), [x])[1][0] != 0)


def test_a_new_length_compiles_no_graph_and_no_kernel(device):
    def function(x, w):
        batch, length, width = x.shape
        positions = torch.arange(length, device=x.device)[:, None] / length
        y = (x.flatten(0, 1) @ w).view(batch, length, 2, width // 2) * 0.5 + positions[..., None]
        return y.transpose(1, 2).reshape(batch, -1).mean(0), y[:, 1:].relu()

    ours, report = compiled(function, dynamic=True, fullgraph=True)
    compilations = []
    for length in (100, 108, 116):
        inputs = randn(3, length, 64, device=device), randn(64, 64, device=device)
        assert_same(function, ours, inputs, rtol=1e-4, atol=1e-4)
        compilations.append(fw.stats().compilations)
    assert len(report.graphs) == 2
    assert compilations[0] == compilations[-1]
    assert set(left(report)) == {"mm"}


def test_a_float_that_changes_is_an_argument_of_the_kernel(device):
    def function(x, scale):
        return (x * scale).exp() + 1

    ours, report = compiled(function, dynamic=True)
    x = randn(9, device=device, grad=False)
    for scale in (0.5, 0.25):
        torch.testing.assert_close(ours(x, scale), function(x, scale))
    assert (len(report.graphs), left(report)) == (1, {})


def test_a_shape_that_depends_on_data_stays_with_pytorch():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        report = check(lambda x: (x[x > 0] * 2).sum() + 1, randn(9, grad=False))
    assert left(report)["mul"] == "a size depends on data"


def test_a_region_that_reads_no_tensor_runs_on_its_device(device):
    report = check(lambda x: x @ torch.arange(4, device=x.device).cos(), randn(3, 4, device=device))
    assert "cos" in report.graphs[0].regions[0]


def dropped_twice(x):
    return F.dropout(x, 0.25), F.dropout(x, 0.25)


@pytest.mark.parametrize(
    "function", [dropped_twice, lambda x: checkpoint(dropped_twice, x, use_reentrant=False)]
)
def test_dropout_saves_seeds_and_draws_its_masks_again(function, device):
    ours, _ = compiled(function, fullgraph=True)
    x = torch.ones(64, 256, device=device, requires_grad=True)
    first, second = ours(x)
    assert [(kept.dtype, kept.numel()) for kept in first.grad_fn.saved_tensors] == [
        (torch.int64, 2)
    ]
    torch.testing.assert_close(first.unique(), first.new_tensor([0, 1 / 0.75]))
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(1 / 16, abs=0.01)
    (gradient,) = torch.autograd.grad((first, second), x, (x, 2 * x))
    torch.testing.assert_close(gradient, first + 2 * second)


def test_dropout_follows_the_generator_with_or_without_gradients(device):
    ours, _ = compiled(lambda x: torch.native_dropout(x, 0.5, True))
    x = torch.ones(1000, device=device)
    torch.manual_seed(3)
    (first, mask), (second, _) = ours(x), ours(x)
    torch.manual_seed(3)
    assert torch.equal(ours(x.requires_grad_())[0], first)
    assert torch.equal(first, 2 * mask) and not torch.equal(first, second)


def test_equal_regions_are_traced_once_and_compiled_before_any_runs(device, monkeypatch):
    def function(x, w):
        for scale in (2.125, 2.125, -2.125, 2.125):
            x = (x @ w).sin() * scale
        return x

    def prepare(region):
        unpatched(region)
        prepared.append(fw.stats().compilations)

    prepared, unpatched = [], JittedRegion.prepare
    monkeypatch.setattr(JittedRegion, "prepare", prepare)
    check(
        function, *(randn(3, 3, device=device, grad=False) for _ in range(2)), atol=1e-3, rtol=1e-3
    )
    assert len(prepared) == 2 and max(prepared) == fw.stats().compilations


def test_layers_that_are_alike_share_their_kernels(device):
    def compilations_for(layers):
        def function(x, w):
            for _ in range(layers):
                x = F.dropout((x @ w).tanh(), 0.125)
            return x

        before = fw.stats().compilations
        inputs = randn(8, 8, device=device), randn(8, 8, device=device, grad=False)
        outcome(compiled(function)[0], inputs)
        return fw.stats().compilations - before

    compilations_for(3)
    assert compilations_for(5) == 0


@pytest.mark.cuda
def test_a_captured_step_draws_new_masks_at_each_replay():
    ours, _ = compiled(lambda x: F.dropout(x, 0.5))
    x = torch.ones(1000, device="cuda")
    ours(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ours(x)
    graph.replay()
    first = y.clone()
    graph.replay()
    assert set(y.tolist()) == {0, 2} and not torch.equal(first, y)


@pytest.mark.cuda
def test_a_copy_between_devices_stays_with_pytorch():
    report = check(lambda x: (x + 1).cuda() * x.sum(), randn(5, grad=False))
    assert left(report) == {"_to_copy": "it moves data between devices"}
