"""examples/decode, on a tiny random Llama."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

PROGRAM = Path(__file__).parents[2] / "build/examples/decode"
PROMPT = [5, 90, 17]

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="examples/decode is not built")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=97,
        hidden_size=48,
        intermediate_size=80,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        rope_parameters={"rope_type": "default", "rope_theta": 500.0},
    )
    model = LlamaForCausalLM(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.copy_((torch.randn_like(weight) * 0.3 + (weight.dim() == 1)).bfloat16())
    folder = tmp_path_factory.mktemp("llama")
    model.save_pretrained(folder, max_shard_size="100KB")
    return model, folder


def decode(folder, count=20, temperature=0, seed=0, prompt=PROMPT, device="cpu"):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    command = map(str, [PROGRAM, folder, count, temperature, seed, *prompt])
    return subprocess.run(
        [*command], check=False, capture_output=True, text=True, env=os.environ | hidden
    )


def test_greedy_tokens_are_pytorchs(saved, device):
    model, folder = saved
    run = decode(folder, device=device)
    assert f"on {device}" in run.stderr
    drawn = [*map(int, run.stdout.split())]
    likeliest = model(torch.tensor([PROMPT + drawn])).logits[0].argmax(-1)
    assert drawn == likeliest[len(PROMPT) - 1 : -1].tolist()
    assert len(drawn) == 20 and len(set(drawn)) > 5


def test_a_seed_decides_the_draws(saved):
    first, again, other = (decode(saved[1], temperature=1, seed=s).stdout for s in (1, 1, 2))
    assert first == again != other


def test_bad_input_is_named(saved, tmp_path):
    assert "TOKEN must be a number from 0 to 96" in decode(saved[1], prompt=[97]).stderr
    assert "cannot read" in decode(tmp_path).stderr
    shutil.copytree(saved[1], tmp_path, dirs_exist_ok=True)
    shard = min(tmp_path.glob("*.safetensors"))
    os.truncate(shard, shard.stat().st_size - 1)
    assert f"{shard} ends before" in decode(tmp_path).stderr
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace('"default"', '"yarn"'))
    assert 'rope_type must be "default", not "yarn"' in decode(tmp_path).stderr
