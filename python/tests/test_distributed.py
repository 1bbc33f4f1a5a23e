"""Under torchrun, this file is also the program that each rank runs."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import distributed, nn

import fusewright as fw
import fusewright.torch as layers

RANKS, BATCH, WIDTH, STEPS = 2, 8, 16, 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH, bias=False)
        self.activation = layers.FusedDropoutBias(0, WIDTH, "gelu")
        self.norm = layers.ScaleResidualLayerNormScaleShift(WIDTH, elementwise_affine=True)
        self.modulation = nn.Parameter(torch.randn(3, WIDTH))

    def forward(self, x):
        y, r = self.norm(x, self.activation(self.linear(x)), *self.modulation)
        return y + r


def train(wrap=lambda model: model, share=slice(None)):
    torch.manual_seed(0)
    model, batches = Block(), torch.randn(STEPS, BATCH, 4, WIDTH)
    wrapped = wrap(model)
    for batch in batches:
        wrapped(batch[share]).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
        model.zero_grad()
    return model.state_dict()


def run_rank(folder):
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    weights = train(nn.parallel.DistributedDataParallel, slice(rank, None, RANKS))

    # The first rank compiles one more function, and the second finds it on disk.
    for turn in range(RANKS):
        if turn == rank:
            before = fw.stats()
            fw.jit(lambda x: x.erf() * 5, name="late")(torch.ones(3))
            compilations = fw.stats().compilations - before.compilations
        distributed.barrier()
    torch.save((weights, compilations), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_ranks_with_one_kernel_cache_train_as_one_process_does(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    settings = {"FUSEWRIGHT_CACHE_DIR": str(tmp_path / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [*command, __file__, tmp_path], env=os.environ | settings, check=True, timeout=300
    )

    expected = train()
    for rank in range(RANKS):
        weights, compilations = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(weights, expected)
        assert compilations == (rank == 0)


if __name__ == "__main__":
    run_rank(Path(sys.argv[1]))
