#!/usr/bin/env python3
"""Runs the cases of `fusewright bench` beside PyTorch and its peers, and writes the same CSV.

All contestants of a case share one process, its inputs, its allocator and its stopwatch. That
process is a child, so that a crash costs one case. Progress and a summary go to standard error.
"""

import argparse
import contextlib
import csv
import multiprocessing
import os
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial

import contest
import suites
import torch
from case import Case
from contest import OURS, PEERS, Entry
from scan_suite import scans

import fusewright as fw

HEADER = "fuser,device,operator,shape,time,p20,p80,gb_per_s,kernels,compile_ms,error,suite"
# Cases on which the best peer is 1.3 to 5 times off the speed of memory.
HARD = (
    "micro/add_relu_softmax/8192_transpose",
    "models/softmax_axis0/8192x8192_bf16",
    "models/softmax/4096x131072_bf16",
    "models/group_norm_silu_channels_last/8x320x128x128_bf16",
    "models/layer_norm_bwd/16384x4096_bf16",
    "dropout/bias_dropout_gelu(_bwd)?/2x4096x4096_f16",
    "scan/(chunk|recurrent)/16x(1024|16384)x512_bf16",
    "scan/(chunk|recurrent)_bwd/16x16384x512_bf16",
    "scan/cumsum/16x4194304_f32",
)
# With its outputs, such a case moves about twice as much or more.
LARGE_INPUT_BYTES = 16_000_000
# Timings of one kernel differ by about this much.
NOISE = 1.03


def is_large(case: Case) -> bool:
    return sum(x.span * x.dtype.itemsize for x in case.tensors) >= LARGE_INPUT_BYTES


def chosen_cases(options: argparse.Namespace) -> list[Case]:
    micro = suites.micro(options.size, options.transpose or options.hard, options.broadcast)
    every = (
        *suites.pointwise(),
        *micro,
        *suites.norm(),
        *suites.models(),
        *suites.dropouts(),
        *scans(),
    )
    filters = [*options.filter, *(re.compile(f"^{name}$") for name in HARD if options.hard)]
    return [
        case
        for case in every
        if (not filters or any(pattern.search(case.name) for pattern in filters))
        and not any(pattern.search(case.name) for pattern in options.exclude)
        and (is_large(case) or not options.large)
    ]


class Worker:
    """The state of a child process. Cases hold lambdas, so they travel as positions."""

    options: argparse.Namespace
    cases: list[Case]
    threads: int

    @classmethod
    def start(cls, options: argparse.Namespace) -> None:
        cls.options, cls.cases, cls.threads = options, chosen_cases(options), fw.threads()
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What peers print is no part of the CSV.
        if "inductor" in options.peers:
            from torch._inductor import compile_fx, config  # noqa: F401

            config.autotune_local_cache = False  # As for FLA, in `run_all`.
        if "cuda" in options.devices:
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.

    @classmethod
    def case(cls, position: int) -> Case:
        case = cls.cases[position]
        threads = cls.options.threads or (1 if case.single_threaded else cls.threads)
        torch.set_num_threads(threads)
        fw.set_threads(threads)
        return case

    @classmethod
    def warm(cls, position: int, device: str, name: str) -> None:
        case = cls.case(position)
        if body := contest.contestants(case, device, [name]).get(name):
            contest.run(body, contest.draw(case, device))
            torch.cuda.empty_cache()

    @classmethod
    def hold(cls, position: int, device: str) -> list[Entry]:
        return contest.hold(cls.case(position), device, cls.options.peers, cls.options.repeat)

    @staticmethod
    def probe(device: str) -> None:
        """Fails if an earlier failure left the GPU, or its generator, unusable."""
        torch.rand(1, device=device).item()


def run_all(
    cases: list[Case], options: argparse.Namespace
) -> Iterator[tuple[Case, str, list[Entry]]]:
    # A kernel that was tuned while others compiled on the same GPU would be unfairly slow.
    os.environ |= {"FLA_CACHE_RESULTS": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    context = multiprocessing.get_context("spawn")
    pool = partial(
        ProcessPoolExecutor, mp_context=context, initializer=Worker.start, initargs=(options,)
    )
    jobs = [(position, device) for device in options.devices for position in range(len(cases))]
    worker = pool(1)
    worker.submit(Worker.probe, "cpu")  # It starts up while the others compile.
    if options.warm:
        compilers = [name for name in (*reversed(options.peers), *OURS) if name != "pytorch"]
        with pool(options.warm) as warmers:
            # What fails here fails again below, and is reported there.
            wait([warmers.submit(Worker.warm, *job, name) for name in compilers for job in jobs])
    for position, device in jobs:
        try:
            entries = worker.submit(Worker.hold, position, device).result()
        except Exception as error:  # noqa: BLE001
            reason = f"failed: {type(error).__name__}: {error}".splitlines()[0]
            entries = [Entry(name, error=reason) for name in OURS]
        yield cases[position], device, entries
        if any(entry.error for entry in entries):
            try:
                worker.submit(Worker.probe, device).result()
            except Exception:  # noqa: BLE001
                worker.shutdown()
                worker = pool(1)
    worker.shutdown()


def describe(entries: list[Entry]) -> str:
    times = {entry.fuser: entry.time for entry in entries if entry.time}
    text = ", ".join(f"{e.fuser} {e.error or f'{e.time:,.1f} µs'}" for e in entries)
    rivals = [name for name in times if name not in OURS]
    if rivals and "fused" in times:
        best = min(rivals, key=times.__getitem__)
        text += f"; fused is {times[best] / times['fused']:.2f}× as fast as {best}"
    return text


def summarise(results: list[tuple[Case, str, list[Entry]]]) -> Iterator[str]:
    ratios = {}
    for case, device, entries in results:
        name, times = f"{case.name} on {device}", {entry.fuser: entry.time for entry in entries}
        ours, theirs = times["eager"], times.get("pytorch")
        if ours and theirs and is_large(case) and entries[0].kernels:
            ratios[name] = ours / theirs
        if any(entry.is_scalar_code for entry in entries):
            yield f"WARNING: INDUCTOR'S CODE IS NOT VECTORISED, so its time flatters ours: {name}"
    if ratios:
        slower = {name: ratio for name, ratio in ratios.items() if ratio > NOISE}
        yield (
            f"On {len(ratios)} large cases our eager mode takes "
            f"{statistics.geometric_mean(ratios.values()):.2f}× PyTorch's time (geometric mean), "
            f"at worst {max(ratios.values()):.2f}×; above {NOISE}× on {len(slower)}"
        )
        yield from (f"  {ratio:.2f}× {name}" for name, ratio in slower.items())


def parse_options(arguments: Sequence[str]) -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
        return int(text)

    def pattern(text: str) -> re.Pattern[str]:
        try:
            return re.compile(text)
        except re.error as error:
            raise argparse.ArgumentTypeError(
                f"{text!r} is no regular expression: {error}"
            ) from None

    parser = argparse.ArgumentParser(description=__doc__)
    add, many = parser.add_argument, partial(parser.add_argument, action="append", default=[])
    many("-k", "--filter", type=pattern, metavar="REGEX", help="keeps the cases that match any")
    many("-x", "--exclude", type=pattern, metavar="REGEX", help="leaves out those that match")
    add("--hard", action="store_true", help="keeps those on which the peers are furthest off")
    add("--large", action="store_true", help="leaves out those with under 16 MB of inputs")
    many("-d", "--devices", choices=("cpu", "cuda"), help="by default, all that are usable")
    many("-s", "--size", type=positive, metavar="N", help="micro's n")
    add("--transpose", action="store_true", help="transposes micro's last input")
    add("--broadcast", action="store_true", help="makes micro's last input one row")
    add("-n", "--repeat", type=positive, default=30, help="timings of each contestant")
    add("-t", "--threads", type=positive, help="by default one for pointwise, and else all")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="by default, all installed")
    add("--warm", type=positive, metavar="N", help="first fills the caches, with N processes")
    add("--list", action="store_true", help="only names the cases")
    options = parser.parse_args(arguments)
    if "cuda" in options.devices and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    options.devices = options.devices or ["cpu", *["cuda"] * torch.cuda.is_available()]
    return options


def main() -> None:
    options = parse_options(sys.argv[1:])
    cases = chosen_cases(options)
    if not cases:
        sys.exit("peers.py: no case matches; --list names them")
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return
    writer = csv.DictWriter(
        sys.stdout, HEADER.split(","), extrasaction="ignore", lineterminator="\n"
    )
    writer.writeheader()
    results = []
    with contextlib.suppress(KeyboardInterrupt):
        for case, device, entries in run_all(cases, options):
            results.append((case, device, entries))
            for entry in entries:
                row = {k: f"{v:.6g}" if isinstance(v, float) else v for k, v in vars(entry).items()}
                writer.writerow(vars(case) | row | {"device": device})
            sys.stdout.flush()
            print(f"{case.name} on {device}: {describe(entries)}", file=sys.stderr)
    failures = sum(any(entry.error for entry in entries) for _, _, entries in results)
    print(
        *summarise(results), f"{len(results)} cases, {failures} failed", sep="\n", file=sys.stderr
    )
    sys.exit(failures > 0 or len(results) < len(cases) * len(options.devices))


if __name__ == "__main__":
    main()
