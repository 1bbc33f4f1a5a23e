"""PyTorch's own samples of the functions that share a name with one of our operations, under `fw.jit`.

By default a seeded few run. `FUSEWRIGHT_TEST_OPINFO=REGEX` runs every function whose name matches.
"""

import os
import random
import re

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import fusewright as fw

PATTERN = os.environ.get("FUSEWRIGHT_TEST_OPINFO")
SEEDED_FUNCTIONS, SAMPLES = 10, 12 if PATTERN else 4
# Random, or in a namespace with other meanings.
LEFT_OUT = re.compile(r"rand|dropout|^(masked|linalg)\.|complex")
REFUSALS = TypeError, ValueError, IndexError, fw.Error


def functions():
    named = [info for info in op_db if info.name.rpartition(".")[2] in fw.__all__]
    every = [i for i in named if torch.float32 in i.dtypes and not LEFT_OUT.search(i.full_name)]
    if PATTERN:
        return [info for info in every if re.search(PATTERN, info.full_name)]
    return random.Random(0).sample(every, SEEDED_FUNCTIONS)


def of_tensors(function, sample):
    """The sample's tensors, and its call as a function of them alone."""
    leaves, tree = tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def call(_, *tensors):
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(x) else x for x in leaves]
        args, kwargs = tree_unflatten(filled, tree)
        return tree_leaves(function(*args, **kwargs))

    return call, [torch.empty(0), *filter(torch.is_tensor, leaves)]


def shares_memory(y, tensors):
    return y.numel() > 0 and any(torch._C._is_alias_of(y, x) for x in tensors)


@pytest.mark.parametrize("info", functions(), ids=lambda info: info.full_name)
@pytest.mark.filterwarnings("ignore")
def test_a_function_has_pytorchs_meaning_or_is_refused(info):
    samples, taken = list(info.sample_inputs("cpu", torch.float32)), 0
    for sample in random.Random(0).sample(samples, min(SAMPLES, len(samples))):
        call, tensors = of_tensors(info.op, sample)
        try:
            actual = fw.jit(call)(*tensors)
        except REFUSALS:
            continue
        taken += 1
        expected = call(*tensors)
        torch.testing.assert_close(actual, expected, rtol=2e-4, atol=1e-4, equal_nan=True)
        for ours, theirs in zip(actual, expected, strict=True):
            assert shares_memory(ours, tensors) <= shares_memory(theirs, tensors)
    if not taken:
        pytest.skip("every sample was refused")
