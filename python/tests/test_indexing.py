import itertools
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from comparing import check_gradients, check_values, expect_alike, sample

import fusewright as fw


def positions(m, x, *shape, below, step=2):
    """Indices that both libraries can make, so that every input of a table is a float."""
    count = torch.Size(shape).numel()
    made = m.arange(count) if m is fw else m.arange(count, device=x.device)
    return (made * step % below).reshape(shape)


def for_both(table):
    return {
        name: (lambda x, f=f: f(fw, x), lambda x, f=f: f(torch, x)) for name, f in table.items()
    }


READS = {
    "index_select": lambda m, x: m.index_select(x, 1, positions(m, x, 7, below=5)),
    "gather": lambda m, x: m.gather(x, 2, positions(m, x, 2, 5, 9, below=6, step=5)),
    "gather one": lambda m, x: m.gather(x.log_softmax(1), 1, positions(m, x, 3, 1, 6, below=5)),
    "embedding": lambda m, x: (fw if m is fw else F).embedding(
        positions(m, x, 2, 4, below=5), x[0], -3
    ),
    "no indices": lambda m, x: m.index_select(x, 1, positions(m, x, 0, below=5)),
    "x[i]": lambda m, x: x[:, positions(m, x, 2, 3, below=9) - 4],
    "x[i, j]": lambda m, x: x[1:, positions(m, x, 4, 1, below=5), positions(m, x, 3, below=6) - 6],
    "x[i, :, j]": lambda m, x: x[positions(m, x, 4, below=3), :, [5, 0, -1, 2]],
}
WRITES = {
    "index_copy": lambda m, x: m.index_copy(x, 1, positions(m, x, 3, below=5), x[:, :3].sin()),
    "index_add": lambda m, x: m.index_add(x, 2, positions(m, x, 6, below=4), x * x, alpha=2),
    "no indices": lambda m, x: m.index_add(x, 0, positions(m, x, 0, below=3), x[:0]),
    "scatter": lambda m, x: m.scatter(x, 1, positions(m, x, 2, 2, 4, below=5), x[:2, :2, :4].cos()),
    "scatter a number": lambda m, x: m.scatter(x, 0, positions(m, x, 1, 5, 6, below=3), 7.0),
    "scatter_add": lambda m, x: m.scatter_add(x, 2, positions(m, x, 3, 5, 6, below=4), x * x),
    "index_put": lambda m, x: m.index_put(
        x, (positions(m, x, 4, below=3), positions(m, x, 4, below=5) - 5), x[0, 0].exp(), True
    ),
}


@pytest.mark.parametrize("table", [READS, WRITES], ids=["reads", "writes"])
def test_indexing_and_its_gradients_match_pytorch(table, device):
    x = sample((3, 5, 6), device=device)
    check_values(for_both(table), x, strides=False)
    check_gradients(for_both(table), x)


def test_each_index_of_a_write_is_checked_against_its_own_extent():
    put = fw.jit(lambda x, i, j: fw.index_put(x, (i, j), 7.0))
    x = torch.zeros(3, 2)
    with pytest.raises(fw.Error, match="index 2 is out of range for an extent of 2"):
        put.into(x, x, torch.tensor([0, -1]), torch.tensor([2, 1]))
    assert x.tolist() == [[0, 0], [0, 0], [0, 7]]


def test_a_bad_index_on_the_gpu_is_a_device_side_assert(device):
    if device == "cpu":
        pytest.skip("the CPU raises at the call")
    program = """
import torch, fusewright as fw
fw.jit(fw.embedding)(torch.tensor([-1]).cuda(), torch.ones(3, 2).cuda())
torch.cuda.synchronize()
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert "device-side assert" in done.stderr
    assert "embedding: index -1 is out of range for an extent of 3" in done.stdout


RESAMPLINGS = {
    "nearest by 2": {"scale_factor": 2},
    "nearest to a size": {"size": (8, 4)},
    "nearest by centres": {"scale_factor": (0.7, 2.3), "mode": "nearest-exact"},
    "bilinear by 2 and 3": {"scale_factor": (2, 3), "mode": "bilinear"},
    "bilinear by fractions": {"scale_factor": (1.7, 0.6), "mode": "bilinear"},
    "bilinear at the corners": {"size": (12, 3), "mode": "bilinear", "align_corners": True},
}


def test_interpolation_and_its_gradients_match_pytorch(device):
    table = {
        name: (lambda x, o=o: fw.interpolate(x, **o), lambda x, o=o: F.interpolate(x, **o))
        for name, o in RESAMPLINGS.items()
    }
    x = sample((1, 2, 5, 7), device=device)
    check_values(table, x, strides=False)
    check_gradients(table, x)


def test_cross_entropy_and_its_gradients_match_pytorch(device):
    def loss(weighted=False, soft=False, **options):
        def side(m, x):
            target = x.flip(0).softmax(1) if soft else positions(m, x, 4, 3, below=6, step=5)
            weight = x[0, :, 0].detach().abs() if weighted else None
            return (fw if m is fw else F).cross_entropy(x, target, weight, **options)

        return side

    table = {
        "mean": loss(ignore_index=4),
        "smoothed sum": loss(reduction="sum", label_smoothing=0.2, ignore_index=0),
        "weighted": loss(weighted=True, label_smoothing=0.1, ignore_index=1),
        "each": loss(reduction="none"),
        "probabilities": loss(weighted=True, soft=True, label_smoothing=0.1),
    }
    x = sample((4, 6, 3), device=device)
    check_values(for_both(table), x, strides=False)
    check_gradients(for_both(table), x)


def test_packed_sequences_are_scanned_apart(device):
    offsets = [0, 0, 4, 4, 5, 9]

    def step_by_step(x, g, initial):
        hs, lasts = [], []
        for h, (start, end) in zip(initial, itertools.pairwise(offsets), strict=True):
            for t in range(start, end):
                h = g[0, t].exp() * h + x[0, t]
                hs.append(h)
            lasts.append(h)
        return torch.stack(hs)[None], torch.stack(lasts)

    def results(scan, inputs):
        h, last = scan(*inputs)
        gradients = torch.autograd.grad((h * h).sum() + (last * last).sum(), inputs)
        return {str(i): y.detach().cpu() for i, y in enumerate([h, last, *gradients])}

    packed = fw.jit(lambda x, g, initial, cu: fw.hgrn(x, g, initial=initial, cu_seqlens=cu))
    cu = torch.tensor(offsets, dtype=torch.int32, device=device)
    shapes = [(1, 9, 3), (1, 9, 3), (5, 3)]
    inputs = [sample(shape, torch.float64, device).requires_grad_() for shape in shapes]
    actual = results(lambda *xs: packed(*xs, cu), inputs)
    expect_alike(actual, results(step_by_step, inputs), strides=False)

    x, g, initial = (value.detach().clone() for value in inputs)
    x[0, 3] = torch.nan
    h, last = packed(x, g, initial, cu)
    assert h[0, :, 0].isnan().nonzero().tolist() == [[3]]
    assert last[:, 0].isnan().nonzero().tolist() == [[1]]
