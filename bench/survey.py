#!/usr/bin/env python3
"""Lists what the back end leaves to PyTorch in many architectures, and its least efficient regions.

Each model's training step is traced on fake tensors and planned for a GPU. Nothing runs, so it needs
no GPU and little memory.
"""

import argparse
import multiprocessing
import re
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn
from unittest.mock import patch

import timm
import torch
import transformers
from torch import Tensor, fx, nn

from fusewright.torch.backend import Report, compile_graph, products

_DECODER = {"num_key_value_heads": 4, "head_dim": 64, "intermediate_size": 2048}
TRANSFORMERS: dict[str, tuple[str, dict[str, Any]]] = {
    **{
        name: ("CausalLM", _DECODER)
        for name in [
            "cohere",
            "gemma",
            "gemma2",
            "granite",
            "llama",
            "mistral",
            "olmo2",
            "phi",
            "phi3",
            "qwen2",
            "qwen3",
            "stablelm",
        ]
    },
    **{name: ("CausalLM", {}) for name in ["gpt2", "gpt_neox", "gpt_bigcode"]},
    **{name: ("MaskedLM", {}) for name in ["albert", "bert", "distilbert", "electra", "roberta"]},
    "t5": ("Seq2SeqLM", {"decoder_start_token_id": 0, "num_decoder_layers": 1}),
}
TIMM: dict[str, dict[str, Any]] = {
    "beit_base_patch16_224": {"depth": 1},
    "cait_xxs24_224": {"depth": 1},
    "convnext_tiny": {"depths": (1, 1, 1, 1)},
    "convnextv2_atto": {"depths": (1, 1, 1, 1)},
    "densenet121": {"block_config": (2, 2, 2, 2)},
    "eva02_tiny_patch14_224": {"depth": 1},
    "mixer_s16_224": {},
    "mobilenetv3_small_050": {},
    "poolformer_s12": {},
    "resnet14t": {},
    "swin_tiny_patch4_window7_224": {"depths": (2, 1, 1, 1)},
    "tinynet_e": {},
    "vgg11_bn": {},
    "vit_base_patch16_224": {"depth": 1},
}
PRODUCT = "a matrix product"


@dataclass
class Findings:
    """Bytes are those of the operands and the results, once each."""

    name: str
    ours: int = 0
    planned: int = 0
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    regions: list[tuple[int, int, int, str]] = field(default_factory=list)
    """The planned bytes, the floor's bytes, the kernels and the operations of each."""
    error: str = ""


class _Traced(BaseException):
    pass


def build(name: str) -> tuple[nn.Module, dict[str, Tensor]]:
    """On the meta device."""
    if name in TIMM:
        model = timm.create_model(name, **TIMM[name]).to(memory_format=torch.channels_last)
        return model, {"x": torch.empty(64, 224, 224, 3, dtype=torch.bfloat16).permute(0, 3, 1, 2)}
    kind, sizes = TRANSFORMERS[name]
    common = {"num_hidden_layers": 1, "hidden_size": 768, "num_attention_heads": 12}
    config = transformers.AutoConfig.for_model(name, **common, **sizes, use_cache=False)
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config)
    if kind == "CausalLM":
        model.loss_type = "ForCausalLM"  # Left to guess this, it warns, which breaks the graph.
    return model, {key: torch.empty(8, 512, dtype=torch.int64) for key in ("input_ids", "labels")}


def trace(name: str) -> Report:
    def stop(*_: Any) -> NoReturn:
        raise _Traced

    def backend(module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        compile_graph(module, inputs, options={"report": report})
        return stop

    def step(**batch: Tensor) -> Any:
        result = model(**batch)
        return result.float().square().mean() if name in TIMM else result.loss

    with torch.device("meta"):
        model, batch = build(name)
    # Dynamo makes its fake tensors from these, whose memory is never touched.
    model = model.to(torch.bfloat16).to_empty(device="cpu").train()
    batch = {key: torch.empty_like(x, device="cpu") for key, x in batch.items()}
    report = Report()
    torch.compiler.reset()
    at_once = torch._functorch.config.patch(force_non_lazy_backward_lowering=True)
    try:
        with at_once, patch.object(products, "DEVICES", ("cpu",)):
            torch.compile(step, backend=backend, fullgraph=True, dynamic=False)(**batch)
    except _Traced:
        pass
    return report


def survey(name: str, target: str) -> Findings:
    found = Findings(name)
    try:
        for graph in trace(name).graphs:
            if graph.failures:
                raise RuntimeError(graph.failures[0])
            found.left.update({key: n for key, n in graph.left_bytes.items() if key[1] != PRODUCT})
            for region in graph.functions:
                kernels = region.plan_for(target).kernels
                planned = sum(kernel.bytes for kernel in kernels)
                names = f"{name} {graph.kind}: {' '.join(dict.fromkeys(region.names))}"
                found.regions.append((planned, region.bytes, len(kernels), names))
                found.ours += region.bytes
                found.planned += planned
    except Exception as error:  # noqa: BLE001
        found = Findings(name, error=f"failed: {type(error).__name__}: {error}".splitlines()[0])
    print(name, found.error or "planned", file=sys.stderr, flush=True)
    return found


def print_findings(every: list[Findings], top: int) -> None:
    def line(found: Findings) -> str:
        total = max(found.ours + found.left.total(), 1)
        share, ratio = found.ours / total, found.planned / max(found.ours, 1)
        kernels = sum(region[2] for region in found.regions)
        return f"{share:7.1%} {ratio:8.2f} {len(found.regions):8} {kernels:8}  {found.name}"

    whole = Findings("all", sum(x.ours for x in every), sum(x.planned for x in every))
    for found in every:
        whole.left.update(found.left)
        whole.regions += found.regions
    print("Of the bytes outside matrix products, convolutions and attention:")
    print("   ours  / floor  regions  kernels")
    for found in sorted(every, key=line) + [whole]:
        print(f"{found.name}: {found.error}" if found.error else line(found))
    print("\nLeft to PyTorch:\n      MB  models")
    for key, size in whole.left.most_common(top):
        print(f"{size / 1e6:8.1f} {sum(key in x.left for x in every):7}  {key[0]}: {key[1]}")
    print("\nRegions, by the planned bytes above their floor:\n      MB  / floor  kernels")
    for planned, floor, kernels, names in sorted(whole.regions, key=lambda r: r[1] - r[0])[:top]:
        print(f"{(planned - floor) / 1e6:8.1f} {planned / max(floor, 1):8.2f} {kernels:8}  {names}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-k", "--filter", default="", metavar="REGEX", help="keeps those that match"
    )
    parser.add_argument("--target", default="sm_90", help="as for plan_for")
    parser.add_argument("--top", type=int, default=30, metavar="N", help="lines of each list")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="models traced at once")
    parser.add_argument("--list", action="store_true", help="only names the models")
    options = parser.parse_args()
    try:
        names = [name for name in (*TRANSFORMERS, *TIMM) if re.search(options.filter, name)]
    except re.error as error:
        parser.error(f"{options.filter!r} is no regular expression: {error}")
    if not names:
        sys.exit("survey.py: no model matches; --list names them")
    if min(options.jobs, options.top) < 1:
        parser.error("--jobs and --top must be at least 1")
    if options.list:
        print(*names, sep="\n")
        return
    work = partial(survey, target=options.target)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        every = list(pool.map(work, names) if options.jobs > 1 else map(work, names))
    print_findings(every, options.top)
    sys.exit(any(found.error for found in every))


if __name__ == "__main__":
    main()
