"""The back end behind `torch.compile(model, backend="fusewright")`.

AOTAutograd traces the model into ATen graphs. In each, `operations` decides what we can run,
`regions` groups that, and `rewrite` replaces every group by one jitted function.
"""

import copy
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import aot_eager
from torch._dynamo.exc import TorchDynamoException

from .attention import drop_plain_masks
from .channels_last import use_channels_last
from .decompositions import decompositions
from .options import Options
from .report import GraphReport, Report
from .resampling import keep_interpolations_whole
from .rewrite import boxed, for_any_strides, rewrite
from .training import accept_any_strides, share_seeds, split_joint_graph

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
    chosen = Options.parse(mode, options)
    report, recorder = chosen.report, None
    if chosen.cudagraphs:
        from .cudagraphs import Recorder  # It loads much of Inductor.

        recorder = Recorder()

    def compile_aten(kind: str, graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        outcome = GraphReport(kind)
        try:
            if kind == "inference":
                share_seeds(graph.graph)
                use_channels_last(graph.graph, chosen.channels_last)
            elif kind == "forward" and not recorder:  # A CUDA graph holds one layout.
                accept_any_strides(graph)
            run = rewrite(graph, outcome, chosen.numerics)
            if recorder:
                run = recorder.wrap(run, graph, outcome)
        except Exception as error:  # noqa: BLE001
            outcome = _failed(kind, error)
            run = boxed(graph, for_any_strides(copy.deepcopy(graph.graph)))
        report.graphs.append(outcome)
        logger.info("%s", outcome)
        run = partial(run)
        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    wanted = (getattr(x, "requires_grad", False) for x in example_inputs)
    try:
        drop_plain_masks(module)
        keep_interpolations_whole(module)
        return aot_autograd(
            inference_compiler=partial(compile_aten, "inference"),
            fw_compiler=partial(compile_aten, "forward"),
            bw_compiler=partial(compile_aten, "backward"),
            partition_fn=partial(split_joint_graph, chosen.channels_last),
            decompositions=decompositions(torch.is_grad_enabled() and any(wanted)),
            keep_inference_input_mutations=True,
        )(module, example_inputs)
    except TorchDynamoException:  # Such as its request to trace again.
        raise
    except Exception as error:  # noqa: BLE001
        run = aot_eager(module, list(example_inputs))
        report.graphs.append(_failed("whole", error))
        return run


def _reset() -> None:
    if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
        trees.reset_cudagraph_trees()


compile_graph.reset = _reset  # type: ignore[attr-defined]  # For `torch.compiler.reset()`.


def _failed(kind: str, error: Exception) -> GraphReport:
    logger.warning("PyTorch runs a %s graph that fusewright failed on", kind, exc_info=error)
    return GraphReport(kind, failures=[f"{type(error).__name__}: {error}"])
