import math

import pytest
import torch
from comparing import DTYPES, LAYOUTS, check_gradients, check_values, name_of, sample

import fusewright as fw
from fusewright.torch import chunk_hgrn, fused_recurrent_hgrn

RUNNING = {
    "cumsum": lambda x: x.cumsum(-1),
    "cumprod": lambda x: torch.cumprod(x, dim=0),
    "cumsum of a type": lambda x: x.cumsum(1, dtype=torch.float64),
}


def stepwise(a, b, h=0, reset=None):
    """The recurrence along dimension 1."""
    states = []
    for t in range(b.shape[1]):
        h = a[:, t] * h + b[:, t]
        if reset is not None:
            h = torch.where(reset[:, t], b[:, t], h)
        states.append(h)
    return torch.stack(states, 1), h


SCANS = {
    "h": (
        lambda a, b, h: fw.linear_scan(a, b, 1, initial=h)[0],
        lambda a, b, h: stepwise(a, b, h)[0],
    ),
    "last, with resets": (
        lambda a, b, h: fw.linear_scan(a, b, -2, initial=h, reset=b > 1)[1],
        lambda a, b, h: stepwise(a, b, h, b > 1)[1],
    ),
    "in reverse and in chunks": (
        lambda a, b, h: fw.linear_scan(a, b, 1, reverse=True, schedule="chunk")[0],
        lambda a, b, h: stepwise(a.flip(1), b.flip(1))[0].flip(1),
    ),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_running_sums_and_products_match_pytorch(dtype, device):
    x = sample((5, 11), dtype, device)
    if dtype.is_floating_point:
        x[1, 3], x[2, 5], x[2, 8], x[0, 5] = math.nan, math.inf, -math.inf, 0
    check_values(RUNNING, x)


def test_running_sums_and_products_take_any_layout(device):
    x = LAYOUTS["channels_last"](sample((2, 3, 4, 5), device=device))
    check_values(RUNNING, x, strides=False)
    assert fw.jit(RUNNING["cumsum"])(x).stride() == x.stride()


def test_gradients_of_running_sums_and_products_match_pytorch(device):
    x = sample((5, 11), device=device)
    x[1, 2] = x[3, 2] = x[2, 4] = 0
    check_gradients(RUNNING, x)


def test_linear_scans_and_their_gradients_match_a_loop(device):
    a, b, h = (sample(shape, torch.float64, device) for shape in [(2, 9, 3), (2, 9, 3), (2, 3)])
    check_values(SCANS, a, b, h)
    check_gradients(SCANS, a, b, h)


@pytest.mark.parametrize("hgrn", [chunk_hgrn, fused_recurrent_hgrn])
def test_hgrn_and_its_gradients_match_a_loop(hgrn, device):
    x, g, initial = (sample(shape, device=device) for shape in [(2, 70, 8), (2, 70, 8), (2, 8)])
    inputs = [tensor.requires_grad_() for tensor in (x, -g.abs(), initial)]
    x, g, initial = inputs
    actual = hgrn(x, g, initial_state=initial, output_final_state=True)
    expected = [y.float() for y in stepwise(g.double().exp(), x.double(), initial)]
    cotangents = [sample(y.shape, device=device) for y in expected]
    torch.testing.assert_close(
        (actual, torch.autograd.grad(actual, inputs, cotangents)),
        (expected, torch.autograd.grad(expected, inputs, cotangents)),
        rtol=1e-5,
        atol=1e-5,
    )


def test_hgrn_in_bfloat16_keeps_its_state_in_float32(device):
    x = torch.ones(1, 1000, 8, dtype=torch.bfloat16, device=device)
    h, last = chunk_hgrn(x, x * 0, None, True)
    assert (h.dtype, last.dtype, last.unique().tolist()) == (torch.bfloat16, torch.float32, [1000])
    assert chunk_hgrn(x, x * 0)[1] is None
