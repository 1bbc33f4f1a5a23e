"""One run of a user's function, recorded so that it never has to run again.

The library traces a function several times: for its forward, to learn what its backward reads, and
for each layout of that backward. Python's state may change in between, so they all replay one tape.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import itertools
import sys
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from fusewright import _core
from fusewright._core import Node

Slot: TypeAlias = int | Node
"""The number of a step's result or of an input, or else a constant."""
Body: TypeAlias = Callable[[list[Node]], list[Node]]
"""A function as the library traces it."""
Run: TypeAlias = "Callable[[Frame, list[Any]], Sequence[Node]]"
"""What a step does with its operands' nodes."""


class Dialect:
    """What an array library adds to the meaning of traced code."""

    def __init__(self, library: str | None = None, device: int | None = None) -> None:
        self.library = library
        """The name of the one that the arguments come from."""
        self.device = device

    @property
    def speaks_numpy(self) -> bool:
        return self.library in ("numpy", "cupy") or not sys.modules.get("torch")

    @property
    def array_type(self) -> Any:
        """The class that traced values stand for."""
        if self.speaks_numpy:
            return getattr(sys.modules.get(self.library or "numpy"), "ndarray", object)
        return sys.modules["torch"].Tensor

    def surroundings(self) -> contextlib.AbstractContextManager[object]:
        """Entered whenever the user's code runs."""
        return contextlib.nullcontext()

    def pauses_gradients(self) -> bool:
        return False

    def lift(self, array: object) -> Any:
        """The traced value for an array that the function itself made, or else None."""
        return None


class Step(NamedTuple):
    run: Run
    operands: Sequence[Slot | None]
    results: Sequence[int]


class Tape:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.steps: list[Step] = []
        self.inputs: list[int] = []
        self.outputs: list[Slot] = []
        self.seed: int | None = None
        """A last input, for the draws that name no seed. Only a tape that `draws` is given it."""
        self.draws: list[str] = []
        """The operations that drew from it. Their positions are their salts."""
        self.is_finished = False
        self.is_rounding = False
        """Whether the steps now come from an inlined function with `round_like_eager`."""
        self.ruled: set[int] = set()
        """The slots whose gradient the user has changed on the way, with a rule or by detaching."""
        self.rearranged: set[int] = set()
        """The slots that a view such as `reshape` made."""
        self.rebindings: list[tuple[str, int, int, bool]] = []
        """For each `x += y`: its name, x's slot, the result's, and whether x is an argument's."""
        self.slots = itertools.count()

    def replay(self, nodes: list[Node]) -> list[Node]:
        inputs = [*self.inputs, self.seed or 0][: len(self.inputs) + bool(self.draws)]
        frame = Frame(self, dict(zip(inputs, nodes, strict=True)), [])
        return frame.play(self.steps, self.outputs)


_current: contextvars.ContextVar[Frame | None] = contextvars.ContextVar("frame", default=None)
current = _current.get


class Frame(NamedTuple):
    """A tape in one of the library's traces."""

    tape: Tape
    nodes: MutableMapping[int, Node]
    steps: list[Step]
    """Where new ones are recorded."""

    def node(self, slot: Slot) -> Node:
        return self.nodes[slot] if isinstance(slot, int) else slot

    def bind(self, node: Node) -> int:
        slot = next(self.tape.slots)
        self.nodes[slot] = node
        return slot

    def record(self, run: Run, operands: Sequence[Slot | None]) -> list[int]:
        run = _rounding(run) if self.tape.is_rounding else run
        results = [self.bind(node) for node in run(self, self._operands(operands))]
        self.steps.append(Step(run, operands, results))
        if any(slot in self.tape.ruled for slot in operands):
            self.tape.ruled.update(results)
        return results

    def play(self, steps: Sequence[Step], outputs: Sequence[Slot]) -> list[Node]:
        for run, operands, results in steps:
            self.nodes.update(zip(results, run(self, self._operands(operands)), strict=True))
        return [self.node(slot) for slot in outputs]

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with self.tape.dialect.surroundings():
                yield
        finally:
            _current.reset(token)

    def _operands(self, slots: Sequence[Slot | None]) -> list[Node | None]:
        return [None if slot is None else self.node(slot) for slot in slots]


def _rounding(run: Run) -> Run:
    def rounded(frame: Frame, nodes: list[Any]) -> list[Node]:
        return _core.Function(lambda _: run(frame, nodes), "", round_like_eager=True).inline([])

    return rounded


class Rule:
    """A step that gives its first `count` operands a gradient rule, by the operands after them.

    `trace` takes the slots of their cotangents and then of themselves. It runs once, when the rule
    is first needed.
    """

    def __init__(self, count: int, trace: Callable[[list[int]], list[Slot]]) -> None:
        self._count = count
        self._trace = trace
        self._recorded: tuple[list[int], list[Step], list[Slot]] | None = None

    def __call__(self, frame: Frame, operands: list[Node]) -> list[Node]:
        results, inputs = operands[: self._count], operands[self._count :]
        if self._count == 1:
            return [_core.with_gradient(results[0], inputs, lambda *two: self._apply(frame, two))]

        # The library's rules have one result. So the results pass their cotangents to a hub, which
        # is older than they are and so is reached after all of them.
        cotangents: dict[int, Node] = {}

        def gather(dy: Node, y: Node) -> list[Node]:
            given = [
                cotangents.pop(i) if i in cotangents else _filled(0, x)
                for i, x in enumerate(results)
            ]
            return self._apply(frame, given + ruled)

        def passing(position: int) -> Callable[[Node, Node], list[Node]]:
            def rule(dy: Node, y: Node) -> list[Node]:
                cotangents[position] = dy
                return [_filled(1, hub)]

            return rule

        hub = _core.with_gradient(_filled(0, Node.constant(0.0)), inputs, gather)
        ruled = [_core.with_gradient(y, [hub], passing(i)) for i, y in enumerate(results)]
        return ruled

    def _apply(self, outer: Frame, given: Sequence[Node]) -> list[Node]:
        frame = Frame(outer.tape, collections.ChainMap({}, outer.nodes), [])
        if self._recorded:
            parameters, steps, gradients = self._recorded
            frame.nodes.update(zip(parameters, given, strict=True))
            return frame.play(steps, gradients)
        parameters = [frame.bind(node) for node in given]
        with frame.recording():
            gradients = self._trace(parameters)
        self._recorded = parameters, frame.steps, gradients
        return [frame.node(slot) for slot in gradients]


def _filled(number: int, like: Node) -> Node:
    return _core.apply("full", [Node.constant(number)], like.shape, like.dtype)[0]
