"""Well-known models with random weights, each with its loss and a batch to run on."""

from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn

NAMES = ("gpt2", "bert", "llama", "resnet18")


class LanguageModel(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        result = self.model(input_ids=tokens, labels=labels)
        return result.loss, result.logits.detach()


class Classifier(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(images)
        return nn.functional.cross_entropy(logits.float(), labels), logits.detach()


def build(name: str, layers: int, tiny: bool = False) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """The model, which returns (loss, logits), and its arguments.

    There is no dropout, so that any two ways to run a model can be compared.
    """
    torch.manual_seed(0)
    if name == "resnet18":
        batch, side, classes = (4, 40, 10) if tiny else (32, 224, 1000)
        widths = {"channels": (8, 8, 16, 16)} if tiny else {}
        # By default each block starts with a zero scale, which would hide its gradients.
        resnet = timm.create_model(name, num_classes=classes, zero_init_last=False, **widths)
        resnet.to(memory_format=torch.channels_last)
        images = torch.randn(batch, side, side, 3).permute(0, 3, 1, 2)
        return Classifier(resnet), (images, torch.randint(classes, (batch,)))
    model = _transformer(name, layers, tiny)
    tokens, labels = torch.randint(model.config.vocab_size, (2, 2, 12) if tiny else (2, 8, 512))
    return LanguageModel(model), (tokens.clone(), labels.clone())


def _transformer(name: str, layers: int, tiny: bool) -> Any:
    width, heads = (32, 4) if tiny else (768, 12)
    common: dict[str, Any] = {
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_hidden_layers": layers,
        "use_cache": False,
        **({"vocab_size": 101, "bos_token_id": 1, "eos_token_id": 2} if tiny else {}),
    }
    if name == "gpt2":
        config = transformers.GPT2Config(**common, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
        model = transformers.GPT2LMHeadModel(config)
        model.loss_type = "ForCausalLM"  # Left to guess this, it warns, which breaks the graph.
        return model
    if name == "bert":
        no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        config = transformers.BertConfig(**common, **no_dropout, intermediate_size=4 * width)
        return transformers.BertForMaskedLM(config)
    config = transformers.LlamaConfig(
        **common, intermediate_size=8 * width // 3, num_key_value_heads=heads // 2
    )
    return transformers.LlamaForCausalLM(config)
