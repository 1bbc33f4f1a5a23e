"""Times contestants in turn, by the method of `fusewright bench`."""

import itertools
import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

Work = Callable[[int], Any]
"""Does the work once, on the given set of inputs, and returns the outputs."""
Batch = Callable[[], Callable[[], float]]
"""Starts one timing. Its result, in µs a call, may wait for the device and so is read later."""

# L2 does not evict strictly the oldest line, so the sets together are several times its size.
ROTATION_IN_L2S = 4
# This bounds the set-up of tiny cases, which then stay in L2.
MAX_CALLS = 256
# About a millisecond of traffic, beside which the microseconds between two graphs vanish.
GRAPH_BYTES = 2 << 30
# Long enough that reading the clock does not show.
MIN_BATCH_MICROSECONDS = 200
# A last-level cache takes several calls to hand itself over, unless the case is far larger.
MAX_WARM_UP_CALLS = 4
MAX_WARM_UP_BYTES = 128 << 20


def cold_sets(traffic: int) -> int:
    """How many sets of inputs the GPU must take in turn, so that it finds none in L2."""
    l2_bytes: int = torch.cuda.get_device_properties().L2_cache_size
    return min(math.ceil(ROTATION_IN_L2S * l2_bytes / traffic), MAX_CALLS)


@cache
def _pool_owner() -> torch.cuda.CUDAGraph:
    """All graphs share this one's memory, since freeing gigabytes slows the kernels that follow."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    torch.zeros(1, device="cuda")
    graph.capture_end()
    return graph


def gpu_batch(work: Work, sets: int, traffic: int) -> Batch:
    """Captures the calls on the current stream, and times replays between events."""
    calls = sets * min(math.ceil(GRAPH_BYTES / (sets * traffic)), MAX_CALLS // sets)
    for index in range(sets):
        work(index)
    # Each set keeps its outputs until its next turn, so that those are cold too.
    outputs: list[Any] = [None] * sets
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool=_pool_owner().pool())
    try:
        for index in itertools.islice(itertools.cycle(range(sets)), calls):
            outputs[index] = None
            outputs[index] = work(index)
    finally:
        graph.capture_end()
    graph.replay()  # The first replay also uploads the graph.

    def start() -> Callable[[], float]:
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        begin.record()
        graph.replay()
        end.record()

        def read() -> float:
            end.synchronize()
            return float(1e3 * begin.elapsed_time(end) / calls)

        return read

    return start


def host_batch(work: Work, traffic: int) -> Batch:
    def microseconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work(0)
        return 1e6 * (time.perf_counter() - start)

    warm_ups = min(MAX_WARM_UP_CALLS, MAX_WARM_UP_BYTES // max(traffic, 1))
    calls = 1
    microseconds(warm_ups)
    while warm_ups and microseconds(calls) < MIN_BATCH_MICROSECONDS:
        calls *= 2

    def start() -> Callable[[], float]:
        microseconds(warm_ups)
        reading = microseconds(calls) / calls
        return lambda: reading

    return start


def time_interleaved(batches: dict[str, Batch], repeat: int) -> dict[str, list[float]]:
    """The median, and the 20th and 80th percentiles, of each."""
    readings: dict[str, list[Callable[[], float]]] = {name: [] for name in batches}
    names = list(batches)
    for turn in range(repeat if names else 0):
        # The order changes, so that none always inherits the cache that the same rival leaves.
        order = names[turn % len(names) :] + names[: turn % len(names)]
        for name in reversed(order) if turn % 2 else order:
            readings[name].append(batches[name]())
    fractions = torch.tensor([0.5, 0.2, 0.8])
    return {
        name: torch.tensor([read() for read in own]).quantile(fractions).tolist()
        for name, own in readings.items()
    }
