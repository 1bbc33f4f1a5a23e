"""Well-known models with random weights, each with its loss and a batch to run on."""

from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn

NAMES = ("gpt2", "bert", "llama", "resnet18")
# Smaller relatives stand for some families. Each has timm's name and options.
_VISION: dict[str, tuple[str, dict[str, Any]]] = {
    "vit": ("vit_base_patch16_224", {"depth": 3}),
    "convnext": ("convnext_tiny", {"depths": (1, 1, 2, 1), "ls_init_value": 1.0}),
    "swin": ("swin_tiny_patch4_window7_224", {"depths": (2, 2, 2, 2), "drop_path_rate": 0.0}),
    "efficientnet": ("tinynet_e", {}),
    "resnet26": ("resnet26", {"zero_init_last": False}),
}
_DECODER = {"hidden_size": 2048, "intermediate_size": 6144, "head_dim": 128, "vocab_size": 65536}
_TINY_DECODER = {"hidden_size": 32, "intermediate_size": 48, "head_dim": 8, "vocab_size": 101}


class LanguageModel(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        result = self.model(input_ids=tokens, labels=labels)
        return result.loss, result.logits.detach()


class LossAlone(LanguageModel):
    """Keeping the logits of a large vocabulary would take more memory than all the rest."""

    def forward(self, tokens: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        return (self.model(input_ids=tokens, labels=labels, use_cache=False).loss,)


class Classifier(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(images)
        return nn.functional.cross_entropy(logits.float(), labels), logits.detach()


def build(
    name: str, layers: int, tiny: bool = False, decodes: bool = False
) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """The model, which returns its loss and perhaps its logits, and its arguments.

    There is no dropout, so that any two ways to run a model can be compared.
    """
    torch.manual_seed(0)
    if name == "resnet18":
        batch, side, classes = (4, 40, 10) if tiny else (32, 224, 1000)
        small = {"channels": (8, 8, 16, 16), "layers": (1, 1, 1, 1)} if tiny else {}
        # By default each block starts with a zero scale, which would hide its gradients.
        resnet = timm.create_model(name, num_classes=classes, zero_init_last=False, **small)
        resnet.to(memory_format=torch.channels_last)
        images = torch.randn(batch, side, side, 3).permute(0, 3, 1, 2)
        return Classifier(resnet), (images, torch.randint(classes, (batch,)))
    if name in _VISION:
        batch = 2 if tiny else 128
        network = timm.create_model(_VISION[name][0], **_VISION[name][1])
        network.to(memory_format=torch.channels_last)
        images = torch.randn(batch, 224, 224, 3).permute(0, 3, 1, 2)
        return Classifier(network), (images, torch.randint(1000, (batch,)))
    if name == "adamw":
        return _transformer("bert", 3, tiny).bert, ()
    if name not in NAMES:
        model = _large_transformer(name, 8 if decodes and not tiny else 2, tiny)
        shape = (1, 1) if decodes else (2, 12) if tiny else (8, 1024)
        tokens, labels = (torch.randint(1, model.config.vocab_size, shape) for _ in range(2))
        return (model, (tokens,)) if decodes else (LossAlone(model), (tokens, labels))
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


def _large_transformer(name: str, layers: int, tiny: bool) -> Any:
    if name == "t5":
        small = {"d_model": 32, "d_ff": 48, "d_kv": 4, "vocab_size": 101} if tiny else {}
        config = transformers.T5Config(
            **small, num_layers=layers, decoder_start_token_id=0, dropout_rate=0.0
        )
        return transformers.T5ForConditionalGeneration(config)
    sizes = {"num_hidden_layers": layers, "num_attention_heads": 16, "num_key_value_heads": 4}
    sizes |= _TINY_DECODER if tiny else _DECODER
    if name == "qwen3":
        return transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**sizes))
    # Only this attention caps its scores.
    config = transformers.Gemma2Config(**sizes, attn_implementation="eager")
    return transformers.Gemma2ForCausalLM(config)
