import copy

import pytest
import torch
import torch.nn.functional as F
from comparing import sample
from torch.nn.utils import prune

import fusewright as fw
import fusewright.torch as layers

B, S, D = 2, 6, 16


def randomized(layer, device):
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer.to(device)


def expect_same_with_gradients(actual, expected, inputs):
    """`expected` is computed in float64."""
    cotangents = [sample(y.shape, device=y.device) for y in actual]
    torch.testing.assert_close(actual, [y.float() for y in expected], rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, cotangents),
        torch.autograd.grad(expected, inputs, [dy.double() for dy in cotangents]),
        rtol=1e-5,
        atol=1e-5,
    )


def per_position(x):
    x = x.double()
    if x.ndim == 4:
        return x.squeeze(2).repeat_interleave(S // x.shape[1], 1)
    return x[:, None] if x.ndim == 2 else x


def modulated(layer, x, shift, scale):
    norm = layer.norm
    if layer.kind == "rms":
        y = F.rms_norm(x, (D,), norm.weight.double(), norm.eps)
    else:
        y = F.layer_norm(x, (D,), norm.weight.double(), norm.bias.double(), norm.eps)
    return y * (1 + per_position(scale)) + per_position(shift)


@pytest.mark.parametrize(
    ("kind", "shape"), [(layers.LayerNormScaleShift, (B, D)), (layers.RMSNormScaleShift, (D,))]
)
def test_norm_scale_shift_matches_its_definition(kind, shape, device):
    layer = randomized(kind(D, elementwise_affine=True), device)
    x, shift, scale = (sample(s, device=device).requires_grad_() for s in [(B, S, D), shape, shape])
    expected = modulated(layer, x.double(), shift, scale)
    inputs = [x, shift, scale, *layer.parameters()]
    expect_same_with_gradients([layer(x, shift, scale)], [expected], inputs)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (layers.ScaleResidualLayerNormScaleShift, (B, 1, D)),
        (layers.ScaleResidualRMSNormScaleShift, (B, 3, 1, D)),
    ],
)
def test_scale_residual_norm_scale_shift_matches_its_definition(kind, shape, device):
    layer = randomized(kind(D, 1e-3, True), device)
    inputs = [sample(s, device=device).requires_grad_() for s in [(B, S, D)] * 2 + [shape] * 3]
    residual, x, gate, shift, scale = inputs
    r = residual + per_position(gate) * x
    expected = [modulated(layer, r, shift, scale), r]
    expect_same_with_gradients(list(layer(*inputs)), expected, [*inputs, *layer.parameters()])


def test_a_residual_block_in_bfloat16_is_one_kernel_and_takes_a_gate_of_one(device):
    layer = layers.ScaleResidualRMSNormScaleShift(D).to(device)
    x, scale = sample((B, S, D), torch.bfloat16, device), sample((B, 1, D), device=device)
    before = fw.stats().launches
    y, r = layer(x, x, 1, scale, scale)
    assert fw.stats().launches - before == 1
    assert torch.equal(r, x + x)
    torch.testing.assert_close(y, modulated(layer, r.double(), scale, scale).bfloat16())


def test_parameters_have_their_usual_names():
    assert list(layers.LayerNormScaleShift(D).state_dict()) == []
    assert list(layers.RMSNormScaleShift(D).state_dict()) == ["norm.weight"]
    assert list(copy.deepcopy(layers.FusedDropoutBias(0.1, D)).state_dict()) == ["bias"]


@pytest.mark.parametrize(
    ("activation", "definition"),
    [(None, lambda x: x), ("gelu", F.gelu), ("squared_relu", lambda x: x.relu() ** 2)],
)
def test_dropout_bias_matches_its_definition(activation, definition, device):
    layer = randomized(layers.FusedDropoutBias(0.5, D, activation), device)
    x = sample((B, S, D), device=device).requires_grad_()
    y, activated = layer(x), definition(x.double() + layer.bias)
    assert 0.3 < (y[activated != 0] == 0).float().mean() < 0.7
    torch.testing.assert_close(layer.eval()(x), activated.float())
    expect_same_with_gradients([y], [activated * (y != 0) * 2], [x, layer.bias])


def test_dropout_bias_keeps_its_inputs_type_and_needs_no_bias(device):
    x = sample((S, D), torch.bfloat16, device)
    assert layers.FusedDropoutBias(0.1, D).to(device)(x).dtype == torch.bfloat16
    assert torch.equal(layers.FusedDropoutBias(0, None, "relu")(x), x.relu())


def test_torch_compile_takes_a_layer_into_its_graph():
    layer, graphs = layers.FusedDropoutBias(0.5, D, "relu"), []
    frames = torch._dynamo.utils.counters["frames"]
    before = frames["total"]

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def model(x):
        return layer(x + 1) * 3

    y = model(torch.ones(S, D))
    y.sum().backward()
    assert y.unique().tolist() == [0, 12]
    torch.testing.assert_close(layer.bias.grad, y.sum(0) / 2)
    assert len(graphs) == 1 and frames["total"] - before < 20  # Ours would add a hundred.


def test_dropout_bias_refuses_bad_settings():
    with pytest.raises(ValueError, match="p must be between 0 and 1"):
        layers.FusedDropoutBias(1.5, D)
    with pytest.raises(ValueError, match="activation must be one of"):
        layers.FusedDropoutBias(0.5, D, "tanh")


def test_a_pruned_weight_is_the_one_that_is_used():
    layer = layers.RMSNormScaleShift(4)
    prune.custom_from_mask(layer.norm, "weight", torch.tensor([1, 0, 1, 0]))
    assert (layer(torch.ones(1, 1, 4), 0, 0) != 0).flatten().tolist() == [True, False, True, False]


@pytest.mark.parametrize("hgrn", [layers.chunk_hgrn, layers.fused_recurrent_hgrn])
def test_packed_sequences_have_states_of_their_own(hgrn, device):
    offsets = [0, 0, 2, 2, S, S]
    inputs = [sample(s, device=device).requires_grad_() for s in [(1, S, D), (1, S, D), (5, D)]]
    x, g, initial = inputs
    steps, last = [], []
    for state, start, end in zip(initial.double(), offsets, offsets[1:], strict=False):
        for t in range(start, end):
            steps.append(state := g[0, t].double().exp() * state + x[0, t])
        last.append(state)
    cu_seqlens = torch.tensor(offsets, dtype=torch.int32, device=device)
    actual = hgrn(x, g, initial, output_final_state=True, cu_seqlens=cu_seqlens)
    expect_same_with_gradients(list(actual), [torch.stack(steps)[None], torch.stack(last)], inputs)
