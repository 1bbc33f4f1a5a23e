import copy

import networks
import pytest
import torch
from compiled import check, compiled, left, randn


def train(model, batch):
    loss, logits = model(*batch)
    return loss, logits, torch.autograd.grad(loss, list(model.parameters())), list(model.buffers())


def infer(model, batch):
    with torch.no_grad():
        return model.eval()(*batch)


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("name", networks.NAMES)
def test_a_model_gives_eagers_outputs_and_gradients(name, device):
    model, batch = networks.build(name, layers=1, tiny=True)
    model, batch = model.to(device), [x.to(device) for x in batch]
    ours, report = compiled(copy.deepcopy(model), fullgraph=True)
    # Llama trains in the next test.
    steps = (train, infer) if device == "cuda" else (infer,) if name == "llama" else (train,)
    for step in steps:
        torch.testing.assert_close(step(ours, batch), step(model, batch), rtol=1e-3, atol=1e-4)
    kinds = {train: ["forward", "backward"], infer: ["inference"]}
    assert [graph.kind for graph in report.graphs] == [x for step in steps for x in kinds[step]]
    assert set(left(report).values()) == {"a matrix product"}


def test_a_language_model_compiles_once_for_every_length(device):
    model, _ = networks.build("llama", layers=1, tiny=True)
    ours, report = compiled(copy.deepcopy(model.to(device)), fullgraph=True)
    for length in (12, 7, 19):
        batch = [torch.randint(100, (2, length), device=device) for _ in range(2)]
        for tensor in batch:
            torch._dynamo.mark_dynamic(tensor, 1)
        torch.testing.assert_close(train(ours, batch), train(model, batch), rtol=1e-3, atol=1e-5)
    assert len(report.graphs) == 2 and set(left(report).values()) == {"a matrix product"}


def test_linear_then_relu_leaves_only_the_products(device):
    def layer(x, weight, bias):
        return torch.nn.functional.linear(x, weight, bias).relu()

    inputs = [randn(*shape, device=device) for shape in [(2, 5, 8), (6, 8), (6,)]]
    report = check(layer, *inputs)
    forward, backward = report.graphs
    assert forward.regions == [("relu",)]
    assert backward.regions == [("threshold_backward", "sum")]
    assert left(report) == {"addmm": "a matrix product", "mm": "a matrix product"}
