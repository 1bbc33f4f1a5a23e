"""What `torch.compile` reads in place of a jitted function's call.

Dynamo interprets `call` and guards on all that it reads. The other functions really run, while it
compiles: through `comptime`, as constants, or as the one node that a call leaves in the graph.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch.fx.experimental.symbolic_shapes import guard_scalar

from fusewright import _tree
from fusewright._source import Source
from fusewright._torch import custom_op

_sources: weakref.WeakValueDictionary[str, Source] = weakref.WeakValueDictionary()


class _Skeletons:
    """Dynamo cannot look inside a constant that it is handed, but it can read an attribute."""


_RESULTS = _Skeletons()


def call(source: Source, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    leaves, skeleton = _flattened(source.mark_static(args, kwargs))
    comptime(_settle)
    leaves, skeleton = _flattened(source.mark(args, kwargs))
    device = next(str(leaf.device) for leaf in leaves if isinstance(leaf, torch.Tensor))
    key = _key_for(source.identity, skeleton, device)
    outputs = _run(key, *leaves)
    return _tree.unflatten(getattr(_RESULTS, _results_of(key)), outputs)


def bind_now(function: Any, instance: Any) -> None:
    comptime(_bind)


def _flattened(arguments: Any) -> tuple[list[Any], Any]:
    def is_leaf(node: Any) -> bool:
        return isinstance(node, (torch.Tensor, int, float)) and not isinstance(node, bool)

    leaves, skeleton = _tree.flatten(arguments, is_leaf)
    return leaves, _tree.mapped(skeleton, _constant)


def _constant(node: Any) -> Any:
    """Dynamo may have made a number symbolic that we compile in."""
    if isinstance(node, _tree.Static):
        return _tree.Static(_tree.mapped(node.value, _constant))
    if isinstance(node, torch.Size):
        return torch.Size([int(guard_scalar(extent)) for extent in node])
    return guard_scalar(node) if type(node) in (int, float) else node


def _real(context: Any, name: str) -> Any:
    return context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker().value


def _bind(context: Any) -> None:
    _real(context, "function")._bind(_real(context, "instance"))


def _settle(context: Any) -> None:
    source = _real(context, "source")
    _sources[source.identity] = source
    try:
        custom_op.settle(source, *_example_arguments(context))
    except Exception as error:  # noqa: BLE001  # A plain call will then serve, or raise it again.
        context.graph_break(f"{type(error).__name__}: {error}")


def _example_arguments(context: Any) -> Any:
    leaves = [
        leaf.node.meta["example_value"] if isinstance(leaf, torch.fx.Proxy) else leaf
        for leaf in context.get_local("leaves").as_proxy()
    ]
    return _tree.unflatten(context.get_local("skeleton").as_python_constant(), leaves)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _key_for(identity: str, skeleton: Any, device: str) -> str:
    return custom_op.forward_for(_sources[identity], skeleton, device).key


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _results_of(key: str) -> str:
    skeleton, known = _forward(key).results, vars(_RESULTS)
    name = next(
        (n for n, x in known.items() if x == skeleton and repr(x) == repr(skeleton)),
        f"r{len(known)}",
    )
    known.setdefault(name, skeleton)
    return name


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _run(key: str, *leaves: Any) -> tuple[torch.Tensor, ...]:
    return _forward(key).run(leaves)


def _forward(key: str) -> custom_op.Forward:
    operator = custom_op.operator_for(key)
    assert isinstance(operator, custom_op.Forward)
    return operator
