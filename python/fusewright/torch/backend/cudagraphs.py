"""Replays compiled graphs as CUDA graphs, which takes the host out of a step.

PyTorch's trees of graphs do the recording, as they do for Inductor. A replay overwrites the
results of the one before without a word, so the caller gets copies.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.cudagraphs import find_input_mutations, get_stack_traces
from torch._inductor import cudagraph_trees
from torch._inductor.cudagraph_utils import get_placeholder_info
from torch._inductor.utils import count_tangents, get_first_incompatible_cudagraph_node
from torch.utils._pytree import tree_leaves

from .nodes import base_of, example_of, is_barrier, is_literal, name_of
from .report import GraphReport
from .rewrite import Boxed

# The side effects that a CUDA graph can hold: writes to tensors, and collectives.
_RECORDABLE = ("aten", "_c10d_functional")


class Recorder:
    """Serves one of Dynamo's graphs: a forward and its backward, or an inference."""

    def __init__(self) -> None:
        self._device: int | None = None
        """Set once the forward is to be recorded."""

    def wrap(self, run: Boxed, module: fx.GraphModule, report: GraphReport) -> Boxed:
        is_backward = report.kind == "backward"
        devices = {x.device for x in _tensors(module, report) if x.device.type != "meta"}
        report.not_recorded = _obstacle(module, devices)
        if is_backward and self._device is None:
            report.not_recorded = "its forward is not recorded"
        elif is_backward and report.not_recorded:
            return self._as_backward(run)
        if report.not_recorded:
            return run
        self._device = devices.pop().index
        constants = [
            getattr(module, node.target) for node in module.graph.find_nodes(op="get_attr")
        ]
        static = list(range(count_tangents(module))) if is_backward else _parameters()
        options: dict[str, Any] = {
            "device_index": self._device,
            "is_backward": is_backward,
            "is_inference": report.kind == "inference",
            "stack_traces": get_stack_traces(module),
            "constants": tuple(filter(torch.is_tensor, constants)),
            "placeholders": tuple(get_placeholder_info(module.graph)),
            "mutated_input_idxs": tuple(find_input_mutations(module.graph)),
        }
        replay: Any = None
        copied = _copied_gradients if is_backward else _copier(module, report.kind)

        def replaying(arguments: list[Any]) -> Any:
            nonlocal replay
            if replay is None:  # It needs real arguments, to tell which are sizes.
                replay = cudagraph_trees.cudagraphify_impl(
                    lambda own: list(run(own)), arguments, static, **options
                )
            return copied(replay(arguments))

        return replaying

    def _as_backward(self, run: Boxed) -> Boxed:
        """Tells the tree that a backward has run, or it would wait for one for ever."""

        def backward(arguments: list[Any]) -> Any:
            assert self._device is not None
            if manager := cudagraph_trees.get_manager(self._device, create_if_none_exists=False):
                manager.set_to_running_backward()
            return run(arguments)

        return backward


def _tensors(module: fx.GraphModule, report: GraphReport) -> list[torch.Tensor]:
    """But for the constants that only regions take, as numbers, wherever those lie."""
    made = {name for name, _ in report.left}
    examples = [
        example_of(x) for x in module.graph.nodes if name_of(x) in made or not is_literal(x)
    ]
    return list(filter(torch.is_tensor, tree_leaves(examples)))


def _copied_gradients(outputs: list[Any]) -> list[Any]:
    """There are many, so they share a launch."""
    copies = [y if y is None else torch.empty_like(y) for y in outputs]
    if given := [y for y in outputs if y is not None]:
        torch._foreach_copy_([y for y in copies if y is not None], given)
    return copies


def _copier(module: fx.GraphModule, kind: str) -> Callable[[list[Any]], list[Any]]:
    """Results that view one another still do. What is saved for a backward stays where it is."""
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    results: Any = module.graph.output_node().args[0]
    positions = [
        at
        for at, y in enumerate(results[: metadata.num_forward] if kind == "forward" else results)
        if isinstance(y, fx.Node) and torch.is_tensor(example_of(y))
        if base_of(y).op != "placeholder"
    ]

    def copied(outputs: list[Any]) -> list[Any]:
        outputs, storages = list(outputs), {}
        for at in positions:
            y = outputs[at]
            memory = y.untyped_storage()
            if memory.data_ptr() not in storages:
                storages[memory.data_ptr()] = memory.clone()
            layout = y.storage_offset(), y.shape, y.stride()
            outputs[at] = y.new_empty(0).set_(storages[memory.data_ptr()], *layout)
        return outputs

    return copied


def _obstacle(module: fx.GraphModule, devices: set[torch.device]) -> str:
    if [device.type for device in devices] != ["cuda"]:
        return "its tensors are not all on one GPU"
    for node in module.graph.nodes:
        if is_barrier(node) and getattr(node.target, "namespace", None) not in _RECORDABLE:
            return f"{name_of(node)} may run on the host"
    waiting = get_first_incompatible_cudagraph_node(module)
    return f"{name_of(waiting)} waits for the GPU" if waiting else ""


def _parameters() -> list[int]:
    """The inputs that keep their addresses, and so need no copy before a replay."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    return list(metadata.static_input_indices) if metadata else []
