"""PyTorch's own samples of its operators, with gradients, through the back end and under eager.

By default a seeded few run. `FUSEWRIGHT_TEST_OPINFO=REGEX` runs every operator whose name matches.
"""

import os
import random
import re
import warnings

import pytest
import torch
from compiled import compiled
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fusewright import _aten
from fusewright.torch.backend.decompositions import decompositions

PATTERN = os.environ.get("FUSEWRIGHT_TEST_OPINFO")
DTYPES = torch.float32, torch.bfloat16, torch.int32
WIDER = {torch.bfloat16: torch.float32, torch.float32: torch.float64}
SEEDED_CASES = 24
SAMPLES = int(os.environ.get("FUSEWRIGHT_TEST_SAMPLES", "8" if PATTERN else "3"))
# (relative, absolute). Eager rounds each of a 16-bit composite's steps.
TOLERANCES = {
    torch.float32: (2e-4, 2e-5),
    torch.bfloat16: (2**-5, 2**-5),
    torch.float16: (2**-8, 2**-8),
}
# Their results are not defined: memory that was never written, or the order of equal integers.
# The jiterator has no CPU kernels.
UNDEFINED = re.compile(r"(new_)?empty|resize|as_strided.partial_views|topk torch.int|jiterator")


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.add(func)
        return func(*args, **(kwargs or {}))


def is_ours(info, samples):
    """Whether we lower some of what it computes, and its result is a function of its arguments."""
    with Operators() as operators:
        for args, kwargs in samples:
            info.op(*args, **kwargs)
    unknown = {torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape}
    unknown |= {torch.Tag.data_dependent_output}
    if any(unknown & set(operator.tags) for operator in operators.seen):
        return False
    taken = decompositions()
    work = [op for op in operators.seen if not op.is_view and "empty" not in op.__name__]
    lowered = [op in taken or _aten.lowering_for(op) for op in work]
    return any(lowered) and not any(
        op.__name__.startswith(("linalg", "_linalg", "_fft")) and not own
        for op, own in zip(work, lowered, strict=True)
    )


def samples_of(info, dtype, device):
    grad = info.supports_autograd and dtype in info.supported_backward_dtypes(device)
    every = list(info.sample_inputs(device, dtype, requires_grad=grad and dtype.is_floating_point))
    chosen = random.Random(info.full_name).sample(every, min(SAMPLES, len(every)))
    return [((sample.input, *sample.args), sample.kwargs) for sample in chosen]


def outcome(function, samples, dtype=None):
    """For each sample its results, its inputs afterwards, and their gradients."""

    def fresh(x):
        own = x.detach().to(dtype if x.is_floating_point() else None, copy=True)
        return own.requires_grad_(x.requires_grad)

    samples = tree_map_only(torch.Tensor, fresh, samples)
    results = [[y for y in tree_leaves(own) if torch.is_tensor(y)] for own in function(samples)]
    inputs = [[x for x in tree_leaves(own) if torch.is_tensor(x)] for own in samples]
    trained = [y for y in tree_leaves(results) if y.requires_grad]
    generator = torch.Generator().manual_seed(1)
    cotangents = [torch.randn(y.shape, generator=generator).bfloat16().to(y) for y in trained]
    torch.autograd.backward(trained, cotangents)
    gradients = [[torch.zeros_like(x) if x.grad is None else x.grad for x in own] for own in inputs]
    return [tree_leaves(own) for own in zip(results, inputs, gradients, strict=True)]


def agrees(got, wanted, wide):
    """Each element is near eager's, or else near that of eager in a wider type, which rounds less."""
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    rtol, atol = TOLERANCES.get(got.dtype, (1e-9 * got.is_floating_point(), 0))
    got, wanted, wide = (
        x.detach().to(torch.complex128) if x.is_complex() else x.detach().double()
        for x in (got, wanted, wide)
    )
    scale = wanted.abs().nan_to_num(0, 0, 0).mean().nan_to_num(0).clamp(min=1).item()
    near = [torch.isclose(got, x, rtol, atol * scale, equal_nan=True) for x in (wanted, wide)]
    return bool((near[0] | near[1]).all())


def cases():
    every = [
        (info, dtype)
        for info in op_db
        for dtype in DTYPES
        if dtype in info.supported_dtypes("cpu")
        and not UNDEFINED.match(f"{info.full_name} {dtype}")
    ]
    if PATTERN:
        return [case for case in every if re.search(PATTERN, case[0].full_name)]
    names = {operator.overloadpacket.__name__ for operator in decompositions()}
    named = [c for c in every if c[0].aten_name in names or c[0].aten_name in _aten.table.fw.NAMES]
    return random.Random(0).sample(named, SEEDED_CASES)


@pytest.mark.parametrize(
    ("info", "dtype"), cases(), ids=lambda x: getattr(x, "full_name", str(x).removeprefix("torch."))
)
def test_an_operator_agrees_with_eager(info, dtype, device):
    def function(samples):
        return [operator(*args, **kwargs) for args, kwargs in samples]

    operator = info.op
    if dtype not in info.supported_dtypes(device):
        pytest.skip("PyTorch has no such kernel")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = samples_of(info, dtype, device)
        is_dense = all(
            x.layout == torch.strided for x in tree_leaves(samples) if torch.is_tensor(x)
        )
        if not is_dense or not is_ours(info, tree_map_only(torch.Tensor, torch.clone, samples)):
            pytest.skip("it stays with PyTorch")
        wanted = outcome(function, samples)
        wide = outcome(function, samples, WIDER[dtype]) if dtype in WIDER else wanted
        ours, report = compiled(function, dynamic=False)
        got = outcome(ours, samples)
    for sample, *own in zip(samples, got, wanted, wide, strict=True):
        for at, tensors in enumerate(zip(*own, strict=True)):
            assert agrees(*tensors), f"tensor {at} of {sample}:\n{tensors}\n{report}"
    print(*{f"LEFT {name}: {why}" for graph in report.graphs for name, why in graph.left}, sep="\n")
