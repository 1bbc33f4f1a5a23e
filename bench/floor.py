"""The time that memory alone takes: kernels that read and write so many bytes, and do no more."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import stopwatch
import torch
from torch import Tensor

_VECTOR_BYTES = 16
# Threads of a block, and vectors of a thread. The best of them counts.
_LAUNCHES = ((256, 1), (512, 1), (256, 4))
# The longer side is cut into stretches as long as the shorter, so reads and writes mix evenly.
_SOURCE = """
extern "C" __global__ void stream(const uint4* __restrict__ in, uint4* __restrict__ out,
                                  int reads, int writes, int threads) {
  unsigned first = blockIdx.x * blockDim.x + threadIdx.x;
  if (first >= threads) return;
  uint4 all = {0, 0, 0, 0};
  #pragma unroll 4
  for (unsigned i = first; i < reads; i += threads) {
    uint4 v = in[i];
    all.x ^= v.x, all.y ^= v.y, all.z ^= v.z, all.w ^= v.w;
  }
  for (unsigned i = first; i < writes; i += threads) out[i] = all;
  // This keeps the loads of a thread that writes nothing.
  if (all.x == 0x12345678u && all.y == all.z + 7 && all.w == 3) out[0] = all;
}
"""
_MAX_STRETCHES = 4


class Traffic(NamedTuple):
    """The bytes of one pass, such as a forward or a backward."""

    read: int
    written: int


@cache
def _kernel() -> Any:
    return torch.cuda._compile_kernel(_SOURCE, "stream")


def _on_gpu(block: int, vectors: int, source: Tensor, target: Tensor, traffic: Traffic) -> None:
    reads, writes = (math.ceil(size / _VECTOR_BYTES) for size in traffic)
    longer = max(reads, writes, 1)
    threads = math.ceil(max(min(reads, writes), longer / _MAX_STRETCHES) / vectors)
    grid = math.ceil(threads / block), 1, 1
    _kernel()(grid, (block, 1, 1), [source, target, reads, writes, threads])


def _by_pytorch(source: Tensor, target: Tensor, traffic: Traffic) -> None:
    reads, writes = (size // source.itemsize for size in traffic)
    both = min(reads, writes)
    target[:both].copy_(source[:both])
    if reads > both:
        source[both:reads].sum()
    if writes > both:
        target[both:writes].zero_()


def ways(passes: Sequence[Traffic], device: str, sets: int) -> Iterator[stopwatch.Work]:
    """Each moves the bytes of the passes, one after another."""

    def allocated(size: int) -> Tensor:
        return torch.ones((size + 2 * _VECTOR_BYTES) // 4, device=device)

    buffers = [[tuple(map(allocated, traffic)) for traffic in passes] for _ in range(sets)]

    def work(move: Callable[..., None], at: int) -> None:
        for (source, target), traffic in zip(buffers[at], passes, strict=True):
            move(source, target, traffic)

    yield partial(work, _by_pytorch)
    if device == "cuda":
        yield from (partial(work, partial(_on_gpu, *launch)) for launch in _LAUNCHES)
