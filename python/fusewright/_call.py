"""The first call with a new layout: checking the arguments, tracing, and making a launcher."""

from __future__ import annotations

import enum
import functools
import math
import numbers
import re
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from fusewright import _core, _nvrtc, _tree
from fusewright._dtypes import DType, as_dtype
from fusewright._libraries import CuPy, Device, Entry, Library, NumPy
from fusewright._plan import Plan, Spec
from fusewright._source import Recording, Source, Type
from fusewright._value import Value

# Other objects could change between calls without the cache noticing.
_CONSTANTS: tuple[type, ...] = (types.NoneType, bool, str, type, _tree.Static)
_CONSTANTS += (types.FunctionType, types.BuiltinFunctionType)
_CONSTANTS_BY_NAME = {("torch", "dtype"), ("torch", "device"), ("numpy", "dtype")}
_CONSTANTS_BY_NAME |= {("numpy", "bool"), ("numpy", "bool_")}


def _pytorch(torch: Any) -> Library:
    from fusewright._torch.tensors import PyTorch

    return PyTorch()


_ARRAY_TYPES: list[tuple[str, str, Callable[[Any], Library]]] = [
    ("torch", "Tensor", _pytorch),
    ("numpy", "ndarray", NumPy),
    ("cupy", "ndarray", CuPy),
]
_libraries: dict[str, Library] = {}


def library_of(kind: type) -> Library | None:
    """Imports nothing: a library whose array is at hand is loaded already."""
    for name, array_type, make in _ARRAY_TYPES:
        module = sys.modules.get(name)
        if issubclass(kind, getattr(module, array_type, ())):
            return _libraries.get(name) or _libraries.setdefault(name, make(module))
    return None


def _role(kind: type) -> Any:
    if library := library_of(kind):
        return ... if library.only_wraps(kind) else library.importer
    if kind is Value:
        return NotImplemented
    if issubclass(kind, enum.Enum):
        return True
    names = {(base.__module__, base.__name__) for base in kind.__mro__}
    if issubclass(kind, _CONSTANTS) or names & _CONSTANTS_BY_NAME:
        return None
    if issubclass(kind, numbers.Real):
        return int if issubclass(kind, numbers.Integral) else float
    return tuple if issubclass(kind, tuple) else ...


class _Roles(dict[type, Any]):
    """For each type, what the extension does with an argument.

    | An `Importer`    | Reads an array                                                  |
    | `int`, `float`   | Converts a number                                               |
    | `tuple`          | Walks through a named tuple, unless it holds only numbers       |
    | None, True       | Puts a constant in the key, by value or by identity             |
    | NotImplemented   | Inlines the function, since this is a traced value              |
    | `...`            | Leaves the call to Python, which finds a way or raises an error |
    """

    def __missing__(self, kind: type) -> Any:
        return self.setdefault(kind, _role(kind))


ROLES = _Roles()


def _parse_device(device: object, context: str) -> Device:
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", str(device))
    if not match:
        raise ValueError(f"{context}: the device {device} is not supported; use cpu or cuda")
    return None if match[0] == "cpu" else int(match[1] or 0)


def _describe(device: Device) -> str:
    return "the CPU" if device is None else f"cuda:{device}"


def _from_detached(make_view: Callable[[Any], Any], base: Any) -> Any:
    return make_view(base.detach())


def is_leaf(name: str, node: object) -> bool:
    """Whether it is an array or a number. Refuses what is not a constant either."""
    role = ROLES[type(node)]
    if role is int or role is float or library_of(type(node)) or isinstance(node, Spec):
        return True
    if role is None or role is True or _tree.is_numbers(node):
        return False
    raise TypeError(
        f"{name}: cannot take a {type(node).__name__}; pass PyTorch, NumPy or CuPy arrays "
        "and numbers, in tuples, lists or dicts if need be, or name it in fw.jit(static=...)"
    )


class Call:
    """One function with one set of arguments. What it returns keeps none of their memory alive."""

    def __init__(self, source: Source, arguments: Any) -> None:
        self.source = source
        self.name = source.name
        self.leaves, self.skeleton = _tree.flatten(arguments, lambda x: is_leaf(self.name, x))
        self._library: Library | None = None
        self._devices: list[Device] = []
        self._types: list[Type] = []
        self._recording: Recording | None = None
        self._layouts = [self._take(x, f"argument {i}") for i, x in enumerate(self.leaves)]
        self.wrt = [i for i, x in enumerate(self.leaves) if getattr(x, "requires_grad", False)]
        """The leaves that require gradients."""
        if self.device is not None:
            _nvrtc.load()

    @property
    def device(self) -> Device:
        return self._devices[0] if self._devices else None

    @property
    def library(self) -> Library:
        if any(isinstance(leaf, Spec) for leaf in self.leaves):
            raise TypeError(f"{self.name}: a Spec has no memory to run on; it serves only `plan`")
        if self._library is None:
            raise TypeError(f"{self.name}: needs at least one array, to tell what kind to return")
        return self._library

    def _take(self, leaf: Any, role: str) -> _core.Layout:
        context = f"{self.name}: {role}"
        library = library_of(type(leaf))
        if isinstance(leaf, Spec):
            device = self._meet(_parse_device(leaf.device, context), context)
            dtype = as_dtype(leaf.dtype, context)
            self._types.append((tuple(leaf.shape), dtype))
            return _core.Layout.of_spec(leaf.shape, dtype.value, device, leaf.strides)
        if library is None:
            self._types.append(ROLES[type(leaf)])
            return _core.Layout.of_number(ROLES[type(leaf)](leaf))
        if self._library not in (None, library):
            raise TypeError(
                f"{context}: is from {library.name}, but an earlier one is from "
                f"{self.library.name}; convert one with from_dlpack, which copies nothing"
            )
        self._library = library
        self._meet(library.device_of(leaf, context), context)
        dtype = as_dtype(leaf.dtype, context)
        library.dtype_for(dtype, context)
        self._types.append((tuple(leaf.shape), dtype))
        return library.importer.layout(leaf)

    def _meet(self, device: Device, context: str) -> Device:
        self._devices.append(device)
        if device != self.device:
            raise _core.Error(
                f"{context}: is on {_describe(device)}, but an earlier one is on "
                f"{_describe(self.device)}; move one to the other's device"
            )
        return device

    @property
    def recording(self) -> Recording:
        # Before Python 3.12, a `cached_property` would let only one thread trace at a time.
        if self._recording is None:
            library = self._library.name if self._library else None if self._devices else ""
            described = tuple(self._types[: len(self.leaves)])
            record = functools.partial(
                self.source.record, self.skeleton, described, library, self.device
            )
            if (kept := self.source.recordings) is None:
                self._recording = record(self.wrt)
            else:
                self._recording = kept[described] = kept.get(described) or record()
        return self._recording

    def function(self, **changes: Any) -> _core.Function:
        return self.source.options._replace(**changes).define(self.recording.tape.replay)

    @property
    def layouts(self) -> list[_core.Layout]:
        """Of the leaves, and then of the seed if the function draws."""
        seed = _core.Layout.of_spec((), DType.int64.value, self.device, ())
        return self._layouts + [seed] * bool(self.recording.tape.draws)

    @property
    def draw_seed(self) -> Callable[[], Any] | None:
        draws = self.recording.tape.draws
        return self.library.seed_source(self.device, draws[0]) if draws else None

    def plan(self, target: str | None) -> Plan:
        if target and target.startswith("sm_"):
            _nvrtc.load()
        return Plan(self.function().plan(self.layouts, target))

    def launcher(
        self,
        prepared: _core.Prepared,
        makers: Sequence[Callable[..., Any]],
        pack: Callable[[tuple[Any, ...]], Any] | None,
    ) -> _core.Launcher:
        library, device = self.library, self.device
        return _core.Launcher(
            prepared, library.importer, device, makers, pack, library.scratch(device)
        )

    def makers(self, prepared: _core.Prepared) -> list[Callable[..., Any]]:
        """For each output, what allocates it, or else makes it from the argument that it views."""
        outputs = prepared.outputs
        makers = [self._maker(output, i) for i, output in enumerate(outputs)]
        for i, carries in enumerate(self.recording.carries_gradient):
            if not carries and outputs[i].view_of in self.wrt:
                makers[i] = functools.partial(_from_detached, makers[i])
        return makers

    def _maker(self, output: _core.Output, position: int) -> Callable[..., Any]:
        library, shape, strides = self.library, tuple(output.shape), tuple(output.strides)
        if output.view_of is None:
            dtype = library.dtype_for(DType(output.dtype), f"{self.name}: a result")
            if position not in self.recording.rearranged:
                strides = self._like_an_argument(shape, strides)
            return library.allocator(shape, strides, dtype, self.device)
        base = self.leaves[output.view_of]
        whole = base.shape, tuple(library.strides_of(base)), 0
        is_alike = (shape, strides, output.offset) == whole
        if is_alike and position not in self.recording.rearranged:
            return lambda base: base
        return functools.partial(library.view, shape=shape, strides=strides, offset=output.offset)

    def _like_an_argument(
        self, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> tuple[int, ...]:
        """An axis of extent 1 may have any stride, and PyTorch reads channels-last from that."""
        for leaf in self.leaves if 1 in shape else ():
            if getattr(leaf, "shape", None) == shape:
                own = tuple(self.library.strides_of(leaf))
                steps = {1, math.prod(shape), *strides}
                pairs = zip(shape, own, strides, strict=True)
                is_alike = all(a == b or (n == 1 and a in steps) for n, a, b in pairs)
                return own if is_alike else strides
        return strides

    def for_inference(self) -> Entry:
        _ = self.library  # Its errors come before the function's.
        prepared = self.function().prepare(self.layouts)
        pack = _tree.packer(self.recording.results)
        return self._seeded(self.launcher(prepared, self.makers(prepared), pack))

    def _take_outputs(self, tree: Any) -> list[_core.Layout]:
        outputs = _tree.outputs_for(self.name, tree, self.recording.results)
        for i, output in enumerate(outputs):
            if not library_of(type(output)) and not isinstance(output, Spec):
                kind = type(output).__name__
                raise TypeError(f"{self.name}: output {i} is a {kind}, not an array")
        return [self._take(output, f"output {i}") for i, output in enumerate(outputs)]

    def _planned_layouts(self, outputs: Any) -> tuple[list[_core.Layout], list[_core.Layout]]:
        """Of the arguments and the outputs. A `Spec` that is both is updated in place."""
        leaves = _tree.outputs_for(self.name, outputs, self.recording.results)
        places = {id(x): at for at, x in enumerate(leaves) if isinstance(x, Spec)}

        def placed(leaf: Any, layout: _core.Layout) -> _core.Layout:
            return layout.placed(places[id(leaf)]) if id(leaf) in places else layout

        given = list(map(placed, leaves, self._take_outputs(outputs)))
        return list(map(placed, [*self.leaves, None], self.layouts)), given

    def plan_into(self, outputs: Any) -> Plan:
        return Plan(self.function().plan_into(*self._planned_layouts(outputs)))

    def prepare(self, outputs: Any = None) -> None:
        """Compiles the kernels of the call, or of an `into`, for a later one to find."""
        if outputs is None:
            self.function().prepare(self.layouts)
        else:
            self.function().prepare_into(*self._planned_layouts(outputs))

    def for_writing(self, outputs: Any) -> Entry:
        """The entry takes the leaves, and then the outputs."""
        given = self._take_outputs(outputs)
        self.library.refuse_lost_gradients(self.name, [*_tree.arrays_in(outputs), *self.leaves])
        return self._seeded(
            self.launcher(self.function().prepare_into(self.layouts, given), [], tuple)
        )

    def _seeded(self, launcher: _core.Launcher) -> Entry:
        draw, count = self.draw_seed, len(self.leaves)
        if draw is None:
            return launcher
        return lambda leaves: launcher.run(ROLES, (*leaves[:count], draw(), *leaves[count:]))
