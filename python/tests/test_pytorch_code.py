"""PyTorch's code inside a trace: it has PyTorch's meaning, or it is refused."""

import collections
import copy
import dataclasses
import numbers
import pickle

import pytest
import torch
import torch.nn.functional as F
from comparing import check_gradients, check_values, sample
from torch import nn

import fusewright as fw

Pair = collections.namedtuple("Pair", "first second")


def updated_in_place(x):
    y = x * 2
    same = y
    F.silu(y, inplace=True)
    y.add_(1).clamp_(max=3)
    return torch.relu_(same)


def accumulated(x):
    total = torch.zeros(x.shape, device=x.device, dtype=x.dtype)
    total += x
    total.mul_(x)
    return total + 1


def derived_before_an_update(x):
    total = torch.zeros(4, device=x.device)
    total[1] = 2
    before = total + 1
    total.add_(3)
    total *= x[0, 0]
    return total * before


def copied_before_an_update(x):
    y = x * 2
    copies = torch.clone(y), y.flip(()), copy.deepcopy(y)
    y.zero_()
    return sum(copies)


def by_class(x):
    match x:
        case torch.Tensor() if isinstance(x, torch.Tensor) and torch.is_tensor(x):
            return x * 2
    return x * 3


SPELLINGS = {
    "softmax without dim": lambda x: F.softmax(x, _stacklevel=5),
    "log_softmax without dim": lambda x: F.log_softmax(x[0]),
    "torch.dropout": lambda x: torch.dropout(x, 0.5, False),
    "squeeze of no dims": lambda x: torch.squeeze(x[:1], ()),
    "axis and keepdims": lambda x: x.var(axis=1, keepdims=True),
    "normalize": lambda x: F.normalize(x, dim=-1),
    "instance_norm": lambda x: F.instance_norm(x, weight=x[0, :, 0]),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "t": lambda x: x[0].t() + 0,
    "clamp_min": lambda x: x.clamp_min(0.5),
    "clone": lambda x: x.clone(),
    "round to decimals": lambda x: x.round(decimals=1),
    "finfo": lambda x: x.masked_fill(x > 0, torch.finfo(x.dtype).min),
    "a type among types": lambda x: x * (x.dtype in {torch.float32} and x.dtype in {fw.f32}),
    "a type as an argument": lambda x: torch.sum(x.half(), 0, dtype=x.dtype),
    "to": lambda x: x.half().to(x.device, torch.double).to(x),
    "channels_last": lambda x: x[None].contiguous(memory_format=torch.channels_last),
    "a made tensor": lambda x: x * (1.5 ** torch.arange(4, device=x.device).to(x.dtype)),
    "an identity": lambda x: x * torch.eye(300, 4, device=x.device)[2].to(x.dtype),
    "a literal": lambda x: x - torch.tensor([1, 0.5, 2, -3], device=x.device),
    "a made number": lambda x: x * float(torch.tensor(2.0).sqrt()),
    "a mask": lambda x: x.masked_fill(torch.ones(3, 4, device=x.device).tril() == 0, -1),
    "max with indices": lambda x: torch.max(x, 1).values,
    "updates in place": updated_in_place,
    "a made tensor, updated": accumulated,
    "a made tensor, used before": derived_before_an_update,
    "copies": copied_before_an_update,
    "out": lambda x: torch.exp(x, out=torch.empty_like(x)),
    "isinstance": by_class,
    "a type by identity": lambda x: x * (2 if x.dtype is torch.float32 else 3),
    "a made index": lambda x: x[..., torch.arange(4, device=x.device) % 2],
    "cross_entropy": lambda x: F.cross_entropy(x[0], x[1].argmax(-1), label_smoothing=0.1),
    "kl_div": lambda x: F.kl_div(x[0], x[1], log_target=True, reduction="batchmean"),
    "vector_norm": lambda x: torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True),
    "cross": lambda x: torch.linalg.cross(x[..., :3], x[:1, :, 1:]),
    "diagonals": lambda x: torch.cat([x.diagonal(k, 2, 1) for k in (-5, -1, 0, 2, 3)], 1),
    "trace and diag": lambda x: x[0].trace() * x[0, 0].diag() + x[1].diag().sum(),
    "foreach": lambda x: torch._foreach_add(torch._foreach_mul([x], 0.9), [x], alpha=0.1)[0],
}


@pytest.mark.filterwarnings("ignore:Implicit dimension")
def test_pytorchs_spellings_have_pytorchs_meanings(device):
    check_values(SPELLINGS, sample((2, 3, 4), device=device))


def test_operations_that_are_made_of_others_have_pytorchs_values_and_gradients():
    table = {
        "avg_pool3d": lambda x: F.avg_pool3d(x[None], 2, (1, 2, 3), 1, True, False),
        "local_response_norm": lambda x: F.local_response_norm(x[None], 2, alpha=0.5),
        "unfold": lambda x: F.unfold(x, 2, (1, 2), (0, 1)),
        "fold": lambda x: F.fold(x.mT, (2, 4), 2),
        "dot": lambda x: torch.dot(x[0, 0], x[1, 2]),
        "cdist": lambda x: torch.cdist(x[0], x[1]) + torch.cdist(x[0], x[1], 1),
        "hypot": lambda x: torch.hypot(x[0] * 1e30, x[1] * 1e30) * 1e-30,
        "fake_quantize": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.125, 1, -8, 7),
    }
    check_values(table, x := sample((2, 3, 4)), strides=False)
    check_gradients(table, x)


def test_a_number_is_a_number_and_keeps_its_precision():
    table = {
        "isinstance": lambda x, k: x * isinstance(k, float) * isinstance(k, numbers.Real),
        "where": lambda x, k: torch.where(x > 0, k, x),
        "tensor": lambda x, k: x * torch.tensor(k) + torch.tensor([k, 1, k], dtype=x.dtype),
        "new": lambda x, k: x.new_full((3,), k) + x.new_tensor([k]),
        "addcdiv": lambda x, k: x.clone().addcdiv_(x, x + 9, value=-k),
        "foreach": lambda x, k: torch._foreach_add([x, x], [x, -x], alpha=k)[1],
        "16 bits": lambda x, k: torch.full_like(x, 0.1).bfloat16() == k,
    }
    check_values(table, sample((2, 3), torch.float64), 0.1)


def test_an_assignment_has_pytorchs_values_and_gradients():
    def assigning(key, value):
        def function(x):
            y = x * 2
            y[key(x) if callable(key) else key] = value(x)
            return y

        return function

    table = {
        "an integer": assigning(-1, lambda x: 0),
        "steps": assigning((..., slice(1, None, 2)), lambda x: x[..., ::2].sin()),
        "a broadcast": assigning((None, slice(None), 1, slice(3)), lambda x: x[:1, :1, 1:]),
        "nothing": assigning(slice(0), lambda x: 1),
        "a mask": assigning(lambda x: x[..., 0] > 0, lambda x: x.sum()),
        "indices": assigning((1, [2, 0]), lambda x: x[0, :2]),
    }
    check_values(table, x := sample((2, 3, 4)), strides=False)
    check_gradients(table, x)


def test_pytorchs_draws_have_their_distributions_and_differ_at_each_call():
    draws = {  # With the mean and the variance.
        (0.5, 1 / 12): lambda x: torch.rand(x.shape),
        (0, 1): lambda x: torch.randn(len(x)),
        (0.25, 3 / 16): lambda x: x.new_empty(x.shape).bernoulli_(0.25),
        (0.75, 3 / 16): lambda x: torch.bernoulli(x * 0.75),
        (1, 1 / 3): lambda x: torch.empty_like(x).uniform_(0, 2),
        (2, 0.25): lambda x: torch.empty(x.shape).normal_(2, 0.5),
        (0.5, 0.25): lambda x: torch.empty_like(x).exponential_(2),
    }
    draw, x = fw.jit(lambda x: torch.stack([f(x) for f in draws.values()])), torch.ones(1 << 16)
    first, second = draw(x), draw(x)
    moments = torch.stack([first.mean(1), first.var(1)], 1)
    torch.testing.assert_close(moments, torch.tensor(list(draws)), rtol=0, atol=0.02)
    assert (first != second).any(1).all()


def test_an_augmented_assignment_warns_where_it_differs_from_pytorchs():
    def aliased(x):
        y = before = x * 2
        y += 1
        return y, before

    def widened(x):
        y = x.half()
        y += x
        return y

    with pytest.warns(UserWarning, match="another name still has the value from before"):
        assert [y.item() for y in fw.jit(aliased)(torch.ones(1))] == [3, 2]
    with pytest.warns(UserWarning, match=r"makes Value\(float16"):
        fw.jit(widened)(torch.ones(1))


def test_an_axis_of_extent_one_keeps_its_stride():
    x = sample((2, 6, 6, 1)).permute(0, 3, 1, 2)
    assert fw.jit(lambda x: (x - 0.5) / 0.3)(x).stride() == (36, 1, 6, 1)


def test_named_tuples_are_taken_and_returned():
    x = sample((3, 4))
    swapped, largest = fw.jit(lambda p: (Pair(p.second * 1, p.first * 2), p.first.max(0)))(
        Pair(x, x + 1)
    )
    assert type(swapped) is Pair
    torch.testing.assert_close(
        (*swapped, largest.values, largest.indices), (x + 1, x * 2, *x.max(0))
    )


def test_a_copy_or_a_view_is_never_the_argument_itself():
    x = sample((3, 4))
    cloned, viewed = fw.jit(lambda x: (x.clone(), x.t().t()))(x)
    assert cloned.data_ptr() != x.data_ptr() and viewed is not x


def lost_update(p):
    p -= 0.1


def lost_update_in_a_loop(x):
    pieces = [x * 2, x * 3]
    for piece in pieces:
        piece += 1
    return pieces


def stale_view(x):
    y = x * 2
    row = y[0]
    y.add_(1)
    return row


def stale_constant(x):
    total = torch.zeros(2, 3)
    row = total[0]
    total += x
    return row * x


def swapped(x):
    y = x * 2
    y[0], y[1] = y[1], y[0]
    return y


STEPS = torch.zeros(())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lost_update, "`-=` writes no memory"),
        (lost_update_in_a_loop, r"`\+=` writes no memory"),
        (stale_view, "shares its memory with a value that was changed in place"),
        (stale_constant, "shares its memory with one that was changed in place"),
        (swapped, "shares its memory with a value that was changed in place"),
        (lambda x: (STEPS.add_(1), x)[1], "add_: this would change a tensor once"),
        (lambda x: x.bernoulli(generator=torch.Generator()), "default generator alone"),
        (lambda x: torch.autograd.grad(x.sum(), x), "grad: .* use fw.grad"),
        (lambda x: x.mul_(2), "mul_: an argument cannot be written to"),
        (lambda x: F.relu(x[0], inplace=True), "relu: an argument cannot be written to"),
        (lambda x: torch.exp(x, out=x), "exp: an argument cannot be written to"),
        (lambda x: x.is_contiguous(), "is_contiguous: is not among the operations"),
        (lambda x: x.to("cuda:7"), "to: .* runs on cpu alone"),
        (nn.BatchNorm1d(3), "cannot (update running statistics|be written to)"),
        (lambda x, limits=torch.iinfo: limits(x.int().dtype).max, "iinfo"),
    ],
)
def test_what_a_trace_cannot_honour_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        fw.jit(function)(torch.ones(2, 3))


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, dy):
        return dy


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(x, scale):
        return x.view(x.shape)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.scale = inputs[1]

    @staticmethod
    def backward(ctx, dy):
        return Reverse.apply(dy * -ctx.scale, 1.0), None


class Three(torch.autograd.Function):
    """Its backward is not linear, so it must see all its cotangents at once."""

    @staticmethod
    def forward(ctx, x):
        y, sign = x.exp(), x.sign()
        ctx.save_for_backward(y)
        ctx.mark_non_differentiable(sign)
        return y, x * 2, sign

    @staticmethod
    def backward(ctx, dy, dz, _):
        return (dy + dz).clamp(max=1.5) * ctx.saved_tensors[0]


round_through = Round.apply


def scaled_without_gradient(x):
    with torch.no_grad():
        scale = x.abs().amax()
    return x / scale


def rounded_in_place(x):
    y = x * 3
    with torch.no_grad():
        y += y.round() - y
        y.clamp_(max=1)
    return y * x


GRADIENTS = {
    "Function": lambda x: 3 * round_through(x),
    "Function with setup_context": lambda x: Reverse.apply(x.exp(), 0.5) * x,
    "Function that returns its input": lambda x: Reverse.apply(x, 2.0),
    "Function of three results": lambda x: sum(Three.apply(x)),
    "one of its results": lambda x: Three.apply(x)[1] * x,
    "no_grad": scaled_without_gradient,
    "no_grad as a decorator": lambda x: torch.no_grad()(torch.sin)(x) * x,
    "inference_mode": lambda x: torch.inference_mode()(torch.sin)(x) + x,
    "no_grad on a cast that does nothing": lambda x: torch.no_grad()(lambda: x.float())() * x,
    "no_grad in place": rounded_in_place,
    "no_grad inside a composite": lambda x: F.cosine_similarity(x, x.exp(), dim=0),
    "data": lambda x: x.data * x,
    "is_grad_enabled": lambda x: x * (2 if torch.is_grad_enabled() else 3),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_pytorchs_control_of_gradients_is_honoured(name):
    x = torch.tensor([0.3, -1.2, 2.0], requires_grad=True)
    function, jitted = GRADIENTS[name], fw.jit(GRADIENTS[name])
    y, expected = jitted(x), function(x)
    gradients = [torch.autograd.grad(each.sum(), x) for each in (y, expected)]
    torch.testing.assert_close((y, gradients[0]), (expected, gradients[1]))
    with torch.no_grad():
        torch.testing.assert_close(jitted(x), function(x))


def test_no_grad_is_seen_whatever_the_callers_mode():
    slope = fw.jit(lambda x: fw.grad(scaled_without_gradient(x).sum(), x))
    with torch.inference_mode():
        assert slope(torch.tensor([1.0, 2.0])).tolist() == [0.5, 0.5]


def test_forward_and_backward_come_from_one_trace():
    state, x = {"t": 1.0}, torch.ones(2, requires_grad=True)
    y = fw.jit(
        lambda x: fw.with_gradient(x * 1, [x], lambda dy, _: [dy * state["t"]]) * state["t"]
    )(x)
    state["t"] = 5.0
    y.sum().backward()
    assert x.grad.tolist() == [1, 1]


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.forward, lambda m: lambda x: m(x)])
def test_a_modules_mode_is_followed(wrap):
    module, x = nn.Sequential(nn.Dropout(0.5)), torch.ones(64)
    drop = fw.jit(wrap(module))
    for training in (True, False, True):
        module.train(training)
        assert torch.equal(drop(x), x) != training


class Scaled(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale
        self.norm = nn.LayerNorm(4)
        self.traces = 0

    def plain(self, x):
        return self.norm(x) * self.scale + self.norm.weight.float()

    @fw.jit
    def forward(self, x):
        self.traces += 1
        return self.plain(x)


def test_a_method_reads_its_own_parameters_and_attributes(device):
    x, (first, second) = sample((3, 4), device=device), [Scaled(k).to(device) for k in (2.0, 3.0)]

    def check(module, call):
        y, expected = call(x), module.plain(x)
        gradients = [
            torch.autograd.grad(each.square().sum(), module.norm.weight) for each in (y, expected)
        ]
        torch.testing.assert_close((y, gradients[0]), (expected, gradients[1]))

    check(first, first)
    check(second, lambda x: Scaled.forward(second, x))
    traces = first.traces
    first.norm.weight = nn.Parameter(sample((4,), device=device))
    check(first, first)
    assert first.traces == traces
    for twin in (copy.copy(first), copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        twin.scale = 3.0
        check(twin, twin)
    first.scale = 3.0
    check(first, first)
    torch.testing.assert_close(pickle.loads(pickle.dumps(first.forward))(x), first(x))


@dataclasses.dataclass
class Config:
    scale: float = 2.0


class Configured(nn.Module):
    def __init__(self):
        super().__init__()
        self.config, self.shifts, self.activation = Config(), [1.0], F.relu
        self.layers, self.inner, self.dtype = nn.Sequential(), fw.jit(torch.sin), torch.float64

    def forward(self, x):
        y = self.layers(self.activation(x)) * self.config.scale + self.shifts[0]
        return (self.inner(y) * torch.ones(len(x))).to(self.dtype).float()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_what_a_module_holds_may_change_between_calls(is_compiled):
    torch._dynamo.reset()
    module, x = Configured(), sample((8,))
    call = jitted = fw.jit(module)
    if is_compiled:
        call = torch.compile(lambda x: jitted(x), backend="eager", fullgraph=True)
    changes = [
        lambda: None,
        lambda: setattr(module.config, "scale", 3.0),
        lambda: module.shifts.insert(0, 5.0),
        lambda: setattr(module, "activation", F.gelu),
        lambda: module.layers.append(nn.Tanh()),
    ]
    for change in changes:
        change()
        torch.testing.assert_close(call(x), module(x))


def test_a_refused_update_leaves_the_module_as_it_was():
    class Counting(nn.Module):
        def forward(self, x):
            self.total = self.total + x
            return x * 2

    module = Counting()
    module.total = before = torch.zeros(2)
    with pytest.raises(TypeError, match="stores a traced value in Counting.total"):
        fw.jit(module)(torch.ones(2))
    assert module.total is before


def test_a_plain_object_may_have_jitted_methods_and_functions():
    class Plain:
        negate = fw.jit(lambda x: -x)

        @fw.jit
        def shifted(self, x):
            return self.negate(x) + self.shift

    owner, x = Plain(), torch.ones(2)
    for owner.shift in (1, 3, torch.tensor([5.0, 5.0])):
        assert torch.equal(owner.shifted(x), owner.shift - x)


def test_a_trace_leaves_pytorch_as_it_was():
    def snapshot():
        classes = nn.Module, torch.autograd.function._SingleLevelFunction, fw.DType
        return (
            type(torch),
            [set(vars(each)) for each in classes],
            torch.overrides._get_current_function_mode(),
        )

    before = snapshot()
    with pytest.raises(ZeroDivisionError), torch.no_grad():
        fw.jit(lambda x: 1 / 0)(torch.ones(1))
    assert snapshot() == before
