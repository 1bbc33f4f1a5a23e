import pytest
import torch
import torch.nn.functional as F
from comparing import sample

import fusewright as fw


def leaves(device, *shapes, dtype=torch.float32):
    return [sample(shape, dtype, device).requires_grad_() for shape in shapes]


def block(x, residual, weight, eps):
    r = x + residual
    return F.rms_norm(r, (8,), weight, eps), r


def saved_by(function, *inputs):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        outputs = function(*inputs)
    return {x.data_ptr() for x in saved}, outputs


@pytest.mark.parametrize("define", [fw.jit, fw.eager])
@pytest.mark.parametrize("used", [(0, 1), (0,), (1,)], ids=str)
def test_gradients_match_pytorch_whichever_outputs_are_used(define, used, device):
    inputs = leaves(device, (5, 8), (5, 8), (8,))
    cotangents = [sample((8, 5), device=device).T for _ in used]

    def gradients(function):
        outputs = function(*inputs, 1e-3)
        chosen = [outputs[i] for i in used]
        return torch.autograd.grad(chosen, inputs, cotangents, materialize_grads=True)

    torch.testing.assert_close(gradients(define(block)), gradients(block))


def test_the_backward_is_fused(device):
    x, bias = leaves(device, (4, 8), (4, 8))
    y = fw.jit(lambda x, bias: (x + bias).tanh() * x.sigmoid())(x, bias)
    before = fw.stats().launches
    y.backward(torch.ones_like(y))
    assert fw.stats().launches - before == 1


def test_only_what_the_backward_reads_is_saved(device):
    x, residual, weight, bias = leaves(device, (5, 8), (5, 8), (8,), (8,))
    saved, _ = saved_by(fw.jit(lambda x, w, b: fw.layer_norm(x, weight=w, bias=b)), x, weight, bias)
    assert saved == {x.data_ptr(), weight.data_ptr()}
    saved, y = saved_by(fw.jit(lambda x, b: (x + b).relu()), x, bias)
    assert saved == {y.data_ptr()}
    saved, (_, r) = saved_by(fw.jit(block), x, residual, weight, 1e-3)
    assert saved == {r.data_ptr(), weight.data_ptr()}
    assert saved_by(fw.jit(lambda x: x * 2), x)[0] == set()


def test_only_the_inputs_that_require_gradients_get_them(device):
    f = fw.jit(lambda x, n, w, k: {"y": x * w * n * k, "largest": x.argmax()})
    x, (w,) = sample((4,), device=device), leaves(device, (4,))
    n = sample((4,), torch.int64, device)
    results = f(x, n, w, 3)
    assert not results["largest"].requires_grad
    results["y"].sum().backward()
    torch.testing.assert_close(w.grad, x * n * 3)
    with torch.no_grad():
        assert not f(x, n, w, 3)["y"].requires_grad
    assert not f(x, n, w.detach(), 3)["y"].requires_grad


def test_each_call_keeps_its_own_numbers(device):
    (x,) = leaves(device, (3,))
    scale = fw.jit(fw.mul)
    (scale(x, 2.0) + scale(x, 5.0)).sum().backward()
    assert x.grad.tolist() == [7, 7, 7]


def test_gradcheck_passes_through_views_and_repeated_inputs(device):
    f = fw.jit(lambda a, b: (a.flip(0), a[1:].T, b, a * b))
    (x,) = leaves(device, (3, 2), dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: f(x, x), x, check_batched_grad=False)


def test_gradients_that_equal_the_cotangent_do_not_share_memory(device):
    x, y = leaves(device, (3,), (3,))
    (fw.jit(fw.add)(x, y) * 2).sum().backward()
    x.grad.zero_()
    assert y.grad.tolist() == [2, 2, 2]


def test_changing_a_saved_tensor_is_an_error(device):
    (x,) = leaves(device, (3,))
    y = fw.jit(fw.sin)(hidden := x * 1)
    hidden += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_lazily_negated_input_gets_its_gradient(device):
    (x,) = leaves(device, (3,))
    fw.jit(fw.exp)(torch._neg_view(x)).sum().backward()
    torch.testing.assert_close(x.grad, -(-x).exp())


def test_detach_and_custom_rules_shape_the_gradient(device):
    @fw.jit
    def f(x):
        return fw.with_gradient(x.round(), [x], lambda dy, y: [dy * 3]) + x * x.detach()

    (x,) = leaves(device, (5,))
    f(x).sum().backward()
    torch.testing.assert_close(x.grad, 3 + x)


def test_grad_inside_a_trace_gives_higher_derivatives(device):
    (x,) = leaves(device, (5,))
    slope = fw.jit(lambda x: fw.grad(x.sin().sum(), x))(x)
    slope.sum().backward()
    torch.testing.assert_close((slope, x.grad), (x.cos(), -x.sin()))


@pytest.mark.parametrize("define", [fw.jit, fw.eager])
def test_only_results_that_a_gradient_can_leave_require_one(define, device):
    def f(x, y):
        z = x * y
        return z, z.detach(), x, x.detach(), x.detach()[1:], y * 2, (x > 0).float(), x.floor()

    (x,), y = leaves(device, (3,)), sample((3,), device=device)
    got = define(f)(x, y)
    assert [z.requires_grad for z in got] == [z.requires_grad for z in f(x, y)]
    assert x.requires_grad and got[3].data_ptr() == x.data_ptr()
    sum(z.sum() for z in got).backward()
    torch.testing.assert_close(x.grad, y + 1)
    with torch.no_grad():
        assert not define(f)(x, y)[3].requires_grad


HIGHER = {
    "from its result": lambda x, w: (x * w).tanh(),
    "from a result on the way": lambda x, w: (F.silu(x + w), x + w),
    "norm": lambda x, w: block(x, x * x, w, 1e-3),
    "softmax": lambda x, w: (x + w).softmax(-1),
    "detached": lambda x, w: ((x + w).exp().detach(), (x + w).exp() * 2),
}


@pytest.mark.parametrize(
    ("name", "define"), [*((name, fw.jit) for name in HIGHER), ("norm", fw.eager)]
)
def test_second_derivatives_match_pytorch_though_the_inputs_are_gone(name, define):
    inputs = leaves("cpu", (3, 8), (8,), dtype=torch.float64)

    def derivatives(function):
        results = function(*(x * 1 for x in inputs))
        loss = sum(y.sin().sum() for y in results)
        first = torch.autograd.grad(loss, inputs, create_graph=True)
        return first, torch.autograd.grad(sum(g.square().sum() for g in first), inputs)

    torch.testing.assert_close(derivatives(define(HIGHER[name])), derivatives(HIGHER[name]))


def test_a_returned_input_or_view_may_be_changed_in_place(device):
    def gradient(function):
        (x,) = inputs
        same, row, other = function(x * 2)
        same += x
        row *= 3
        return torch.autograd.grad(same.square().sum() + other.sum(), x)

    inputs = leaves(device, (2, 3))
    jitted = fw.jit(lambda h: (fw.dropout_bias(h, 0), h[1], h * 5))
    torch.testing.assert_close(gradient(jitted), gradient(lambda h: (h, h[1], h * 5)))
