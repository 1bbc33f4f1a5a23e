"""Runs a function under our back end and under eager PyTorch, and compares the two."""

import torch
from torch.utils._pytree import tree_leaves

from fusewright.torch.backend import Report


def compiled(function, options=(), **arguments):
    torch._dynamo.reset()
    report = Report()
    options = {"report": report, **dict(options)}
    return torch.compile(function, backend="fusewright", options=options, **arguments), report


def outcome(function, inputs):
    """The outputs, the gradients of the inputs that ask for them, and the inputs afterwards."""
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    outputs = tree_leaves(function(*inputs))
    trained = [y for y in outputs if y.requires_grad]
    generator = torch.Generator().manual_seed(1)
    cotangents = [torch.randn(y.shape, generator=generator).to(y) for y in trained]
    wrt = [x for x in inputs if x.requires_grad]
    return outputs, trained and torch.autograd.grad(trained, wrt, cotangents), inputs


def assert_same(function, ours, inputs, **tolerances):
    got, wanted = outcome(ours, inputs), outcome(function, inputs)
    torch.testing.assert_close(got, wanted, equal_nan=True, **tolerances)
    return got[0], wanted[0]


def check(function, *inputs, **tolerances):
    ours, report = compiled(function, fullgraph=True)
    assert_same(function, ours, inputs, **tolerances)
    assert not any(graph.failures for graph in report.graphs), report
    return report


def left(report):
    return {operation: reason for graph in report.graphs for operation, reason in graph.left}


def randn(*shape, device="cpu", dtype=None, grad=True):
    return torch.randn(shape).to(device, dtype).requires_grad_(grad)
