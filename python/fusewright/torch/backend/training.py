"""Splits the joint graph of a forward and its backward, choosing what the forward saves."""

from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

from .dropout import dropout_mask
from .simplify import shorten_views

aten = torch.ops.aten

_EXTREMES = (aten.amax.default, aten.amin.default, aten.max.default, aten.min.default)


def split_joint_graph(
    joint: fx.GraphModule, inputs: Any, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    shorten_views(joint.graph)  # Autograd detaches the results that it keeps, which would pin them.
    share_seeds(joint.graph)
    for node in joint.graph.nodes:
        # The gradient finds the extreme by equality, which a recomputed value could miss by a bit.
        # One that is only a part of a softmax has no gradient.
        if node.target in _EXTREMES and node.meta.get("original_aten", node.target) in _EXTREMES:
            source = node.args[0]
            while getattr(source.target, "is_view", False):
                source = source.args[0]
            node.meta["recompute"] = source.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    # Saving a view costs the host more than making it again, which a region does for nothing.
    with config.patch(recompute_views=True):
        return min_cut_rematerialization_partition(joint, inputs, **options)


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
