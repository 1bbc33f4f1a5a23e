"""The first call with a new layout: checking the arguments, tracing, and making a launcher."""

from __future__ import annotations

import enum
import functools
import numbers
import re
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fusewright import _core, _nvrtc, _tree
from fusewright._dtypes import DType, as_dtype
from fusewright._libraries import ROLES, Device, Entry, Library, library_of
from fusewright._plan import Plan, Spec
from fusewright._trace import SeedNeeded, drawing_from
from fusewright._value import Value, to_node

T = TypeVar("T")

# Other objects could change between calls without the cache noticing.
_CONSTANT_TYPES = (types.NoneType, bool, str, enum.Enum, type, _tree.Static)
_CONSTANT_TYPES += (types.FunctionType, types.BuiltinFunctionType)  # type: ignore[assignment]


class Body:
    """A Python function as the extension traces it: from a list of nodes to a list of nodes."""

    def __init__(self, function: Callable[..., Any], name: str, arguments: Any) -> None:
        self.function = function
        self.name = name
        self.arguments = arguments
        self.takes_seed = False
        """Whether a last node holds the seed of the draws that name none."""
        self.results: Any = None
        self.wrt: Sequence[int] = ()
        """The arguments that require gradients."""
        self.carries_gradient: list[bool] = []
        """For each result, whether one can flow from it to those."""

    def __call__(self, nodes: list[_core.Node]) -> list[_core.Node]:
        values = [Value(node) for node in nodes]
        with drawing_from(values.pop() if self.takes_seed else None):
            args, kwargs = _tree.unflatten(self.arguments, values)
            returned = self.function(*args, **kwargs)
        results, self.results = _tree.flatten(returned, lambda node: node is not None)
        outputs = [to_node(f"{self.name}: a result", result) for result in results]
        self.carries_gradient = _core.carry_gradients(outputs, [nodes[i] for i in self.wrt])
        return outputs


def _is_constant(node: object) -> bool:
    if isinstance(node, tuple) and all(isinstance(item, numbers.Real) for item in node):
        return True  # Such as a torch.Size.
    return isinstance(node, _CONSTANT_TYPES) or any(
        kind.__name__ == "dtype" for kind in type(node).__mro__
    )


def _parse_device(device: object, context: str) -> Device:
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", str(device))
    if not match:
        raise ValueError(f"{context}: the device {device} is not supported; use cpu or cuda")
    return None if match[0] == "cpu" else int(match[1] or 0)


def _describe(device: Device) -> str:
    return "the CPU" if device is None else f"cuda:{device}"


def _from_detached(make_view: Callable[[Any], Any], base: Any) -> Any:
    return make_view(base.detach())


class Call:
    """One function with one set of arguments. What it returns keeps none of their memory alive."""

    def __init__(
        self, function: Callable[..., Any], name: str, eager: bool, arguments: Any
    ) -> None:
        self.name = name
        self.eager = eager
        self.leaves, skeleton = _tree.flatten(arguments, self._is_leaf)
        self.body = Body(function, name, skeleton)
        self.draw_seed: Callable[[], Any] | None = None
        self._library: Library | None = None
        self._devices: list[Device] = []
        self.layouts = [self._layout(leaf, i) for i, leaf in enumerate(self.leaves)]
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

    def _is_leaf(self, node: object) -> bool:
        if ROLES[type(node)] is not None or isinstance(node, Spec):
            return True
        if _is_constant(node):
            return False
        raise TypeError(
            f"{self.name}: cannot take a {type(node).__name__}; pass PyTorch, NumPy or CuPy arrays "
            "and numbers, in tuples, lists or dicts if need be, or name it in fw.jit(static=...)"
        )

    def _layout(self, leaf: Any, position: int) -> _core.Layout:
        context = f"{self.name}: argument {position}"
        if isinstance(leaf, Spec):
            device = self._meet(_parse_device(leaf.device, context), context)
            dtype = as_dtype(leaf.dtype, context)
            return _core.Layout.of_spec(leaf.shape, dtype.value, device, leaf.strides)
        library = library_of(type(leaf))
        if library is None:
            return _core.Layout.of_number(ROLES[type(leaf)](leaf))
        if self._library not in (None, library):
            raise TypeError(
                f"{context}: is from {library.name}, but an earlier one is from "
                f"{self.library.name}; convert one with from_dlpack, which copies nothing"
            )
        self._library = library
        self._meet(library.device_of(leaf, context), context)
        library.dtype_for(as_dtype(leaf.dtype, context), context)
        return library.importer.layout(leaf)

    def _meet(self, device: Device, context: str) -> Device:
        self._devices.append(device)
        if device != self.device:
            raise _core.Error(
                f"{context}: is on {_describe(device)}, but an earlier one is on "
                f"{_describe(self.device)}; move one to the other's device"
            )
        return device

    def _seeded(self, action: Callable[[_core.Function], T], runs: bool = True) -> T:
        """Does `action`, and again with a seed among the arguments if the trace wants one."""
        function = _core.Function(self.body, self.name, self.eager)
        try:
            return action(function)
        except SeedNeeded as need:
            operation = str(need)
        if runs:
            self.draw_seed = self.library.seed_source(self.device, operation)
        self.body.takes_seed = True
        self.layouts.append(_core.Layout.of_spec((), DType.int64.value, self.device, ()))
        return action(function)

    def plan(self, target: str | None) -> Plan:
        if target and target.startswith("sm_"):
            _nvrtc.load()
        return Plan(self._seeded(lambda function: function.plan(self.layouts, target), runs=False))

    def prepare(self, wrt: Sequence[int] = ()) -> _core.Prepared:
        """Compiles the function, or with `wrt` the forward that its backward goes with."""
        return self._seeded(lambda f: (f.for_training(wrt) if wrt else f).prepare(self.layouts))

    def launcher(
        self, prepared: _core.Prepared, pack: Callable[[tuple[Any, ...]], Any] | None
    ) -> _core.Launcher:
        library, device = self.library, self.device
        makers = [self._maker(output) for output in prepared.outputs]
        for i, carries in enumerate(self.body.carries_gradient):
            if not carries and prepared.outputs[i].view_of in self.body.wrt:
                makers[i] = functools.partial(_from_detached, makers[i])
        return _core.Launcher(
            prepared, library.importer, device, makers, pack, library.scratch(device)
        )

    def _maker(self, output: _core.Output) -> Callable[..., Any]:
        library, shape, strides = self.library, tuple(output.shape), tuple(output.strides)
        if output.view_of is None:
            dtype = library.dtype_for(DType(output.dtype), f"{self.name}: a result")
            return library.allocator(shape, strides, dtype, self.device)
        base = self.leaves[output.view_of]
        if (shape, strides, output.offset) == (base.shape, tuple(library.strides_of(base)), 0):
            return lambda base: base
        return functools.partial(library.view, shape=shape, strides=strides, offset=output.offset)

    def for_inference(self) -> Entry:
        prepared = self.prepare()
        launcher, draw = self.launcher(prepared, _tree.packer(self.body.results)), self.draw_seed
        return (lambda leaves: launcher.run(ROLES, (*leaves, draw()))) if draw else launcher
