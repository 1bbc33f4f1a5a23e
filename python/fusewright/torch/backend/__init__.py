"""The back end behind `torch.compile(model, backend="fusewright")`.

AOTAutograd traces the model into ATen graphs. In each, `operations` decides what we can run,
`regions` groups that, and `rewrite` replaces every group by one jitted function.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd

from .attention import drop_plain_masks
from .decompositions import decompositions
from .report import GraphReport, Report
from .rewrite import rewrite
from .training import share_seeds, split_joint_graph

__all__ = ["GraphReport", "Report", "compile_graph"]

logger = logging.getLogger(__name__)


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs. `options={"report": Report()}` records what became of it."""
    unknown = dict(options or {})
    report = unknown.pop("report", Report())
    if mode is not None:
        raise ValueError(f"fusewright: the back end has no modes; leave out mode={mode!r}")
    if unknown or not isinstance(report, Report):
        raise ValueError(f"fusewright: the only option is 'report', a Report; got {options}")

    def compile_aten(kind: str, graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        if kind == "inference":
            share_seeds(graph.graph)
        run, outcome = rewrite(graph, kind)
        report.graphs.append(outcome)
        logger.info("%s", outcome)
        return run

    drop_plain_masks(module)
    return aot_autograd(
        inference_compiler=partial(compile_aten, "inference"),
        fw_compiler=partial(compile_aten, "forward"),
        bw_compiler=partial(compile_aten, "backward"),
        partition_fn=split_joint_graph,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, example_inputs)
