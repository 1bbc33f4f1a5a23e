"""A jitted function as a custom operator, for whatever has to see each operation: `torch.compile`,
`torch.export`, `make_fx`, `torch.func`, and tensors that have no ordinary memory.

There is one operator, `fusewright::call`. Its arguments name the function, and say what its results
are, so that no tracer has to look inside.
"""

from __future__ import annotations

import ast
import functools
import itertools
import re
import sys
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from fusewright import _core, _tree
from fusewright._call import ROLES, is_leaf
from fusewright._dispatch import Cached, make_room
from fusewright._dtypes import DType, as_dtype
from fusewright._source import Options, Recording, Source, Type, layout_for, named_in
from fusewright._tape import Body
from fusewright._torch import extents
from fusewright._torch.tensors import refuse_unless_dense

# The subclasses that run any operator on the tensors inside them.
_TRANSPARENT = ("FakeTensor", "FunctionalTensor", "AsyncCollectiveTensor")
_SYMBOLS = torch.SymInt, torch.SymFloat
_SEED_BOUND = 2**63 - 1

_by_key: weakref.WeakValueDictionary[str, Forward] = weakref.WeakValueDictionary()
_exported: set[Forward] = set()
"""Those in a graph that may outlive its function."""


class Operator:
    """A function from tensors and numbers to tensors."""

    def __init__(self, key: str, options: Options, body: Body) -> None:
        self.key = key
        self.options = options
        self.name = options.name
        self.body = body
        self.function = Cached(Source.of_body(body, options))
        self._backwards: dict[tuple[str, str], Operator] = {}

    def backward(self, wanted: str, given: str) -> Operator:
        """Takes the leaves and the cotangents. A 1 marks a wanted gradient, or a given cotangent."""
        if (wanted, given) not in self._backwards:
            wrt = [i for i, mark in enumerate(wanted) if mark == "1"]
            absent = [False] * len(wanted) + [mark == "0" for mark in given]
            body = self.options.backward_of(self.body, wrt, len(wanted), absent)
            key = f"{self.key} d{wanted}/{given}"
            self._backwards[wanted, given] = Operator(key, self.options.for_backward, body)
        return self._backwards[wanted, given]

    def __call__(self, leaves: Sequence[Any], results: Sequence[Any], sizes: list[Any]) -> Any:
        """Each of `results` is a type's name and the order of the axes in memory."""
        kinds = "".join(map(_kind, leaves))
        tensors, integers, reals = ([x for x in leaves if _kind(x) == kind] for kind in "tif")
        rest = integers, reals, sizes, repr((kinds, tuple(results)))
        if any(map(torch._C._functorch.is_legacy_batchedtensor, tensors)):
            return _call_for_each(self.key, tensors, rest)
        transforms = torch._C._functorch.get_interpreter_stack() or ()
        if any(each.key().name in ("Grad", "Jvp") for each in transforms):
            return _Transformed.apply(self.key, _Opaque(rest), *tensors)  # type: ignore[no-untyped-call]
        return torch.ops.fusewright.call.default(self.key, tensors, *rest)


class Forward(Operator):
    """A user's function, with all of its arguments fixed but the leaves. A seed may follow them."""

    def __init__(self, key: str, source: Source, skeleton: Any, device: str) -> None:
        super().__init__(key, source.options, self._replay)
        self._source = source
        self._skeleton = skeleton
        self._count = len(_tree.flatten(skeleton, lambda node: node is _tree.LEAF)[0])
        self._device = torch.device(device).index if device.startswith("cuda") else None
        self._recordings: dict[Any, Recording] = {}
        self._plans: dict[Any, Any] = {}
        self.results: Any = None
        """The skeleton of the latest call's."""

    def recording(self, types: Sequence[Type], may_restart: bool = False) -> Recording:
        """One for each set of shapes, so that a backward agrees with its forward."""
        found = self._recordings.get(tuple(types))
        if found is None:
            make_room(self._recordings)
            found = self._source.record(
                self._skeleton, types, "torch", self._device, (), may_restart
            )
        return self._recordings.setdefault(tuple(types), found)

    def _replay(self, nodes: list[_core.Node]) -> list[_core.Node]:
        tape = self.recording([_type_of_node(node) for node in nodes[: self._count]]).tape
        if tape.draws and len(nodes) == self._count:
            raise TypeError(f"{self.name}: draws for these shapes, but not for the traced ones")
        return tape.replay(nodes[: self._count + bool(tape.draws)])

    def run(self, leaves: Sequence[Any]) -> tuple[Tensor, ...]:
        refuse_tangents(self.name, leaves)
        types = [_type_of(leaf) for leaf in leaves]
        recording = self.recording(types, may_restart=True)
        self.results = recording.results
        if not recording.types:
            return ()
        shapes = [leaf.shape if isinstance(leaf, Tensor) else () for leaf in leaves]
        if torch._C._is_tracing():  # `torch.jit.trace` makes tensors of the extents.
            shapes = []
        sizes = extents.predict(shapes, functools.partial(self._measure, types), _sample(recording))
        if recording.tape.draws:
            device = next(leaf.device for leaf in leaves if isinstance(leaf, Tensor))
            leaves = [*leaves, torch.randint(_SEED_BOUND, (), device=device)]
        results, carries = self._plan(leaves)
        if _is_exporting():
            _exported.add(self)
        outputs = zip(self(leaves, results, sizes), carries, strict=True)
        return tuple(y.detach() if y.requires_grad and not flows else y for y, flows in outputs)

    def _measure(
        self, types: Sequence[Type], shapes: list[tuple[int, ...]]
    ) -> extents.Sample | None:
        pairs = zip(types, shapes, strict=True)
        try:
            recording = self.recording([t if isinstance(t, type) else (s, t[1]) for t, s in pairs])
        except Exception:  # noqa: BLE001  # The user's own checks may raise anything.
            return None
        return _sample(recording)

    def _plan(self, leaves: Sequence[Any]) -> Any:
        """How a plain call would lay its results out, and which of them carry a gradient."""
        described = tuple((_type_of(x), _strides_of(x)) for x in leaves)
        wrt = tuple(i for i, leaf in enumerate(leaves) if _kind(leaf) == "t" and _is_wrt(leaf))
        if (described, wrt) not in self._plans:
            make_room(self._plans)
            carries: list[bool] = []

            def body(nodes: list[_core.Node]) -> list[_core.Node]:
                outputs = self._replay(nodes)
                carries[:] = _core.carry_gradients(outputs, [nodes[i] for i in wrt])
                return outputs

            layouts = [layout_for(*each) for each in described]
            outputs = self.options.define(body).outputs(layouts)
            results = [(DType(y.dtype).name, _order(y.strides)) for y in outputs]
            self._plans[described, wrt] = results, carries
        return self._plans[described, wrt]


def _sample(recording: Recording) -> extents.Sample:
    found = [extent for shape, _ in recording.types for extent in shape]
    return extents.Sample(found, len(recording.tape.steps))


def _kind(leaf: Any) -> str:
    if isinstance(leaf, Tensor):
        return "t"
    return "i" if isinstance(leaf, torch.SymInt) or ROLES[type(leaf)] is int else "f"


def _is_wrt(tensor: Tensor) -> bool:
    # A tracer's graph may later be given tensors that require gradients.
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and not _is_watched()
    return tensor.requires_grad if is_plain else tensor.is_floating_point()


def _is_watched() -> bool:
    if torch._C._len_torch_dispatch_stack() or torch._ops._len_torch_dispatch_stack_pre_dispatch():
        return True
    return bool(torch._C._is_tracing() or torch._C._are_functorch_transforms_active())


def _is_exporting() -> bool:
    proxies = getattr(sys.modules.get("torch.fx.experimental.proxy_tensor"), "get_proxy_mode", None)
    is_recorded = torch._C._is_tracing() or (proxies is not None and proxies() is not None)
    return torch.compiler.is_exporting() or (is_recorded and not torch.compiler.is_compiling())


def _type_of(leaf: Any) -> Type:
    if isinstance(leaf, Tensor):
        return tuple(map(extents.example, leaf.shape)), as_dtype(leaf.dtype, "jit")
    return int if _kind(leaf) == "i" else float


def _type_of_node(node: _core.Node) -> Type:
    dtype = DType(node.dtype)
    if _core.is_number(node):
        return float if dtype.is_floating_point else int
    return tuple(node.shape), dtype


def _strides_of(leaf: Any) -> tuple[int, ...]:
    return tuple(map(extents.example, leaf.stride())) if isinstance(leaf, Tensor) else ()


def _order(strides: Sequence[int]) -> tuple[int, ...]:
    """The axes from the slowest to the fastest. A broadcast is laid out row-major."""
    axes = range(len(strides))
    return tuple(axes if 0 in strides else sorted(axes, key=lambda axis: -abs(strides[axis])))


def refuse_tangents(name: str, leaves: Sequence[Any]) -> None:
    for leaf in leaves if forward_ad._current_level >= 0 else ():
        if isinstance(leaf, Tensor) and forward_ad.unpack_dual(leaf).tangent is not None:
            raise TypeError(f"{name}: forward-mode gradients are not supported; use backward")


def is_operand(name: str, node: object) -> bool:
    return isinstance(node, _SYMBOLS) or is_leaf(name, node)


def call(source: Source, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def marked(*arguments: Any) -> Any:
        leaves, skeleton = _tree.flatten(arguments, lambda node: is_operand(source.name, node))
        return call_flat(source, skeleton, leaves)

    return source.settled(args, kwargs, marked)


def call_flat(source: Source, skeleton: Any, leaves: Sequence[Any]) -> Any:
    operator = forward_for(source, skeleton, _checked_device(source.name, leaves))
    outputs = operator.run(leaves)
    return _tree.unflatten(operator.recording([_type_of(x) for x in leaves]).results, outputs)


def settle(source: Source, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Finds out what state the function reads, without calling it."""

    def marked(*arguments: Any) -> None:
        leaves, skeleton = _tree.flatten(arguments, lambda node: is_operand(source.name, node))
        operator = forward_for(source, skeleton, _checked_device(source.name, leaves))
        operator.recording([_type_of(leaf) for leaf in leaves], may_restart=True)

    source.settled(args, kwargs, marked)


def store(name: str, tree: Any, returned: Any) -> None:
    """`into` by a call and copies, which any tracer understands."""
    outputs, results = _tree.outputs_for(name, tree, returned), _tree.arrays_in(returned)
    if len(results) != len(outputs):
        raise _core.Error(
            f"{name}: `into` was given {len(outputs)} outputs, but the function returns {len(results)}"
        )
    for i, (output, result) in enumerate(zip(outputs, results, strict=True)):
        if not isinstance(output, Tensor):
            raise TypeError(f"{name}: output {i} is a {type(output).__name__}, not a tensor")
        if output.shape != result.shape or output.dtype != result.dtype:
            raise _core.Error(f"{name}: output {i} differs in shape or type from the result")
        if torch.is_grad_enabled() and (output.requires_grad or result.requires_grad):
            raise _core.Error(f"{name}: `into` records no gradient; call it under torch.no_grad()")
    # A result may be a view of an argument that an earlier copy overwrites.
    for output, result in zip(outputs, [result.clone() for result in results], strict=True):
        output.copy_(result)


def _checked_device(name: str, leaves: Sequence[Any]) -> str:
    devices: list[torch.device] = []
    for i, leaf in enumerate(leaves):
        context = f"{name}: argument {i}"
        if not isinstance(leaf, Tensor):
            if not isinstance(leaf, _SYMBOLS) and ROLES[type(leaf)] not in (int, float):
                raise TypeError(f"{context}: is a {type(leaf).__name__}, among PyTorch's tensors")
            continue
        refuse_unless_dense(leaf, context)
        as_dtype(leaf.dtype, context)
        if ROLES[type(leaf)] is ... and type(leaf).__name__ not in _TRANSPARENT:
            raise TypeError(
                f"{context}: this {type(leaf).__name__} has no memory of its own; pass a plain tensor"
            )
        if leaf.device.type not in ("cpu", "cuda", "meta"):
            raise TypeError(
                f"{context}: the device {leaf.device} is not supported; "
                "move the tensor to the CPU or to an NVIDIA GPU"
            )
        devices.append(leaf.device)
        if devices[0] != leaf.device:
            raise _core.Error(
                f"{context}: is on {leaf.device}, but an earlier one is on {devices[0]}"
            )
    return str(devices[0])


def forward_for(source: Source, skeleton: Any, device: str) -> Forward:
    constants = _tree.flatten(skeleton, lambda node: True)[0]
    known = repr(skeleton), device, *constants
    if known not in source.operators:
        key = _portable_key(source, skeleton, device)
        if key is None or key in _by_key:
            key = repr((source.name, source.identity, len(source.operators)))
        _by_key[key] = source.operators[known] = Forward(key, source, skeleton, device)
    operator: Forward = source.operators[known]
    return operator


def _portable_key(source: Source, skeleton: Any, device: str) -> str | None:
    """One from which another process can make the operator again, if there is one."""
    module, name = (getattr(source.function, part, "") for part in ("__module__", "__qualname__"))
    if source.reads or _source_named(module, name) is not source:
        return None
    parts = module, name, device, _tree.unflatten(skeleton, itertools.repeat(b""))
    try:
        return repr(parts) if repr(ast.literal_eval(repr(parts))) == repr(parts) else None
    except (ValueError, SyntaxError):
        return None


def _source_named(module: str, name: str) -> Source | None:
    source = getattr(named_in(module, name), "_source", None)
    return source if isinstance(source, Source) else None


def operator_for(key: str) -> Operator:
    if (known := _by_key.get(key)) is not None:
        return known
    if derived := re.fullmatch(r"(.*) d([01]+)/([01]+)", key):
        return operator_for(derived[1]).backward(derived[2], derived[3])
    parts = ast.literal_eval(key)
    if len(parts) != 4:
        raise _core.Error(
            f"{parts[0]}: this graph calls a jitted function that is gone; only one at the top level "
            "of a module, with plain constants, can be called from another process"
        )
    module, name, device, arguments = parts
    if (source := _source_named(module, name)) is None:
        raise _core.Error(
            f"{name}: this graph calls a jitted function of {module}; import that first"
        )
    skeleton = _tree.mapped(arguments, lambda node: _tree.LEAF if node == b"" else node)
    operator = _by_key[key] = source.operators[key] = Forward(key, source, skeleton, device)
    return operator


@functools.lru_cache(4096)
def _parsed(layout: str) -> Any:
    kinds, results = ast.literal_eval(layout)
    return kinds, [(getattr(torch, name), order) for name, order in results]


def _leaves(layout: str, tensors: Any, integers: Any, reals: Any) -> list[Any]:
    remaining = {"t": iter(tensors), "i": iter(integers), "f": iter(reals)}
    return [next(remaining[kind]) for kind in _parsed(layout)[0]]


def _allocate(_: str, tensors: Any, integers: Any, reals: Any, sizes: Any, layout: str) -> Any:
    remaining, device = iter(sizes), tensors[0].device
    return [
        torch.empty_permuted([next(remaining) for _ in order], order, dtype=dtype, device=device)
        for dtype, order in _parsed(layout)[1]
    ]


def _run(key: str, tensors: Any, integers: Any, reals: Any, sizes: Any, layout: str) -> Any:
    operator = operator_for(key)
    outputs = _allocate(key, tensors, integers, reals, sizes, layout)
    leaves = tuple(_leaves(layout, tensors, integers, reals))
    with torch.no_grad():
        try:
            if not _core.call_into(operator.function, leaves, {}, (outputs,)):
                operator.function._refuse(leaves, {}, (outputs,))
        except _core.OutputMismatchError as error:
            raise _core.Error(
                f"{error}; the graph was traced for other sizes, so trace it again with these fixed"
            ) from None
    return outputs


def _save(ctx: Any, key: str, tensors: Sequence[Tensor], rest: Sequence[Any]) -> None:
    ctx.save_for_backward(*tensors)
    ctx.call = operator_for(key), rest
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, needed: Sequence[bool], cotangents: Sequence[Any]) -> list[Tensor | None]:
    """The forward is computed again, from its inputs."""
    operator, (integers, reals, _, layout) = ctx.call
    tensors = ctx.saved_tensors
    wanted = "".join(map(str, _leaves(layout, map(int, needed), *[itertools.repeat(0)] * 2)))
    is_given = [dy is not None and dy.is_floating_point() for dy in cotangents]
    wrt = list(itertools.compress(tensors, needed))
    if not any(is_given) or not wrt:
        return [None] * len(tensors)
    backward = operator.backward(wanted, "".join(str(int(given)) for given in is_given))
    leaves = _leaves(layout, tensors, integers, reals)
    leaves += [dy if given else 0 for dy, given in zip(cotangents, is_given, strict=True)]
    results = [(as_dtype(x.dtype, "jit").name, _order(_strides_of(x))) for x in wrt]
    found = iter(backward(leaves, results, [extent for x in wrt for extent in x.shape]))
    return [next(found) if is_needed else None for is_needed in needed]


def _backward(ctx: Any, cotangents: Any) -> Any:
    # PyTorch takes an empty list for one of tensors, and wants its like back.
    nothing = [None if numbers else [] for numbers in ctx.call[1][:3]]  # type: ignore[var-annotated]
    return None, _gradients(ctx, ctx.needs_input_grad[1], cotangents), *nothing, None


def _vmap(info: Any, dims: Any, key: str, tensors: Any, *rest: Any) -> Any:
    """One call for each entry of the batch."""
    pairs = list(zip(tensors, dims[1], strict=True))
    calls = [
        torch.ops.fusewright.call(
            key, [x if d is None else x.select(d, i) for x, d in pairs], *rest
        )
        for i in range(info.batch_size)
    ]
    outputs = [torch.stack(each) for each in zip(*calls, strict=True)]
    outputs = outputs or [y.new_empty(0, *y.shape) for y in _allocate(key, tensors, *rest)]
    return outputs, [0] * len(outputs)


def _call_for_each(key: str, tensors: Sequence[Tensor], rest: Sequence[Any]) -> list[Tensor]:
    """The same for the older batching that `is_grads_batched` and `vectorize=True` use."""
    internals: Any = torch._C
    level = internals._vmapmode_increment_nesting() - 1
    internals._vmapmode_decrement_nesting()
    batched = list(map(torch._C._functorch.is_legacy_batchedtensor, tensors))
    plain = [
        torch._remove_batch_dim(x, level, 1, 0) if b else x
        for x, b in zip(tensors, batched, strict=True)
    ]
    info = SimpleNamespace(batch_size=len(plain[batched.index(True)]))
    outputs, _ = _vmap(info, (None, [0 if b else None for b in batched]), key, plain, *rest)
    return [torch._add_batch_dim(y, 0, level) for y in outputs]


class _Opaque:
    """Hides a value from `torch.func`, which would look inside a tuple."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Transformed(torch.autograd.Function):
    """`torch.func` cannot use the backward that an operator registers."""

    generate_vmap_rule = True

    @staticmethod
    def forward(key: str, rest: _Opaque, *tensors: Tensor) -> Any:
        return tuple(torch.ops.fusewright.call(key, list(tensors), *rest.value))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _save(ctx, inputs[0], inputs[2:], inputs[1].value)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        return None, None, *_gradients(ctx, ctx.needs_input_grad[2:], cotangents)


_NAME = "fusewright::call"
torch.library.define(
    _NAME,
    "(str function, Tensor[] tensors, SymInt[] integers, float[] reals, SymInt[] sizes, str layout)"
    " -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, _allocate)
torch.library.register_vmap(_NAME, _vmap)
torch.library.register_autograd(
    _NAME,
    _backward,
    setup_context=lambda ctx, inputs, output: _save(ctx, inputs[0], inputs[1], inputs[2:]),
)
