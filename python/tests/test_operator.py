"""A jitted function under PyTorch's tracers and transforms, and on tensors without plain memory."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from comparing import sample
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.fx.experimental.proxy_tensor import make_fx

import fusewright as fw
import fusewright.torch


def gated(x, scale, negate=False):
    a, b = x.chunk(2, -1)
    y = F.silu(a) * b * scale
    return {"y": -y if negate else y, "rows": y.flatten(0, -2).sum(-1), "largest": x.argmax(-1)}


@fw.jit
def swish(x):
    return x * x.sigmoid()


jitted_gated = fw.jit(gated)


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(8))

    def plain(self, x):
        return F.dropout(F.rms_norm(x, (8,), self.weight), 1.0, self.training)

    forward = fw.jit(plain)


class Model(nn.Module):
    def __init__(self, is_jitted=True):
        super().__init__()
        self.gated = jitted_gated if is_jitted else gated
        self.is_jitted, self.linear, self.norm = is_jitted, nn.Linear(8, 8), Norm()

    def forward(self, x):
        h = (self.norm if self.is_jitted else self.norm.plain)(self.linear(x)) + x
        out = self.gated(h, 0.5, negate=True)
        return out["y"] + out["rows"].view(*x.shape[:-1], 1)


def models(device="cpu"):
    model, plain = Model().to(device).eval(), Model(False).to(device).eval()
    plain.load_state_dict(model.state_dict())
    return model, plain


def with_gradients(function, module, x):
    y = function(x)
    return y, torch.autograd.grad(
        y.square().sum(), list(module.parameters()), materialize_grads=True
    )


@pytest.mark.parametrize(
    "backend", ["aot_eager", "fusewright", pytest.param("inductor", marks=pytest.mark.cuda)]
)
def test_a_model_compiles_as_one_graph_for_every_size(backend):
    torch._dynamo.reset()
    device = "cuda" if backend == "inductor" else "cpu"
    if backend == "fusewright":
        from fusewright.torch.backend import compile_graph as backend
    (model, plain), counter = models(device), CompileCounterWithBackend(backend)
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for shape in ((2, 3, 8), (5, 7, 8)):
        x = sample(shape, device=device)
        torch.testing.assert_close(
            with_gradients(compiled, model, x), with_gradients(plain, plain, x)
        )
    assert counter.frame_count == 1
    torch.testing.assert_close(
        torch.compile(model.train(), backend="eager", fullgraph=True)(x), plain.train()(x)
    )


@pytest.mark.parametrize("strict", [False, True])
def test_a_model_exports_with_a_dynamic_length(strict):
    (model, plain), x = models(), sample((2, 9, 8))
    shapes = ({1: torch.export.Dim("length")},)
    program = torch.export.export(
        model, (sample((2, 4, 8)),), dynamic_shapes=shapes, strict=strict
    ).module()
    torch.testing.assert_close(program(x), plain(x))
    (program(x).sum() + plain(x).sum()).backward()
    torch.testing.assert_close(program.get_parameter("norm.weight").grad, plain.norm.weight.grad)


def test_an_exported_program_loads_where_its_function_has_not_run():
    layer, x = fusewright.torch.FusedDropoutBias(0.5, 4, "gelu").eval(), sample((3, 4))
    torch.export.save(torch.export.export(layer, (x,)), file := io.BytesIO())
    fw._torch.custom_op._by_key.clear()
    torch.testing.assert_close(torch.export.load(file).module()(x), F.gelu(x))


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic", "pre_dispatch", "jit", "fx"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_tracer_records_a_call_and_not_its_result(mode):
    x, other = sample((2, 4)), sample((2, 4))
    swish(x)
    options = {"pre_dispatch": True} if mode == "pre_dispatch" else {"tracing_mode": mode}
    tracers = {"jit": torch.jit.trace, "fx": lambda f, _: torch.fx.symbolic_trace(f)}
    graph = tracers.get(mode, lambda f, x: make_fx(f, **options)(x))(lambda x: swish(x), x)
    torch.testing.assert_close(graph(other), F.silu(other))


@pytest.mark.parametrize(
    "function",
    [lambda x: x[::2] * 2, lambda x: fw.cat([x, x[1:]]).flatten(), lambda x: x[:100] + 1],
    ids=["every other", "joined", "cropped"],
)
def test_extents_are_predicted_or_else_fixed(function):
    torch._dynamo.reset()
    jitted = fw.jit(function)
    compiled = torch.compile(lambda x: jitted(x) + 1, backend="eager", fullgraph=True, dynamic=True)
    for length in (8, 130):
        x = sample((length, 4))
        torch.testing.assert_close(compiled(x), jitted(x) + 1)


def test_what_cannot_be_an_operator_is_called_between_graphs():
    torch._dynamo.reset()
    assert torch.compile(lambda x: swish(x) + 1, backend="eager")(np.zeros(1)).tolist() == [1]
    sort = fw.jit(torch.sort)
    with pytest.raises(TypeError, match="sort: is not among the operations"):
        torch.compile(lambda x: sort(x), backend="eager")(torch.ones(2))


def rms(x, weight):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


def rotary(x):
    half = x.shape[-1] // 2
    steps, positions = (torch.arange(n, device=x.device) for n in (half, x.shape[-2]))
    angles = positions[:, None] * 100.0 ** (-steps / half)
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)


def loss(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


class Transformer(nn.Module):
    def __init__(self, define):
        super().__init__()
        self.rms, self.rotary, self.loss = map(define, (rms, rotary, loss))
        self.embedding, self.qkv, self.head = (
            nn.Embedding(11, 8),
            nn.Linear(8, 24),
            nn.Linear(8, 11),
        )
        self.weight = nn.Parameter(torch.ones(8))

    def forward(self, tokens):
        h = self.embedding(tokens)
        q, k, v = self.qkv(self.rms(h, self.weight))[:, None].chunk(3, -1)
        attended = F.scaled_dot_product_attention(self.rotary(q), self.rotary(k), v, is_causal=True)
        return self.loss(self.head(self.rms(h + attended[:, 0], self.weight)), tokens.roll(-1, 1))


def test_a_transformer_compiles_exports_and_trains_to_eagers_losses(device):
    def losses(define, prepare):
        torch.manual_seed(0)
        model = prepare(Transformer(define).to(device))
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for _ in range(3):
            optimizer.zero_grad()
            yield (value := model(tokens))
            value.backward()
            optimizer.step()

    torch._dynamo.reset()
    tokens = torch.randint(11, (2, 5), device=device)
    backend = "inductor" if device == "cuda" else "aot_eager"  # Inductor's C++ is slow to compile.
    expected = list(losses(lambda f: f, lambda model: model))
    for prepare in (
        lambda model: torch.compile(model, backend=backend, fullgraph=True),
        lambda model: torch.export.export(model, (tokens,)).module(),
    ):
        torch.testing.assert_close(list(losses(fw.jit, prepare)), expected)


def test_the_operator_passes_opcheck():
    x = sample((3, 4)).requires_grad_()
    graph = make_fx(lambda x: jitted_gated(x, 2))(x).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.fusewright.call.default)
    torch.library.opcheck(node.target, (node.args[0], [x], *map(copy_of, node.args[2:])))


def copy_of(argument):
    return list(argument) if isinstance(argument, list) else argument


def test_meta_and_fake_tensors_give_shapes_types_and_strides():
    x = sample((6, 4, 2)).permute(2, 0, 1)
    real, before = jitted_gated(x, 2.0), fw.stats()
    with torch._subclasses.FakeTensorMode() as mode:
        fake = jitted_gated(mode.from_tensor(x), 2.0)
    for results in (fake, jitted_gated(x.to("meta"), 2.0)):
        for name, y in results.items():
            assert (y.shape, y.dtype, y.stride()) == (
                real[name].shape,
                real[name].dtype,
                real[name].stride(),
            )
    assert fw.stats().compilations == before.compilations


def test_torch_func_agrees_with_pytorch():
    x = sample((3, 4))
    transforms = [
        lambda f: torch.func.grad(lambda x: f(x).sum()),
        lambda f: torch.vmap(f, in_dims=1),
        lambda f: torch.vmap(torch.func.grad(lambda x: f(x).sum())),
        lambda f: torch.func.jacrev(torch.func.grad(lambda x: f(x).sum())),
        lambda f: lambda x: torch.autograd.functional.jacobian(f, x, vectorize=True),
        torch.func.functionalize,
    ]
    for transform in transforms:
        torch.testing.assert_close(transform(swish)(x), transform(F.silu)(x))


def test_a_transform_may_close_over_a_parameter():
    weight = sample((4,)).requires_grad_()
    swish(weight)
    torch.testing.assert_close(
        torch.func.grad(lambda x: (swish(weight) * x).sum())(weight * 0), F.silu(weight)
    )


def test_tensors_without_plain_memory_are_taken(device):
    x = sample((4,), device=device).requires_grad_()
    torch.testing.assert_close(swish(AsyncCollectiveTensor(x.detach())), F.silu(x))
    torch.sgn(swish(x)).sum().backward()
    assert x.grad.tolist() == [0] * 4


def test_a_compiled_function_draws_one_mask_for_forward_and_backward():
    torch._dynamo.reset()
    layer, x = fusewright.torch.FusedDropoutBias(0.5, None), torch.ones(256, requires_grad=True)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    first, second = compiled(x), compiled(x)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first) and not torch.equal(
        first, second
    )


def test_the_profiler_shows_the_functions_name():
    x = sample((4,)).requires_grad_()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        swish(x).sum().backward()
    assert {"swish", "swish_backward"} <= {event.name for event in profile.events()}
