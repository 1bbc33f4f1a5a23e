#!/usr/bin/env python3
"""Runs whole models in bf16 under PyTorch eager, Inductor and our back end, and writes a CSV.

Each model and mode has a process of its own. They compile from empty caches, by default all at
once, and are then timed in turn while the others are idle.
"""

import argparse
import copy
import csv
import itertools
import os
import re
import statistics
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, fields
from typing import Any
from unittest.mock import patch

from child import CONTEXT, Child, failure

MODES = ("training", "inference", "decode", "step")
MODELS = {
    **dict.fromkeys(("gpt2", "bert", "llama", "resnet18"), MODES[:2]),
    "qwen3": ("training", "decode"),
    **dict.fromkeys(("gemma2", "t5", "vit", "convnext", "efficientnet", "resnet26"), MODES[:1]),
    "swin": ("inference",),
    "adamw": ("step",),
}
BACKENDS = ("fusewright", "inductor")
# Roundings fall differently, so a compiled model may be this many times as far from f64 as eager.
ALLOWED_ERROR_RATIO = 3
# A tensor on which eager was lucky, such as the loss, is held to one rounding to bf16.
LEAST_RELATIVE_ERROR = 2**-8
STEPS_PER_SAMPLE = 5
CACHED_TOKENS = 1024
# A GPU has room for few of the wide reference runs at once.
REFERENCES_AT_ONCE = 3
# The operators whose kernels are a library's under every back end.
PRODUCTS = re.compile(
    r"aten::(.*(convolution|conv_depthwise|attention).*|(add|badd)?b?mm|addmv|mv)$"
)


@dataclass
class Row:
    model: str
    mode: str
    backend: str
    launches: int | None = None
    step_ms: float | None = None
    gpu_ms: float | None = None
    first_call_s: float | None = None
    error_ratio: float | None = None
    error: str = ""
    other_gpu_ms: float | None = None
    peak_mb: float | None = None
    own_first_call_s: float | None = None


# The steps that a worker has compiled and checked, and has yet to time.
_prepared: list[tuple[Row, Callable[[], Any] | None]] = []
_turn: Any = nullcontext()
_compiling: Any = nullcontext()


def start_worker(turn: Any, compiling: Any) -> None:
    global _turn, _compiling
    _turn, _compiling = turn, compiling


@contextmanager
def recording_failure(row: Row) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        row.error = failure(error)


def seconds(action: Callable[[], Any], device: str, times: int = 1) -> float:
    import torch

    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(times):
        action()
    synchronize()
    return (time.perf_counter() - start) / times


@contextmanager
def timing_tracers() -> Iterator[Callable[[], float]]:
    """Gives the seconds spent so far in Dynamo and in AOTAutograd's tracing, which no back end avoids."""
    from torch._dynamo.utils import compilation_time_metrics as metrics
    from torch._functorch import aot_autograd

    def in_dynamo() -> float:
        whole, backend = "_compile.compile_inner", "OutputGraph.call_user_compiler"
        return sum(metrics.get(whole, ())) - sum(metrics.get(backend, ()))

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            spans.append(time.perf_counter() - start)
            return result

        return call

    spans = [-in_dynamo()]
    stages = ("create_aot_state", "aot_stage1_graph_capture")
    with patch.dict(vars(aot_autograd), {x: timed(getattr(aot_autograd, x)) for x in stages}):
        yield lambda: sum(spans) + in_dynamo()


def step_of(model: Any, batch: tuple[Any, ...], mode: str, backend: str) -> Callable[[], list[Any]]:
    """A step gives the model's results, in training with every parameter's gradient."""
    import torch

    parameters = list(model.parameters())
    if mode == "step":
        return optimiser_step(parameters, backend)
    if mode == "decode":
        return decode_step(model, batch[0], backend)
    if backend != "eager":
        model.compile(backend=backend)

    def infer() -> list[Any]:
        with torch.no_grad():
            return list(model(*batch))

    def train() -> list[Any]:
        loss, *logits = model(*batch)
        return [loss.detach(), *logits, *torch.autograd.grad(loss, parameters)]

    return train if mode == "training" else infer


def optimiser_step(parameters: list[Any], backend: str) -> Callable[[], list[Any]]:
    """It gives the parameters, and takes steps so long that the check would see a wrong one."""
    import torch

    for parameter in parameters:
        parameter.grad = parameter.detach().sin() + 0.01
    optimiser = torch.optim.AdamW(parameters, lr=0.1, fused=backend == "eager" or None)

    def update() -> list[Any]:
        optimiser.step()
        return parameters

    return update if backend == "eager" else torch.compile(update, backend=backend)


def decode_step(model: Any, token: Any, backend: str) -> Callable[[], list[Any]]:
    import torch
    import transformers

    cache = transformers.StaticCache(config=model.config, max_cache_len=CACHED_TOKENS)
    steps = itertools.count(1)

    def decode() -> list[Any]:
        if next(steps) % CACHED_TOKENS == 0:
            cache.reset()
        with torch.no_grad():
            return [model(input_ids=token, past_key_values=cache).logits]

    decode()  # This allocates the cache.
    if backend != "eager":
        model.compile(backend=backend)
    return decode


def errors(results: list[Any], exact: list[Any]) -> list[float]:
    pairs = zip(results, exact, strict=True)
    return [(got.detach().to(want.dtype) - want).norm().item() for got, want in pairs]


def prepare(name: str, mode: str, options: argparse.Namespace) -> None:
    import networks
    import torch

    device = options.device
    dtype = torch.float32 if mode == "step" else torch.bfloat16
    wide = torch.float64 if name in networks.NAMES or mode == "step" else torch.float32
    with torch.device(device):
        model, batch = networks.build(name, options.layers, options.tiny, mode == "decode")
    if options.row_major:
        for x in (*model.parameters(), *batch):
            x.data = x.data.clone(memory_format=torch.contiguous_format)
    model.train(mode == "training").to(device, dtype)
    batch = tuple(x.to(device, dtype if x.is_floating_point() else None) for x in batch)
    with _turn, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        wide_batch = tuple(x.to(wide) if x.is_floating_point() else x for x in batch)
        exact = step_of(copy.deepcopy(model).to(wide), wide_batch, mode, "eager")()
        exact = [x.detach() if x.is_floating_point() else x.double() for x in exact]
        torch.cuda.empty_cache()
    least = [LEAST_RELATIVE_ERROR * tensor.norm().item() for tensor in exact]
    allowed: list[float] = []
    for backend in ("eager", *options.backends):
        row = Row(name, mode, backend)
        step = None
        with recording_failure(row):
            own = copy.deepcopy(model)
            if backend != "eager":
                # A first compile loads the compiler, which a process does only once.
                opening = torch.ones(8, device=device, requires_grad=True)
                torch.compile(lambda x: (x + 1).sum(), backend=backend)(opening).backward()
            first, results = step_of(own, batch, mode, backend), []
            with _turn if backend == "eager" else _compiling:
                with timing_tracers() as in_tracers:
                    row.first_call_s = seconds(lambda: results.extend(first()), device)  # noqa: B023
                    row.own_first_call_s = row.first_call_s - in_tracers()

                found = errors(results, exact)
                results.clear()
                seconds(first, device)  # With its state set up, a step may be compiled again.
                torch.cuda.empty_cache()
            step = first  # A wrong one is still timed, with the failure beside its figures.
            allowed = allowed or [
                max(*pair, sys.float_info.min) for pair in zip(found, least, strict=True)
            ]
            ratios = torch.tensor(found).double() / torch.tensor(allowed, dtype=torch.float64)
            row.error_ratio = ratios.max().item()
            if not row.error_ratio <= ALLOWED_ERROR_RATIO:
                raise ValueError(f"result {ratios.argmax().item()} differs from eager's")
        _prepared.append((row, step))
        print(f"{name} {mode} {backend}: {row.error or 'checked'}", file=sys.stderr, flush=True)


def measure(options: argparse.Namespace) -> list[Row]:
    steps = [(row, step) for row, step in _prepared if step]
    samples: list[list[float]] = [[] for _ in steps]
    for _ in range(options.repeat + 1):
        for (row, step), own in zip(steps, samples, strict=True):
            with recording_failure(row):
                own.append(seconds(step, options.device, STEPS_PER_SAMPLE))
    for (row, step), own in zip(steps, samples, strict=True):
        with recording_failure(row):
            row.step_ms = 1e3 * statistics.median(own[1:])
            if options.device == "cuda":
                profile(row, step, options.kernels)
    return [row for row, _ in _prepared]


def profile(row: Row, step: Callable[[], Any], listed: int) -> None:
    import torch
    from torch.profiler import ProfilerActivity

    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as trace:
        seconds(step, "cuda")
    row.peak_mb = (torch.cuda.max_memory_allocated() - before) / 1e6
    events = trace.events()
    launches = [e for e in events if e.device_type.name == "CUDA" and not e.is_user_annotation]
    row.launches = len(launches)
    row.gpu_ms = sum(launch.time_range.elapsed_us() for launch in launches) / 1e3
    products = sum(k.duration for e in events if PRODUCTS.match(e.name) for k in e.kernels)
    row.other_gpu_ms = row.gpu_ms - products / 1e3
    libraries = {k.name for e in events if PRODUCTS.match(e.name) for k in e.kernels}
    times = defaultdict(list)
    for launch in launches:
        if launch.name not in libraries:
            times[launch.name].append(launch.time_range.elapsed_us())
    for name, own in sorted(times.items(), key=lambda entry: -sum(entry[1]))[:listed]:
        title = f"{row.model} {row.mode} {row.backend}"
        print(f"{title} {sum(own):8.0f} µs ×{len(own):<3} {name[:120]}", file=sys.stderr)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("-d", "--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("-n", "--repeat", type=int, default=10, help="timings of each")
    parser.add_argument("--layers", type=int, default=4, help="of GPT-2, BERT and Llama")
    parser.add_argument("--patience", type=float, metavar="SECONDS", help="for all the compiles")
    parser.add_argument(
        "--kernels", type=int, default=0, metavar="N", help="lists the slowest other kernels"
    )
    parser.add_argument(
        "--at-once", type=int, metavar="N", help="first calls; 1 gives each all the cores"
    )
    parser.add_argument(
        "--row-major", action="store_true", help="images that are not channels-last"
    )
    parser.add_argument("--tiny", action="store_true", help="sizes that only try the script")
    options = parser.parse_args()

    options.jobs = [
        (n, mode) for n in options.models for mode in MODELS[n] if mode in options.modes
    ]
    if not options.jobs:
        parser.error("none of these models runs in these modes")
    options.at_once = len(options.jobs) if options.at_once is None else options.at_once
    if min(options.repeat, options.layers, options.at_once) < 1:
        parser.error("--repeat, --layers and --at-once must be at least 1")
    return options


def run_all(options: argparse.Namespace) -> Iterator[Row]:
    turn = CONTEXT.Semaphore(REFERENCES_AT_ONCE)
    compiling = CONTEXT.Semaphore(options.at_once)
    children = {job: Child(start_worker, turn, compiling) for job in options.jobs}
    with ThreadPoolExecutor(len(children)) as threads:
        prepared = {
            job: threads.submit(child.call, prepare, *job, options, patience=options.patience)
            for job, child in children.items()
        }
    for job, child in children.items():
        crash = Row(job[0], job[1], backend="")
        with recording_failure(crash):
            prepared[job].result()
            yield from child.call(measure, options, patience=options.patience)
        if crash.error:
            yield crash
        child.stop()  # Its memory is then free, well before the next one has warmed up.


def main() -> None:
    options = parse_options()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(field.name for field in fields(Row))
    failed = False
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        for name in ("TORCHINDUCTOR", "TRITON", "FUSEWRIGHT"):
            os.environ[f"{name}_CACHE_DIR"] = os.path.join(caches, name)
        share = len(os.sched_getaffinity(0)) // options.at_once
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(share, 4)))
        for row in run_all(options):
            cells = asdict(row).values()
            writer.writerow(f"{cell:.4g}" if isinstance(cell, float) else cell for cell in cells)
            sys.stdout.flush()
            failed |= bool(row.error)
    sys.exit(failed)


if __name__ == "__main__":
    main()
