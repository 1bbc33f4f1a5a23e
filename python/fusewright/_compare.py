"""Timing a function fused, an operation at a time, and in PyTorch, beside the floor."""

from __future__ import annotations

import dataclasses
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from fusewright import _core
from fusewright._call import Call
from fusewright._jit import Function
from fusewright._plan import stats

_REPEAT = 30
_CALLS_IN_A_GRAPH = 10


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """Times are in microseconds, and on a GPU leave out the host. Printing it shows them as a table."""

    eager: _core.Timing
    fused: _core.Timing
    floor: _core.Timing | None
    """A hand-written kernel that only moves `bytes`. A function that launches nothing has none."""
    bytes: int
    pytorch: float | None
    """PyTorch's own median time, if it can run the function."""
    _table: str

    def __repr__(self) -> str:
        if self.pytorch is None:
            return self._table
        ratio = self.pytorch / self.fused.time
        return (
            f"{self._table.rstrip()}\nPyTorch: {self.pytorch:.3g} µs, {ratio:.2f}× the fused time\n"
        )


def compare(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Checks the function's results against the reference interpreter, and then times it.

    It may be jitted already. Only its forward is timed, and the arguments are left as they were.
    """
    jitted = function if isinstance(function, Function) else Function(function, None, (), False)
    source = jitted._source

    def measure(*marked: Any) -> tuple[Call, _core.Comparison]:
        call = Call(source, marked)
        library, draw, layouts = call.library, call.draw_seed, call.layouts
        seed = draw() if draw else None
        if draw:
            layouts[-1] = library.importer.layout(seed)
        if call.device is not None:
            library.synchronize(call.device)  # The measurement has a stream of its own.
        return call, _core.compare(call.function(eager=False), call.function(eager=True), layouts)

    call, ours = source.settled(args, kwargs, measure)
    theirs = None
    if call.library.name == "torch" and ours.timed:
        theirs = _time_pytorch(lambda: source.function(*args, **kwargs), call.device)
    return Comparison(ours.eager, ours.fused, ours.floor, ours.bytes, theirs, ours.text)


def _time_pytorch(run: Callable[[], Any], device: int | None) -> float | None:
    torch = sys.modules["torch"]
    try:
        with torch.no_grad():
            launches = stats().launches
            run()
            if stats().launches != launches:  # It calls jitted functions.
                return None
            timer = _host_timer(run) if device is None else _graph_timer(torch, run, device)
            return statistics.median(timer() for _ in range(_REPEAT))
    except (TypeError, AttributeError, RuntimeError):
        return None  # It uses operations that only we have.


def _host_timer(run: Callable[[], Any]) -> Callable[[], float]:
    def timer() -> float:
        start = time.perf_counter()
        run()
        return (time.perf_counter() - start) * 1e6

    return timer


def _graph_timer(torch: Any, run: Callable[[], Any], device: int) -> Callable[[], float]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=torch.cuda.Stream(device)):
        for _ in range(_CALLS_IN_A_GRAPH):
            run()

    def timer() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.cuda.device(device):
            start.record()
            graph.replay()
            end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / _CALLS_IN_A_GRAPH

    return timer
