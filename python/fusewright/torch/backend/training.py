"""Splits the joint graph of a forward and its backward, choosing what the forward saves."""

from itertools import compress
from typing import Any
from unittest.mock import ANY, patch

import networkx
import torch
from torch import fx
from torch._functorch import config, partitioners
from torch._functorch._aot_autograd.schemas import MemoryFormatMeta, PlainTensorMeta
from torch.utils.checkpoint import CheckpointPolicy

from .channels_last import use_channels_last
from .dropout import dropout_mask
from .nodes import base_of, example_of, is_check, readers_of
from .operations import Operations
from .pooling import max_pool_winners
from .saving import choose_saved, must_save, overwritten_inputs
from .simplify import shorten_views
from .statistics import expose_statistics, restore_norms
from .updates import has_views_in_pytorch

aten = torch.ops.aten

_EXTREMES = (aten.amax.default, aten.amin.default, aten.max.default, aten.min.default)
_FOR_REGIONS = "fusewright_tangents_for_regions"
_pytorchs_choice = partitioners.choose_saved_values_set


def split_joint_graph(
    channels_last: bool, joint: fx.GraphModule, inputs: Any, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    shorten_views(joint.graph)  # Autograd detaches the results that it keeps, which would pin them.
    share_seeds(joint.graph)
    use_channels_last(joint.graph, channels_last)
    for node in joint.graph.nodes:
        # The gradient finds the extreme by equality, which a recomputed value could miss by a bit.
        # One that is only a part of a softmax has no gradient.
        if node.target in _EXTREMES and node.meta.get("original_aten", node.target) in _EXTREMES:
            source = base_of(node.all_input_nodes[0])
            node.meta["recompute"] = source.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        elif node.target is max_pool_winners:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    joint.graph.eliminate_dead_code()
    operations = Operations(joint.graph)
    tangents = [
        x for x in joint.graph.find_nodes(op="placeholder") if x.name.startswith("tangents")
    ]
    for_regions = [_only_regions_read(tangent, operations) for tangent in tangents]
    expose_statistics(joint.graph, operations)
    # The partitioner takes no other chooser, and all the rest of its work is needed as it is.
    with patch.object(partitioners, "choose_saved_values_set", _choose):
        forward, backward = partitioners.min_cut_rematerialization_partition(
            joint, inputs, **options
        )
    _drop_repeated_checks(forward.graph, backward.graph)
    _save_without_aliases(forward.graph, options["num_fwd_outputs"])
    for module in (forward, backward):
        restore_norms(module.graph)
        module.recompile()
    forward.meta[_FOR_REGIONS] = for_regions
    return forward, backward


def accept_any_strides(forward: fx.GraphModule) -> None:
    """AOTAutograd would copy each gradient into the layout that it traced. A region needs no copy.

    What AOTAutograd expects can be reached only once it is compiling the forward.
    """
    metadata = torch._guards.TracingContext.get().fw_metadata
    expected = metadata.subclass_tangent_meta if metadata else []
    for_regions = forward.meta.get(_FOR_REGIONS, [])
    if len(expected) == len(for_regions):
        for own in compress(expected, for_regions):
            if isinstance(own, PlainTensorMeta):
                own.memory_format = MemoryFormatMeta(size=ANY, stride=ANY)


def _only_regions_read(node: fx.Node, operations: Operations) -> bool:
    is_ours = all(reader in operations.supported for reader in readers_of(node))
    return is_ours and not has_views_in_pytorch(node, operations)


def _choose(joint: fx.Graph, parts: Any, memory_budget: float = 1) -> list[fx.Node]:
    if memory_budget == 1:
        try:
            return choose_saved(joint, parts)
        except networkx.NetworkXUnbounded:
            pass
    # Saving a view costs the host more than making it again, which a region does for nothing.
    with config.patch(recompute_views=True):
        saved = _pytorchs_choice(joint, parts, memory_budget)
    # Under a small budget PyTorch would draw again, or read an input that has since changed.
    stale = {reader for node in overwritten_inputs(joint) for reader in readers_of(node)}
    for node in filter(parts.is_required_fw, joint.nodes):
        draws = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        can_repeat = not draws and (node not in stale or node.target is aten.copy_.default)
        if (must_save(node) or not can_repeat) and not partitioners.must_recompute(node):
            elements = node.users if isinstance(example_of(node), tuple | list) else [node]
            saved = [*saved, *(x for x in elements if torch.is_tensor(example_of(x)))]
    return list(dict.fromkeys(saved))


def _drop_repeated_checks(forward: fx.Graph, backward: fx.Graph) -> None:
    done = {node.name for node in forward.nodes if node.target is aten._assert_async.msg}
    for node in list(backward.nodes):
        if is_check(node) and node.name in done:
            backward.erase_node(node)
    backward.eliminate_dead_code()


def _save_without_aliases(forward: fx.Graph, results: int) -> None:
    output = forward.output_node()
    every: Any = output.args[0]
    saved = [x.args[0] if x.target is aten.alias.default else x for x in every[results:]]
    output.args = ((*every[:results], *saved),)


def share_seeds(graph: fx.Graph) -> None:
    """Draws the seeds of all dropouts in one launch, and saves those in place of the masks."""
    masks = graph.find_nodes(op="call_function", target=dropout_mask)
    first_draws: dict[torch.device, fx.Node] = {}
    for index, mask in enumerate(masks):
        own = mask.args[0]
        shared = first_draws.setdefault(own.meta["val"].device, own)
        mask.args = (shared, index, *mask.args[2:])
        mask.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
        if own is not shared:
            graph.erase_node(own)
    for draw in first_draws.values():
        draw.update_arg(1, [len(masks)])
        draw.meta["val"] = draw.meta["val"].new_empty(len(masks))
        draw.meta["recompute"] = CheckpointPolicy.MUST_SAVE
