"""PyTorch's streams, allocator and graphs."""

import pytest
import torch

import fusewright as fw

pytestmark = pytest.mark.cuda


def captured(step):
    """A graph of `step`, after the warm-up on a side stream that PyTorch asks for."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()
    return graph, results


def test_kernels_run_on_the_current_stream():
    f, x = fw.jit(lambda x: x + 1), torch.zeros(1000, device="cuda")
    f(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # A kernel on any other stream would read x too early.
        x.fill_(5)
        assert f(x).unique().tolist() == [6]


def test_outputs_and_temporaries_come_from_pytorchs_allocator():
    f, x = fw.eager(lambda x: (x + 1) * 2), torch.zeros(1 << 16, device="cuda")
    f(x)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    y = f(x)
    assert torch.cuda.memory_allocated() - before == y.nbytes
    assert torch.cuda.max_memory_allocated() - before == 2 * y.nbytes


@pytest.mark.parametrize("define", [fw.jit, fw.eager])
def test_a_graph_replays_calls_on_new_inputs(define):
    f, x = define(lambda x: (x - x.mean(0)).softmax(1)), torch.randn(300, 40, device="cuda")
    graph, y = captured(lambda: f(x))
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, (x - x.mean(0)).softmax(1))


def test_a_first_call_can_be_captured():
    x, graph = torch.ones(100, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = fw.jit(lambda x: x * 41 + 1)(x)
    graph.replay()
    assert y.unique().tolist() == [42]


def test_each_replay_draws_a_new_mask_that_its_backward_shares():
    drop, x = fw.jit(fw.dropout), torch.ones(4096, device="cuda", requires_grad=True)

    def step():
        y = drop(x, 0.5)
        return y.detach(), torch.autograd.grad(y.sum(), x)[0]

    graph, (y, gradient) = captured(step)
    masks = []
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        graph.replay()
        assert torch.equal(gradient, y)
        masks.append(y.clone())
    assert torch.equal(masks[0], masks[2]) and not torch.equal(masks[0], masks[1])


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_tensor_need_not_be_on_the_current_device():
    y = fw.eager(lambda x: (x + 1) * 2)(torch.ones(8, device="cuda:1"))
    assert (y.device.index, y.unique().tolist()) == (1, [4])
