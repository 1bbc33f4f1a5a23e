"""Checks and times the contestants of one case."""

import contextlib
import importlib.util
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import floor
import stopwatch
import torch
from case import DROPOUT_P, Body, Case, Random, Seed
from child import failure
from torch import Tensor
from torch.utils._pytree import tree_leaves

import fusewright as fw

OURS = ("eager", "fused", "backend")
PEERS = ("pytorch", "inductor", "fla", "liger")
# The module of each peer that PyTorch does not bring, and the distribution that holds it.
_PACKAGES = {"fla": ("fla", "fla-core"), "liger": ("liger_kernel", "liger-kernel")}

# By the narrowest input: the error allowed in the L2 norm, and in the greatest magnitude. Eager
# contestants round after each operation, so it is a few roundings of the 16-bit types.
_TOLERANCES = {torch.bfloat16: 2**-5, torch.float16: 2**-8, torch.float32: 1e-4}
_TOLERANCES[torch.float64] = 1e-10
# A peer draws masks of its own, so only the norms of its results can be compared.
_RANDOM_TOLERANCE = 0.05

Arguments = tuple[list[Any], list[Tensor]]
"""The inputs and the cotangents."""


@dataclass
class Entry:
    """One contestant's outcome. Times are in µs, and 0 where they were not measured."""

    fuser: str
    time: float = 0.0
    p20: float = 0.0
    p80: float = 0.0
    gb_per_s: float = 0.0
    kernels: int | None = None
    compile_ms: float = 0.0
    error: str = ""
    is_cold: bool = False
    """Whether its first call compiled all that it ran."""
    is_scalar_code: bool = False

    @property
    def has_failed(self) -> bool:
        return self.error.startswith("failed")


def contestants(case: Case, device: str, peers: Sequence[str]) -> dict[str, Body]:
    fused = fw.jit(case.body, name=case.operator)
    chosen: dict[str, Body]
    if case.is_real:
        chosen = {"fused": fused, "backend": _compiled(case.body, "fusewright")}
    else:
        chosen = {"eager": fw.eager(case.body, name=case.operator), "fused": fused}
    for name, body in peer_bodies(case, device, peers).items():
        chosen[name] = _compiled(body, name) if name == "inductor" else body
    return chosen


def why_absent(peer: str) -> str:
    """Empty if the peer is installed."""
    module, distribution = _PACKAGES.get(peer, ("torch", "torch"))
    return "" if importlib.util.find_spec(module) else f"{distribution} is not installed"


def peer_bodies(case: Case, device: str, peers: Sequence[str]) -> dict[str, Body]:
    bodies = {"pytorch": case.body, "inductor": case.body, **case.peers}
    return {
        name: body
        for name in peers
        # The bodies that only one peer runs are all written for the GPU.
        if (body := bodies.get(name)) and (name not in case.peers or device == "cuda")
    }


def _compiled(body: Body, backend: str) -> Body:
    """Dynamo keeps what it compiles with the code, and so each case gets a copy of its own."""

    def own(*inputs: Any) -> Any:
        return body(*inputs)

    own.__code__ = own.__code__.replace()
    return torch.compile(own, backend=backend, dynamic=False, fullgraph=True)


def draw(case: Case, device: str) -> Arguments:
    inputs = case.transform(*(x.draw(device) if isinstance(x, Random) else x for x in case.inputs))
    cotangents = [cotangent.draw(device) for cotangent in case.cotangents]
    if case.trained:
        cotangents = [torch.randn_like(y) for y in tree_leaves(case.body(*inputs))]
    for x in _floats(inputs[: case.trained or None]):
        x.requires_grad_(bool(cotangents))
    return [int(x) if isinstance(x, Seed) else x for x in inputs], cotangents


def _floats(values: list[Any]) -> list[Tensor]:
    return [x for x in values if isinstance(x, Tensor) and x.is_floating_point()]


def _trained(inputs: list[Any]) -> list[Tensor]:
    return [x for x in _floats(inputs) if x.requires_grad]


def run(body: Body, arguments: Arguments) -> list[Tensor]:
    """The outputs, and then the gradients if there are cotangents."""
    inputs, cotangents = arguments
    result = body(*inputs)
    outputs = list(result) if isinstance(result, tuple | list) else [result]
    if cotangents:
        outputs += torch.autograd.grad(outputs, _trained(inputs), cotangents)
    return outputs


def _run_set(body: Body, sets: list[Arguments], at: int) -> list[Tensor]:
    return run(body, sets[at])


@fw.jit
def _mask(x: fw.Value, seed: fw.Value) -> fw.Value:
    return fw.ne(fw.dropout(fw.ones_like(x), DROPOUT_P, seed), 0)


def _reference(case: Case, arguments: Arguments, dtype: torch.dtype) -> list[Tensor]:
    """PyTorch's results in a wider type."""

    def wide(x: Any) -> Any:
        is_float = isinstance(x, Tensor) and x.is_floating_point()
        return x.detach().to(dtype).requires_grad_(x.requires_grad) if is_float else x

    inputs, cotangents = ([wide(x) for x in part] for part in arguments)
    for at, x in enumerate(case.inputs):
        if isinstance(x, Seed):
            inputs[at] = _mask(arguments[0][0].detach(), int(x))
    return [result.detach() for result in run(case.body, (inputs, cotangents))]


def check(
    results: list[Tensor], reference: list[Tensor], tolerance: float, norms: Sequence[float]
) -> None:
    """Holds the difference to the tolerance in each of the `norms`, or with none only the size."""
    for at, (result, wanted) in enumerate(zip(results, reference, strict=True)):
        if result.shape != wanted.shape:
            raise ValueError(f"result {at} has shape {result.shape}, not {wanted.shape}")
        wanted = wanted if wanted.itemsize > 1 and wanted.is_floating_point() else wanted.float()
        got = result.detach().to(wanted.dtype)
        if norms:
            difference = got - wanted
            error = torch.stack([difference.norm(p) / wanted.norm(p) for p in norms]).max()
        else:
            error = (got.norm() / wanted.norm() - 1).abs()
        if not error <= (tolerance if norms else _RANDOM_TOLERANCE):
            raise ValueError(f"result {at} is {error:.2g} off the reference, relatively")


@contextlib.contextmanager
def _recording_failure(entry: Entry) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise  # Other workers may be to blame, and the case is tried again when it is alone.
    except Exception as error:  # noqa: BLE001
        traceback.print_exc(limit=-6)
        entry.error = failure(error)


def _cache_hits(fuser: str) -> int:
    if fuser != "inductor":
        return fw.stats().kernel_cache_hits + fw.stats().disk_cache_hits
    return int(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])


def _first_call(entry: Entry, body: Body, arguments: Arguments, device: str) -> list[Tensor]:
    if device == "cuda":
        torch.cuda.synchronize()  # Loading a kernel may wait for those that are queued.
    hits, launches, start = _cache_hits(entry.fuser), fw.stats().launches, time.perf_counter()
    if (entry.fuser, device) == ("inductor", "cpu"):
        from torch._inductor.utils import run_and_get_code

        results, sources = run_and_get_code(run, body, arguments)
        entry.is_scalar_code = any("cpp_fused" in s and "at::vec::" not in s for s in sources)
    else:
        results = run(body, arguments)
    entry.compile_ms = 1e3 * (time.perf_counter() - start)
    entry.is_cold = _cache_hits(entry.fuser) == hits
    entry.kernels = fw.stats().launches - launches if entry.fuser in OURS else None
    return results


def _traffic(fused: Body, arguments: Arguments) -> int:
    """The bytes of the inputs and the results, and of what the fused backward reads again."""
    saved: list[Tensor] = []

    def save(tensor: Tensor) -> Tensor:
        saved.append(tensor.detach())
        return saved[-1]

    with torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor):
        results = run(fused, arguments)
    tensors = [x for x in tree_leaves((arguments, results, saved)) if isinstance(x, Tensor)]
    return sum(tensor.untyped_storage().nbytes() for tensor in tensors)


def _passes(case: Case, body: Body, arguments: Arguments) -> list[floor.Traffic]:
    """A backward's floor reads the inputs again, whichever of them it needs."""
    inputs, cotangents = arguments
    read = sum(x.bytes_read for x in case.tensors)
    written = sum(y.nbytes for y in run(body, (inputs, [])))
    gradients = sum(x.nbytes for x in _trained(inputs))
    backward = floor.Traffic(read + written, gradients)
    return [floor.Traffic(read, written), *[backward] * bool(cotangents)]


class Contest:
    """Making one compiles and checks the contestants, and keeps none of their memory.

    A contestant that fails gets an error, and the others go on.
    """

    def __init__(self, case: Case, device: str, peers: Sequence[str]) -> None:
        self._case, self._device = case, device
        self._bodies = contestants(case, device, peers)
        self._entries = {name: Entry(name) for name in self._bodies}
        for name in filter(why_absent, self._bodies):
            self._entries[name].error = f"skipped: {why_absent(name)}"
        torch.manual_seed(0)
        arguments = draw(case, device)
        self._passes = _passes(case, case.body, arguments) if case.is_real else []
        self._traffic = sum(map(sum, self._passes))
        if case.is_real:
            with _recording_failure(self._entries["fused"]):
                self._skip_if_refused(arguments)
        self._check(arguments)
        if not case.is_real and self._entries["fused"].kernels != 0:
            self._traffic = _traffic(self._bodies["fused"], arguments)

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def _skip_if_refused(self, arguments: Arguments) -> None:
        """A real graph may use what only the back end takes, by leaving it to PyTorch."""
        try:
            fw.jit(self._case.body).plan(*arguments[0])
        except (TypeError, AttributeError) as refusal:
            self._entries["fused"].error = f"skipped: {refusal}".splitlines()[0]

    def _check(self, arguments: Arguments) -> None:
        case = self._case
        tolerance = max(_TOLERANCES.get(x.dtype, 0) for x in case.tensors)
        is_narrow = tolerance > _TOLERANCES[torch.float32]
        reference = _reference(case, arguments, torch.float32 if is_narrow else torch.float64)
        is_random = any(isinstance(x, Seed) for x in case.inputs)
        # In a real graph a rounding can move one element past a kink, or to another quantised level.
        norms = (2,) if case.is_real else (2, torch.inf)
        # Fused goes first, or it would find eager's kernel for a single operation compiled.
        for name, body in ({"fused": self._bodies["fused"]} | self._bodies).items():
            if not self._entries[name].error:
                with _recording_failure(self._entries[name]):
                    results = _first_call(self._entries[name], body, arguments, self._device)
                    exact = name in OURS or not is_random
                    check(results, reference, tolerance, norms if exact else ())

    def time(self, repeat: int) -> list[Entry]:
        case, device, traffic, entries = self._case, self._device, self._traffic, self._entries
        torch.manual_seed(0)
        count = stopwatch.cold_sets(traffic) if device == "cuda" and traffic else 1
        sets = [draw(case, device) for _ in range(count)]
        batch: Callable[[stopwatch.Work], stopwatch.Batch]
        if device == "cuda" and traffic:
            batch = partial(stopwatch.gpu_batch, sets=count, traffic=traffic)
        else:
            batch = partial(stopwatch.host_batch, traffic=traffic)
        batches = {}
        for name, body in self._bodies.items():
            if not entries[name].error:
                with _recording_failure(entries[name]):
                    batches[name] = batch(partial(_run_set, body, sets))
        if self._passes:
            entries["floor"] = Entry("floor")
            # A captured graph does not keep its buffers alive.
            ways = list(floor.ways(self._passes, device, count))
            for at, way in enumerate(ways):
                with _recording_failure(entries["floor"]):
                    batches[f"floor {at}"] = batch(way)
        for name, (median, low, high) in stopwatch.time_interleaved(batches, repeat).items():
            entry = entries[name.split()[0]]
            if not entry.time or median < entry.time:
                entry.time, entry.p20, entry.p80 = median, low, high
                entry.gb_per_s = traffic / median / 1e3
        return self.entries


def hold(case: Case, device: str, peers: Sequence[str], repeat: int) -> list[Entry]:
    return Contest(case, device, peers).time(repeat)
