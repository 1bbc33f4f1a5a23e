"""What `peers.py` says of each case, and of all of them at the end."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from case import Case
from contest import OURS, PEERS, Entry

# Timings of one kernel differ by about this much.
NOISE = 1.03
# The traffic from which the floor is a fair limit.
LARGE_KB = 32_000


@dataclass
class Result:
    case: Case
    device: str
    entries: list[Entry]

    def entry(self, fuser: str) -> Entry:
        return next((entry for entry in self.entries if entry.fuser == fuser), Entry(fuser))

    @property
    def ours(self) -> Entry:
        """`fw.jit` where the function traces, and else the back end."""
        is_skipped = self.entry("fused").error.startswith("skipped")
        return self.entry("backend" if is_skipped else "fused")

    @property
    def best_peer(self) -> Entry:
        timed = [
            entry for entry in self.entries if entry.time and entry.fuser not in (*OURS, "floor")
        ]
        return min(timed, key=lambda entry: entry.time, default=Entry("no peer"))

    @property
    def speed_up(self) -> float:
        return _ratio(self.best_peer.time, self.ours.time)

    @property
    def verdict(self) -> str:
        """Of the check, before anything is timed."""
        errors = ", ".join(f"{e.fuser} {e.error}" for e in self.entries if e.has_failed)
        return f"{self.case.name} on {self.device}: {errors or 'checked'}"

    def __str__(self) -> str:
        times = ", ".join(f"{e.fuser} {e.error or f'{e.time:,.1f} µs'}" for e in self.entries)
        verdict = f"; fused is {self.speed_up:.2f}× as fast as {self.best_peer.fuser}"
        return f"{self.case.name} on {self.device}: {times}{verdict * bool(self.speed_up)}"


def _ratio(top: float, bottom: float) -> float:
    """0 where either was not measured."""
    return top / bottom if bottom else 0


def _overview(what: str, ratios: dict[str, float]) -> Iterator[str]:
    if ratios := {name: ratio for name, ratio in ratios.items() if ratio}:
        worst = min(ratios, key=ratios.__getitem__)
        yield (
            f"{what}: {geometric_mean(ratios.values()):.2f}× (geometric mean of {len(ratios)}), "
            f"at worst {ratios[worst]:.2f}× on {worst}"
        )


def _of_device(results: list[Result]) -> Iterator[str]:
    # A view launches nothing, and would compare the hosts' bookkeeping.
    results = [r for r in results if r.ours.kernels]
    yield from _overview("Fused over the best peer", {r.case.name: r.speed_up for r in results})
    for suite in dict.fromkeys(r.case.suite for r in results):
        own = {r.case.name: r.speed_up for r in results if r.case.suite == suite}
        yield from _overview(f"  {suite}", own)
    for r in results:
        if 0 < r.speed_up < 1 / NOISE and r.best_peer.p80 < r.ours.p20:
            yield f"  {r.best_peer.fuser} wins beyond noise: {r.speed_up:.2f}× on {r.case.name}"

    floored = [r for r in results if r.entry("floor").gb_per_s * r.entry("floor").time >= LARGE_KB]
    for name in ("fused", "backend", "inductor"):
        own = {r.case.name: _ratio(r.entry("floor").time, r.entry(name).time) for r in floored}
        yield from _overview(f"{name.capitalize()} over the floor, on large cases", own)

    large = [r for r in results if r.case.is_large]
    eager = {r.case.name: _ratio(r.entry("pytorch").time, r.entry("eager").time) for r in large}
    yield from _overview("Our eager mode over PyTorch, on large cases", eager)
    yield from (f"  {ratio:.2f}× on {n}" for n, ratio in eager.items() if 0 < ratio < 1 / NOISE)

    first_calls = {
        r.case.name: _ratio(r.entry("inductor").compile_ms, r.entry("fused").compile_ms)
        for r in results
        if r.entry("inductor").is_cold and r.entry("fused").is_cold
    }
    yield from _overview("Our first call over Inductor's, where no cache helped", first_calls)
    for r in results:
        if r.entry("inductor").is_scalar_code:
            yield f"WARNING: INDUCTOR'S CODE IS NOT VECTORISED, which flatters ours: {r.case.name}"
    absent = Counter((e.fuser, e.error) for r in results for e in r.entries if e.fuser in PEERS)
    for (peer, error), count in absent.items():
        if error:
            yield f"WARNING: {peer.upper()} DID NOT RUN on {count} of its cases ({error})"


def summarise(results: list[Result]) -> Iterator[str]:
    for device in dict.fromkeys(r.device for r in results):
        yield f"Speed-ups on {device}"
        yield from (f"  {line}" for line in _of_device([r for r in results if r.device == device]))
