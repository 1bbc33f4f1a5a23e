"""A user's function, and tracing it onto a tape."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusewright import _core, _ops, _state, _tree
from fusewright._dtypes import DType
from fusewright._tape import Body, Dialect, Frame, Tape
from fusewright._value import REBINDING, Memory, Value, current_frame, record, to_slot

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Type = tuple[tuple[int, ...], DType] | type
"""An array's shape and type, or `int` or `float` for a number."""

_STATE = "<state>"
_MAX_RESTARTS = 8
_PACKAGE = os.path.dirname(__file__)


class StateFound(Exception):
    """The function reads more state than its call has passed. The call must start again."""


class Options(NamedTuple):
    """What the library is told about a function."""

    name: str
    eager: bool
    round_like_eager: bool = False
    batch_invariant: bool = False

    def define(self, body: Body) -> _core.Function:
        return _core.Function(body, *self)

    def backward_of(
        self, body: Body, wrt: Sequence[int], inputs: int, absent: Sequence[bool]
    ) -> Body:
        """A function of the inputs, the cotangents, and perhaps the results."""
        return lambda nodes: self.define(body).backward(wrt, inputs, absent).inline(nodes)

    @property
    def for_backward(self) -> Options:
        return self._replace(name=f"{self.name}_backward")


class Recording(NamedTuple):
    tape: Tape
    results: Any
    """The skeleton of what the function returned."""
    types: list[tuple[tuple[int, ...], DType]]
    """Of its leaves."""
    carries_gradient: list[bool]
    """For each of those, whether one can flow from it to the arguments that want one."""
    rearranged: set[int]
    """Those that PyTorch would return as views, even if they are laid out like their argument."""


class Source:
    def __init__(
        self, function: Callable[..., Any], options: Options, static: Sequence[str] = ()
    ) -> None:
        self.function = function
        self.options = options
        self.name = name = options.name
        self.identity = os.urandom(8).hex()
        """Tells it from any other, in any process."""
        self.static = (static,) if isinstance(static, str) else tuple(static)
        """The parameters whose arguments are compiled in."""
        parameters = inspect.signature(function).parameters if static else {}
        if unknown := set(self.static) - parameters.keys():
            raise ValueError(f"jit: {name} has no parameter named {min(unknown)!r}")
        self._positions = [
            position
            for position, (key, parameter) in enumerate(parameters.items())
            if key in self.static and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        ]
        self.reads: list[_state.Read] = []
        self.markers = [self.mark_static] if static else []
        """Holds the quickest way to `mark`, and is empty for as long as that changes nothing."""
        self.operators: dict[object, Any] = {}
        """What it is to PyTorch's tracers, for each set of constants."""
        self._kept: dict[int, object] = {}
        """The objects whose ids are in keys, so that no other takes the same."""
        self._restarts = 0
        self.is_ours = False
        """Whether the function is the package's own, and so runs no code of the user's."""
        self.recordings: dict[tuple[Type, ...], Recording] | None = None
        """If a dict, one trace serves all calls of the same types. None then carries a gradient."""

    @classmethod
    def of_body(cls, body: Body, options: Options) -> Source:
        """A function of one argument for each node, in which None stands for a constant 0."""

        def function(*values: Value | None) -> tuple[Value, ...]:
            operands = [0 if value is None else value for value in values]
            results = record(options.name, lambda _, nodes: body(nodes), operands)
            results[0]._tape.ruled.update(value._slot for value in results)
            return tuple(results)

        source = cls(function, options)
        source.is_ours = True
        return source

    def mark(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """Wraps the static arguments, and adds the state that the function is known to read."""
        args, kwargs = self.mark_static(args, kwargs)
        if self.reads:
            state = [_state.hidden_argument(getattr(o, name, None)) for o, name in self.reads]
            kwargs = {**kwargs, _STATE: state}
        return args, kwargs

    def mark_static(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if not self.static:
            return args, kwargs
        return (
            tuple([self._marked(x) if i in self._positions else x for i, x in enumerate(args)]),
            {key: self._marked(x) if key in self.static else x for key, x in kwargs.items()},
        )

    def _marked(self, value: Any) -> _tree.Static:
        kind = type(value)
        if kind.__hash__ is None or kind is Value or _state.is_array(value):
            raise TypeError(
                f"{self.name}: a static argument must be a constant such as a number or a tuple, "
                f"got {kind.__name__}"
            )
        return _tree.Static(value)

    def settled(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], use: Callable[..., Any]
    ) -> Any:
        """`use(args, kwargs)` on marked arguments, once they hold all the state that is read."""
        while True:
            try:
                return use(*self.mark(args, kwargs))
            except StateFound:
                continue

    def inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if watch := _state.current():
            watch.follow(self.function)
        tape = current_frame(self.name).tape
        was_rounding = tape.is_rounding
        tape.is_rounding |= self.options.round_like_eager
        try:
            return self.function(*args, **kwargs)
        finally:
            tape.is_rounding = was_rounding

    def record(
        self,
        skeleton: Any,
        types: Sequence[Type],
        library: str | None,
        device: int | None,
        wrt: Sequence[int] = (),
        may_restart: bool = True,
    ) -> Recording:
        """Runs the function once. `skeleton` is that of its marked arguments."""
        tape, recordings = Tape(self._dialect(library, device)), []

        def body(nodes: list[_core.Node]) -> list[_core.Node]:
            frame = Frame(tape, {}, tape.steps)
            *tape.inputs, tape.seed = map(frame.bind, nodes)
            values = [Value(tape, slot, Memory(is_argument=True)) for slot in tape.inputs]
            with frame.recording():
                args, kwargs = _tree.unflatten(skeleton, values)
                returned = self._run(args, kwargs, tape, may_restart)
                results, shape = _tree.flatten(returned, lambda node: node is not None)
                tape.outputs = [to_slot(f"{self.name}: a result", result) for result in results]
            outputs = [frame.node(slot) for slot in tape.outputs]
            described = [(tuple(node.shape), DType(node.dtype)) for node in outputs]
            carries = _core.carry_gradients(outputs, [nodes[i] for i in wrt])
            rearranged = {i for i, slot in enumerate(tape.outputs) if slot in tape.rearranged}
            recordings.append(Recording(tape, shape, described, carries, rearranged))
            return []

        layouts = [layout_for(each) for each in [*types, ((), DType.int64)]]
        try:
            self.options.define(body).outputs(layouts)
        except (TypeError, ValueError, IndexError, AttributeError, _core.Error) as error:
            _name_the_line(error)
            raise
        _refuse_lost_updates(self.name, tape)
        tape.is_finished = True
        return recordings[0]

    def _dialect(self, library: str | None, device: int | None) -> Dialect:
        if self.is_ours or library == "" or not sys.modules.get("torch"):
            return Dialect(library, device)
        from fusewright._torch.code import TorchCode

        return TorchCode(library, device)

    def _run(self, args: Any, kwargs: dict[str, Any], tape: Tape, may_restart: bool) -> Any:
        if self.is_ours or tape.dialect.library == "":
            return self.function(*args, **kwargs)

        def stand_in(array: Any) -> Value | None:
            """For the rest of a trace that will be repeated, with the array as an input."""
            dtype = str(array.dtype).removeprefix("torch.")
            # Such as a constant that is kept on the host, which only Python can read.
            is_elsewhere = str(array.device) == "cpu" and tape.dialect.device is not None
            is_alike = isinstance(array, tape.dialect.array_type) and dtype in DType.__members__
            if not may_restart or not is_alike or is_elsewhere:
                return None
            value = _ops.zeros(tuple(array.shape), dtype=dtype)
            value._memory.is_argument = True
            return value

        watch = _state.Watch(self.reads, kwargs.pop(_STATE, ()), stand_in)
        with watch.active():
            returned = self.inline(args, kwargs)
        self._kept |= watch.identified
        if may_restart:
            self._note(watch.new_reads(self.name))
        return returned

    def _note(self, reads: list[_state.Read]) -> None:
        self._restarts = self._restarts + 1 if reads else 0
        if self._restarts > _MAX_RESTARTS:
            raise TypeError(f"{self.name}: reads new modules in every trace; make them outside it")
        if reads:
            self.reads += reads
            self.markers[:] = [self.mark]
            raise StateFound


def named_in(module: str, qualified_name: str) -> Any:
    """What a loaded module has under a dotted name, or None."""
    found: Any = sys.modules.get(module)
    for part in qualified_name.split("."):
        found = getattr(found, part, None)
    return found


def layout_for(described: Type, strides: Sequence[int] = ()) -> _core.Layout:
    if isinstance(described, type):
        return _core.Layout.of_number(described(1))
    return _core.Layout.of_spec(described[0], described[1].value, None, strides)


def _name_the_line(error: Exception) -> None:
    """Adds the user's line to an error that the package raised."""
    frames = traceback.extract_tb(error.__traceback__)
    pytorch = getattr(sys.modules.get("torch"), "__path__", [_PACKAGE])[0]
    theirs = [frame for frame in frames if not frame.filename.startswith((_PACKAGE, pytorch))]
    is_ours = frames[-1].filename.startswith(_PACKAGE) and len(error.args) == 1
    if theirs and is_ours and "\n  at " not in str(error):
        place = theirs[-1]
        error.args = (f"{error}\n  at {place.filename}:{place.lineno}: {place.line}",)


def _refuse_lost_updates(name: str, tape: Tape) -> None:
    """An `x -= y` whose result nothing uses, while x lives on, was meant to write to memory."""
    last_use = {slot: len(tape.steps) for slot in tape.outputs if isinstance(slot, int)}
    made_at = {}
    for position, step in reversed(list(enumerate(tape.steps)) if tape.rebindings else []):
        made_at.update(dict.fromkeys(step.results, position))
        if any(slot in last_use for slot in step.results):
            for slot in step.operands:
                if isinstance(slot, int):
                    last_use.setdefault(slot, position)
    for symbol, old, new, is_argument in tape.rebindings:
        lives_on = new in made_at and last_use.get(old, -1) > made_at[new]
        if new in made_at and new not in last_use and (is_argument or lives_on):
            raise TypeError(
                f"{name}: `{symbol}` writes no memory in a jitted function, and its result is never "
                "used; return the new value, and store it with f.into(outputs, *args)"
            )
        if lives_on:
            message = (
                f"{name}: another name still has the value from before a `{symbol}`; {REBINDING}"
            )
            warnings.warn(message, stacklevel=1)
