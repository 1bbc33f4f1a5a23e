#!/usr/bin/env python3
"""Runs the cases of `fusewright bench` beside PyTorch and its peers, and writes the same CSV.

All contestants of a case share one process, its inputs, its allocator and its stopwatch. That
process is a child, so that a crash costs one case. Progress and a summary go to standard error.
"""

import argparse
import contextlib
import csv
import os
import queue
import random
import re
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import zip_longest
from typing import Any

import contest
import suites
import torch
from case import Case, Random
from child import Child, ChildError, failure
from contest import OURS, PEERS, Entry
from real_suite import real
from scan_suite import scans
from summary import Result, summarise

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
# The inputs of a sampled case: more than a second-level cache holds, and at most 8192² f32s.
SAMPLED_BYTES = range(2 << 20, (256 << 20) + 1)
ENVIRONMENT = {
    # A kernel that was tuned while others compiled on the same GPU would be unfairly slow.
    "FLA_CACHE_RESULTS": "0",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    # Inductor's test of the compiler takes seconds in each process, and if it fails leaves scalar code.
    "TORCHINDUCTOR_VEC_ISA_OK": "1",
    # Host memory is reused, or faulting in the pages of each large result would be most of the time.
    # Without the last two, scraps of aligned blocks stay apart, and the heap grows for many calls.
    "GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}"
    ":glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
}
# Kernels run slower for a moment after gigabytes are freed.
SETTLING_SECONDS = 0.5
CACHE_FOLDERS = ("FUSEWRIGHT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def sample(cases: list[Case], options: argparse.Namespace) -> list[Case]:
    """The name seeds each case's draw. The suites take turns, so a run cut short stays balanced."""
    drawn: dict[str, list[Case]] = {case.suite: [] for case in cases}
    for case in sorted(cases, key=lambda case: random.Random(case.name).random()):
        has_peer = all(contest.peer_bodies(case, d, options.peers) for d in options.devices)
        if has_peer and case.input_bytes in SAMPLED_BYTES and case.operator != "view":
            drawn[case.suite].append(case)
    turns = list(zip_longest(*drawn.values()))[: options.sample]
    return [case for turn in turns for case in turn if case]


def chosen_cases(options: argparse.Namespace) -> list[Case]:
    layouts = (False, True) if options.sample else (options.transpose or options.hard,)
    micro = (case for t in layouts for case in suites.micro(options.size, t, options.broadcast))
    every = (
        *suites.pointwise(),
        *micro,
        *suites.norm(),
        *suites.models(),
        *suites.dropouts(),
        *scans(),
        *(() if options.sample else real()),
    )
    filters = [*options.filter, *(re.compile(f"^{name}$") for name in HARD if options.hard)]
    cases = [
        case
        for case in every
        if (not filters or any(pattern.search(case.name) for pattern in filters))
        and not any(pattern.search(case.name) for pattern in options.exclude)
        and (case.is_large or not options.large)
    ]
    return sample(cases, options) if options.sample else cases


class Worker:
    """The state of a child process. Cases hold lambdas, so they travel as positions."""

    options: argparse.Namespace
    cases: list[Case]
    threads: int
    prepared: dict[tuple[int, str], contest.Contest]

    @classmethod
    def start(cls, options: argparse.Namespace) -> None:
        cls.options, cls.cases, cls.threads = options, chosen_cases(options), fw.threads()
        cls.prepared = {}
        if "inductor" in options.peers:
            from torch._inductor import compile_fx, config  # noqa: F401

            config.autotune_local_cache = False  # As for FLA, in `ENVIRONMENT`.
        if "cuda" in options.devices:
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        if options.cold:  # A compiler's first use also loads it.
            x = Random((48, 80), torch.float32)
            opening = Case("", "opening", "", lambda x: x.cos().sum(0).expand(48, 80) * x, (x,))
            for device in options.devices:
                contest.hold(opening.with_backward(x), device, options.peers, repeat=1)

    @classmethod
    def case(cls, position: int) -> Case:
        case = cls.cases[position]
        threads = cls.options.threads or (1 if case.single_threaded else cls.threads)
        torch.set_num_threads(threads)
        if "inductor" in cls.options.peers:
            # Its cache keys hold this, but not PyTorch's count, and one thread gets serial code.
            torch._inductor.config.cpp.threads = threads
        fw.set_threads(threads)
        return case

    @classmethod
    def warm(cls, position: int, device: str, name: str) -> list[Entry]:
        case = cls.case(position)
        if body := contest.contestants(case, device, [name]).get(name):
            contest.run(body, contest.draw(case, device))
            torch.cuda.empty_cache()
        return []

    @classmethod
    def prepare(cls, position: int, device: str) -> list[Entry]:
        case = cls.case(position)
        prepared = cls.prepared[position, device] = contest.Contest(case, device, cls.options.peers)
        # After a failure the GPU may be unusable, and `probe` does this.
        if cls.options.workers and not any(entry.has_failed for entry in prepared.entries):
            torch.cuda.empty_cache()
        return prepared.entries

    @classmethod
    def hold(cls, position: int, device: str) -> list[Entry]:
        if (position, device) not in cls.prepared:
            cls.prepare(position, device)
        cls.case(position)
        return cls.prepared.pop((position, device)).time(cls.options.repeat)

    @staticmethod
    def probe(device: str) -> None:
        """Fails if an earlier failure left the GPU, or its generator, unusable."""
        torch.cuda.empty_cache()
        torch.rand(1, device=device).item()


Job = tuple[int, str]
"""A case's position and a device."""


class Runner:
    """A worker's process, which is started anew if a case leaves it unusable."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self.child = Child(Worker.start, options)
        self.share: list[Job] = []
        """The jobs that this process is to time."""

    def run(self, method: Callable[..., list[Entry]], job: Job, *more: Any) -> list[Entry]:
        call = partial(self.child.call, patience=self._options.patience)
        try:
            entries: list[Entry] = call(method, *job, *more)
        except ChildError as error:
            entries = [Entry(name, error=failure(error)) for name in ("eager", "fused")]
        try:
            if any(entry.has_failed for entry in entries):
                call(Worker.probe, job[1])
        except ChildError:
            self.child.stop()
            self.child = Child(Worker.start, self._options)
        return entries

    def prepare(self, waiting: deque[Job], cases: list[Case]) -> list[Result]:
        """Takes jobs until none is left. Gives those that broke the process, which are not timed."""
        broken = []
        with contextlib.suppress(IndexError):
            while True:
                job, child = waiting.popleft(), self.child
                result = Result(cases[job[0]], job[1], self.run(Worker.prepare, job))
                print(result.verdict, file=sys.stderr, flush=True)
                if self.child is child:
                    self.share.append(job)
                else:
                    broken.append(result)
                    waiting.extend(self.share)
                    self.share.clear()
        return broken


def in_parallel(
    runners: list[Runner], method: Callable[..., list[Entry]], calls: list[tuple[Any, ...]]
) -> Iterator[list[Entry]]:
    idle: queue.SimpleQueue[Runner] = queue.SimpleQueue()
    for runner in runners:
        idle.put(runner)

    def run(arguments: tuple[Any, ...]) -> list[Entry]:
        runner = idle.get()
        entries = runner.run(method, *arguments)
        idle.put(runner)
        return entries

    with ThreadPoolExecutor(len(runners)) as threads:
        yield from threads.map(run, calls)
    for runner in runners:
        runner.child.stop()


def run_all(cases: list[Case], options: argparse.Namespace) -> Iterator[Result]:
    runners = [Runner(options) for _ in range(options.workers or options.jobs)]
    jobs = [(position, device) for device in options.devices for position in range(len(cases))]
    if options.warm:  # What fails here fails again when it is timed, and is reported then.
        compilers = [name for name in (*reversed(options.peers), *OURS) if name != "pytorch"]
        warmers = [Runner(options) for _ in range(options.warm)]
        list(in_parallel(warmers, Worker.warm, [(job, name) for name in compilers for job in jobs]))
    if not options.workers:
        held = in_parallel(runners, Worker.hold, [(job,) for job in jobs])
        yield from (Result(cases[at], d, own) for (at, d), own in zip(jobs, held, strict=True))
        return
    prepare = partial(Runner.prepare, waiting=deque(jobs), cases=cases)
    with ThreadPoolExecutor(len(runners)) as threads:
        for broken in threads.map(prepare, runners):
            yield from broken
    for runner in runners:
        for job in runner.share:
            yield Result(cases[job[0]], job[1], runner.run(Worker.hold, job))
        runner.child.stop()  # Its memory is then free for the next.
        time.sleep(SETTLING_SECONDS)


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
    add("--sample", type=positive, metavar="N", help="keeps N of each suite, of 2 to 256 MiB")
    many("-d", "--devices", choices=("cpu", "cuda"), help="by default, all that are usable")
    many("-s", "--size", type=positive, metavar="N", help="micro's n")
    add("--transpose", action="store_true", help="transposes micro's last input")
    add("--broadcast", action="store_true", help="makes micro's last input one row")
    add("-n", "--repeat", type=positive, default=30, help="timings of each contestant")
    add("-t", "--threads", type=positive, help="by default one for pointwise, and else all")
    add("--peers", nargs="*", choices=PEERS, help="by default, all installed")
    add("-j", "--jobs", type=positive, default=1, help="cases timed at once, to go with -t 1")
    cache = parser.add_mutually_exclusive_group().add_argument
    cache("--warm", type=positive, metavar="N", help="first fills the caches, with N processes")
    cache("--workers", type=positive, metavar="N", help="N compile at once, then time in turn")
    cache("--cold", action="store_true", help="uses empty caches, to compare first calls")
    add("--patience", type=float, metavar="SECONDS", help="gives up on a case that takes longer")
    add("--list", action="store_true", help="only names the cases")
    options = parser.parse_args(arguments)
    for reason in filter(None, map(contest.why_absent, options.peers or ())):
        parser.error(f"--peers: {reason}")
    options.peers = PEERS if options.peers is None else options.peers
    if "cuda" in options.devices and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    options.devices = options.devices or ["cpu", *["cuda"] * torch.cuda.is_available()]
    if options.jobs > 1 and "cuda" in options.devices:
        parser.error("--jobs needs -d cpu, since cases cannot share a GPU")
    if options.jobs > 1 and options.workers:
        parser.error("--workers time in turn, and so do not go with --jobs")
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
    with contextlib.suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as empty:
        os.environ |= ENVIRONMENT | {
            name: f"{empty}/{name}" for name in CACHE_FOLDERS * options.cold
        }
        for result in run_all(cases, options):
            results.append(result)
            for entry in result.entries:
                row = {k: f"{v:.6g}" * bool(v) for k, v in vars(entry).items() if type(v) is float}
                writer.writerow(vars(result.case) | vars(entry) | row | {"device": result.device})
            sys.stdout.flush()
            print(result, file=sys.stderr)
    failures = sum(any(entry.has_failed for entry in result.entries) for result in results)
    print(
        *summarise(results), f"{len(results)} cases, {failures} failed", sep="\n", file=sys.stderr
    )
    sys.exit(failures > 0 or len(results) < len(cases) * len(options.devices))


if __name__ == "__main__":
    main()
