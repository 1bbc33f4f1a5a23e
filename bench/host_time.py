#!/usr/bin/env python3
"""Prints how long a warm call from Python keeps the calling thread, beside PyTorch's own calls."""

import statistics
import timeit
from collections.abc import Callable

import torch

import fusewright as fw
from fusewright.torch import ScaleResidualLayerNormScaleShift

# Few enough calls that the GPU's queue never fills, which would time the GPU instead.
CALLS = 200
ROUNDS = 101


@fw.jit
def add_relu(x: fw.Value, y: fw.Value) -> fw.Value:
    return fw.relu(x + y)


def cases(device: str) -> dict[str, Callable[[], object]]:
    x, y = torch.randn(2, 1, 2, 32, device=device)
    row = torch.randn(32, device=device)
    learned = x.clone().requires_grad_()
    block = fw.jit(fw.scale_residual_norm_scale_shift)
    layer = ScaleResidualLayerNormScaleShift(32)
    found: dict[str, Callable[[], object]] = {
        "fusewright relu(x + y)": lambda: add_relu(x, y),
        "pytorch x + y": lambda: x + y,
        "pytorch relu(x + y)": lambda: torch.relu(x + y),
        "fusewright block, 5 inputs and 2 outputs": lambda: block(x, y, row, row, row),
        "fusewright block as a layer": lambda: layer(x, y, row, row, row),
        "fusewright relu(x + y), for autograd": lambda: add_relu(learned, y),
        "pytorch relu(x + y), for autograd": lambda: torch.relu(learned + y),
    }
    if device == "cpu":
        a, b = x.numpy(), y.numpy()
        found["fusewright relu(x + y) on NumPy"] = lambda: add_relu(a, b)
    return found


def microseconds(call: Callable[[], object], device: str) -> list[float]:
    call()
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    rounds = timeit.repeat(call, setup=wait, number=CALLS, repeat=ROUNDS)
    return [seconds / CALLS * 1e6 for seconds in rounds]


def main() -> None:
    print(f"{'device':8}{'call':44}{'median µs':>10}{'least':>8}")
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        for name, call in cases(device).items():
            times = microseconds(call, device)
            print(f"{device:8}{name:44}{statistics.median(times):10.2f}{min(times):8.2f}")


if __name__ == "__main__":
    main()
