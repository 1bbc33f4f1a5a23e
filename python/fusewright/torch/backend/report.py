"""What the back end fused, and what it left to PyTorch and why."""

from collections import Counter
from dataclasses import dataclass, field

from .jitted import JittedRegion


def _counted(name: str, count: int) -> str:
    return name if count == 1 else f"{name} ×{count}"


@dataclass
class GraphReport:
    """One compiled graph. Views launch nothing, and are not listed."""

    kind: str
    """`inference`, `forward` or `backward`, or `whole` if it failed before it was split."""
    regions: list[tuple[str, ...]] = field(default_factory=list)
    """The operations of each jitted function, in the order in which they run."""
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How often each (operation, reason) stayed with PyTorch."""
    left_bytes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The bytes of their operands and results, in the example that was traced."""
    functions: list[JittedRegion] = field(default_factory=list, repr=False)
    """The regions that have results. Each has its `names`, its floor's `bytes`, and `plan_for`."""
    failures: list[str] = field(default_factory=list)
    """The errors after which PyTorch ran a region, or the whole graph, in our place."""
    not_recorded: str = ""
    """Why it is not replayed as a CUDA graph, if that was asked for."""

    def __str__(self) -> str:
        fused = f"operations fused: {sum(map(len, self.regions))}, regions: {len(self.regions)}"
        lines = [f"{self.kind}: {fused}, left to PyTorch: {self.left.total()}"]
        for region, count in Counter(self.regions).items():
            operations = ", ".join(_counted(*entry) for entry in Counter(region).items())
            lines.append(f"  {_counted('fused', count)}: {operations}")
        for (operation, reason), count in self.left.items():
            lines.append(f"  left {_counted(operation, count)}: {reason}")
        if self.not_recorded:
            lines.append(f"  no CUDA graph: {self.not_recorded}")
        return "\n".join([*lines, *(f"  failed: {failure}" for failure in self.failures)])


@dataclass(eq=False)
class Report:
    """Collects the graphs of `torch.compile(..., options={"report": report})` as they compile.

    A backward graph compiles, and so appears, when it first runs.
    """

    graphs: list[GraphReport] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(map(str, self.graphs)) or "nothing has been compiled"
