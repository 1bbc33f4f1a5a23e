import math

import pytest
import torch
import torch.nn.functional as F
from comparing import DTYPES, FLOATS, LAYOUTS, check_gradients, check_values, name_of, sample

import fusewright as fw


def reductions(dim, keepdim=False):
    names = ["sum", "amax", "amin", "any", "all", "mean", "logsumexp", "var", "std", "norm"]
    if isinstance(dim, int):
        names += ["prod", "argmax", "argmin"]
    return {name: lambda x, name=name: getattr(x, name)(dim=dim, keepdim=keepdim) for name in names}


def rows(dim):
    return {
        **reductions(dim),
        "softmax": lambda x: F.softmax(x, dim),
        "log_softmax": lambda x: x.log_softmax(dim),
        "biased var": lambda x: torch.var(x, dim, correction=0),
        "max": lambda x: x.max(dim).values,
        "position of min": lambda x: torch.min(x, dim, keepdim=True).indices,
    }


NORMS = {
    "layer_norm": lambda x, w, b: F.layer_norm(x.transpose(1, -1), (6,), w, b, 1e-3),
    "layer_norm over two": lambda x, w, b: F.layer_norm(x, x.shape[-2:]),
    "rms_norm": lambda x, w, b: F.rms_norm(x.transpose(1, -1), (6,), w, 1e-6),
    "group_norm": lambda x, w, b: F.group_norm(x, 2, w, b),
    "instance_norm": (
        lambda x, w, b: fw.instance_norm(x, weight=w, bias=b),
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
    ),
    "batch_norm_training": (
        lambda x, w, b: fw.batch_norm_training(x, w, b)[0],
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    ),
    "batch_norm": (
        lambda x, w, b: fw.batch_norm(x, b.detach(), w.detach().abs(), w, b),
        lambda x, w, b: F.batch_norm(x, b.detach(), w.detach().abs(), w, b),
    ),
}


def norm_inputs(dtype, device):
    return [sample(shape, dtype, device) for shape in [(2, 6, 3, 5), (6,), (6,)]]


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_reductions_of_rows_match_pytorch(dtype, device):
    x = sample((8, 21), dtype, device)
    x[0] = x[0, 0].item()
    if dtype.is_floating_point:
        x[1, 3], x[2, 20], x[3, :18], x[4] = math.nan, math.inf, -math.inf, -math.inf
    check_values(rows(-1), x)


@pytest.mark.parametrize(("dim", "keepdim"), [(0, True), ((0, 2), False), ((-1, 1), True)], ids=str)
def test_reductions_over_other_dimensions_match_pytorch(dim, keepdim, device):
    check_values(reductions(dim, keepdim), sample((3, 4, 5), device=device))


def test_reductions_are_over_everything_by_default(device):
    table = {name: getattr(torch, name) for name in ("sum", "prod", "argmin", "var", "norm", "any")}
    check_values(table, sample((3, 4), device=device))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reductions_take_any_layout(layout, device):
    table = {name: rows(2)[name] for name in ("sum", "argmax", "softmax", "var")}
    check_values(table, LAYOUTS[layout](sample((2, 3, 4, 5), device=device)), strides=False)


def test_reductions_and_norms_keep_the_inputs_order_of_dimensions(device):
    x = LAYOUTS["channels_last"](sample((2, 3, 4, 5), device=device))
    total, y = fw.jit(lambda x: (x.sum(0), fw.layer_norm(x, dim=1)))(x)
    assert (total.stride(), y.stride()) == ((1, 15, 3), x.stride())
    torch.testing.assert_close(y, F.layer_norm(x.movedim(1, -1), (3,)).movedim(-1, 1))


def test_reductions_of_nothing_match_pytorch(device):
    table = {name: rows(1)[name] for name in ("sum", "prod", "mean", "any", "all", "softmax")}
    check_values(table, sample((3, 0), device=device))


def test_a_reductions_type_can_be_chosen(device):
    table = {
        "sum": lambda x: x.sum(1, dtype=torch.int32),
        "mean": lambda x: x.mean(1, dtype=torch.float64),
        "softmax": lambda x: x.softmax(1, dtype=torch.float32),
    }
    check_values(table, sample((3, 7), torch.int8, device))


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_gradients_of_reductions_match_pytorch(dtype, device):
    x = sample((6, 9), dtype, device)
    x[0], x[1, 2], x[2, :2] = 1, 0, 0
    check_gradients(rows(-1), x)


def test_gradients_of_reductions_down_columns_match_pytorch(device):
    check_gradients(rows(0), sample((6, 9), device=device))


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_norms_match_pytorch(dtype, device):
    check_values(NORMS, *norm_inputs(dtype, device), strides=False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
def test_gradients_of_norms_match_pytorch(dtype, device):
    check_gradients(NORMS, *norm_inputs(dtype, device))


def test_batch_statistics_are_the_mean_and_the_biased_variance(device):
    x = sample((4, 3, 5), device=device)
    _, mean, var = fw.jit(fw.batch_norm_training)(x)
    torch.testing.assert_close((var, mean), torch.var_mean(x, (0, 2), correction=0))
