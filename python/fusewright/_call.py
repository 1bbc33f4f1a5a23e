"""The first call with a new layout: checking the arguments, tracing, and making a launcher."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from fusewright import _core, _nvrtc, _tree
from fusewright._dtypes import DType, as_dtype
from fusewright._libraries import Device, Entry, Library
from fusewright._plan import Plan, Spec
from fusewright._roles import ROLES, library_of
from fusewright._source import Recording, Source, Type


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

    @functools.cached_property
    def recording(self) -> Recording:
        library = self._library.name if self._library else None if self._devices else ""
        types = self._types[: len(self.leaves)]
        return self.source.record(self.skeleton, types, library, self.device, self.wrt)

    def function(self, **changes: Any) -> _core.Function:
        return self.source.options._replace(**changes).define(self.recording.tape.replay)

    @property
    def layouts(self) -> list[_core.Layout]:
        """Of the leaves, and then of the seed if the function draws."""
        seed = _core.Layout.of_spec((), DType.int64.value, self.device, ())
        return self._layouts + [seed] * bool(self.recording.tape.draws)

    @functools.cached_property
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
            return library.allocator(shape, strides, dtype, self.device)
        base = self.leaves[output.view_of]
        is_alike = (shape, strides, output.offset) == (
            base.shape,
            tuple(library.strides_of(base)),
            0,
        )
        if is_alike and position not in self.recording.rearranged:
            return lambda base: base
        return functools.partial(library.view, shape=shape, strides=strides, offset=output.offset)

    def for_inference(self) -> Entry:
        _ = self.library  # Its errors come before the function's.
        draw, prepared = self.draw_seed, self.function().prepare(self.layouts)
        pack = _tree.packer(self.recording.results)
        launcher = self.launcher(prepared, self.makers(prepared), pack)
        return (lambda leaves: launcher.run(ROLES, (*leaves, draw()))) if draw else launcher

    def for_writing(self, outputs: Sequence[Any]) -> Entry:
        """The entry takes the outputs, and then the leaves."""
        for i, output in enumerate(outputs):
            if not library_of(type(output)):
                raise TypeError(
                    f"{self.name}: output {i} is a {type(output).__name__}, not an array"
                )
        given = [self._take(output, f"output {i}") for i, output in enumerate(outputs)]
        name, count, library, draw = self.name, len(outputs), self.library, self.draw_seed
        library.refuse_lost_gradients(name, [*outputs, *self.leaves])
        launcher = self.launcher(self.function().prepare_into(self.layouts, given), [], tuple)

        def write(leaves: tuple[Any, ...]) -> None:
            written, seed = leaves[:count], (draw(),) if draw else ()
            library.note_writes(name, written)
            launcher.run(ROLES, leaves[count:] + seed + written)

        return write
