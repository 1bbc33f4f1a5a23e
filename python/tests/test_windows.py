import math

import pytest
import torch
import torch.nn.functional as F
from comparing import check_gradients, check_values, name_of, sample

import fusewright as fw


def both(name, *args, module=F, pick=None, **kwargs):
    def side(function):
        def run(x):
            y = function(x, *args, **kwargs)
            return y if pick is None else y[pick]

        return run

    return side(getattr(fw, name)), side(getattr(module, name))


def conv_by_pytorch(x, weight, state):
    history = torch.cat([state, x.mT], -1)
    return F.conv1d(history, weight[:, None], weight[:, 0], groups=len(weight)).mT, history[
        ..., -3:
    ]


MOVES = {
    "roll": both("roll", (2, -9), (1, 3), module=torch),
    "flat roll": both("roll", 5, module=torch),
    "repeat": both("repeat", 2, 1, 2, 1, 3, module=torch.Tensor),
    "repeat_interleave": both("repeat_interleave", 3, -2, module=torch),
    "overlapping unfold": both("unfold", 2, 3, 2, module=torch.Tensor),
    "long windows": lambda x: x.flatten(2).unfold(2, 37, 2),
    "long windows that leave a rest": lambda x: x.flatten(1).unfold(1, 34, 5),
    "unfold with gaps": both("unfold", 3, 2, 3, module=torch.Tensor),
    "pixel_shuffle": both("pixel_shuffle", 2),
    "pixel_unshuffle": both("pixel_unshuffle", 2),
    "cropping pad": both("pad", (1, -2, -1, 0), value=7.0),
    **{m: both("pad", (2, 1, -1, 3), m) for m in ("reflect", "replicate", "circular")},
    "slice_scatter": (
        lambda x: fw.slice_scatter(x, x[..., :3] * 2, 3, 1, None, 3),
        lambda x: torch.slice_scatter(x, x[..., :3] * 2, 3, 1, None, 3),
    ),
}
POOLS = {
    "average": both("avg_pool2d", 2),
    "padded average": both("avg_pool2d", 3, 2, 1, True),
    "average of what is inside": both("avg_pool2d", (3, 2), 1, 1, count_include_pad=False),
    "average by a divisor": both("avg_pool2d", 2, 3, divisor_override=5),
    "maximum": both("max_pool2d", 2),
    "padded maximum": both("max_pool2d", 3, 2, 1, ceil_mode=True),
    "dilated maximum": both("max_pool2d", (2, 3), 1, 1, 2),
    "wide maximum": (
        lambda x: fw.max_pool1d(x.flatten(2), 19, 1, 9),
        lambda x: F.max_pool1d(x.flatten(2), 19, 1, 9),
    ),
    "large average": both("avg_pool2d", (5, 7), (1, 2), (2, 3), True, False),
    "large maximum": both("max_pool2d", (5, 7), (2, 1), (2, 3), ceil_mode=True),
    "positions in large windows": both("max_pool2d", 5, 1, 2, return_indices=True, pick=1),
    "positions": both("max_pool2d", (3, 2), 2, 1, return_indices=True, pick=1),
}


@pytest.mark.parametrize("table", [MOVES, POOLS], ids=["moves", "pools"])
def test_windows_and_their_gradients_match_pytorch(table, device):
    x = sample((2, 4, 6, 8), device=device)
    check_values(table, x, strides=False)
    check_gradients(table, x)


def test_pooling_along_one_dimension_gives_ties_and_padding_nothing(device):
    x = torch.tensor([[[-math.inf, -math.inf, 1, 1, 0, 1, 2]]], device=device)
    table = {
        "maximum": both("max_pool1d", 3, 2, 1),
        "positions": both("max_pool1d", 3, 2, 1, return_indices=True, pick=1),
        "average": both("avg_pool1d", 2, ceil_mode=True),
    }
    check_values(table, x, strides=False)
    check_gradients(table, x)


@pytest.mark.parametrize("steps", [1, 9])
def test_a_causal_convolution_carries_its_state(steps, device):
    table = {
        name: (
            lambda x, w, s, i=i: fw.causal_conv1d(x, w, w[:, 0], initial=s)[i],
            lambda x, w, s, i=i: conv_by_pytorch(x, w, s)[i],
        )
        for i, name in enumerate(["y", "last"])
    }
    inputs = [sample(shape, device=device) for shape in [(2, steps, 5), (5, 4), (2, 5, 3)]]
    check_values(table, *inputs, strides=False)
    check_gradients(table, *inputs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int8], ids=name_of)
def test_topk_is_the_start_of_a_stable_sort(dtype, device):
    x = sample((5, 40), torch.int8, device).to(dtype)
    if dtype.is_floating_point:
        x[0, :4] = torch.tensor([-math.nan, math.inf, math.nan, -math.inf])
        x[1], x[1, ::2] = 0.0, -0.0
    table = {
        f"{largest} {i}": (
            lambda x, up=largest, i=i: fw.topk(x, 4, largest=up)[i],
            lambda x, up=largest, i=i: x.sort(descending=up, stable=True)[i][:, :4],
        )
        for largest in (True, False)
        for i in (0, 1)
    }
    check_values(table, x, strides=False)
    if dtype.is_floating_point:
        check_gradients(table, x)


@pytest.mark.parametrize("axis", [0, 1])
def test_topk_of_a_long_row_keeps_the_order_of_ties(axis, device):
    x = sample((2, 20011), device=device).round()
    x[0, -1], x[1, :2] = math.nan, -math.inf
    x = x.movedim(1, axis).contiguous()

    def by_sorting(x, i):
        return x.sort(dim=axis, descending=True, stable=True)[i].narrow(axis, 0, 6)

    table = {
        i: (lambda x, i=i: fw.topk(x, 6, axis)[i], lambda x, i=i: by_sorting(x, i)) for i in (0, 1)
    }
    check_values(table, x, strides=False)
    check_gradients(table, x)
