"""Shortest paths by rounds over all the nodes. Lengths only fall, so a stale one does no harm."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.gpu_kernels import launched

SOURCES = 128
ROUNDS_PER_WAIT = 4


def shorten_paths(lengths: Tensor, edges: SparseRows) -> None:
    n, width = lengths.shape
    while True:
        has_fallen = lengths.new_zeros(ROUNDS_PER_WAIT, dtype=torch.int32)
        for flag in has_fallen.split(1):
            _shorten[(n, triton.cdiv(width, SOURCES))](lengths, *edges, flag, width, SOURCES, num_warps=1)
        if not has_fallen[-1]:
            return


@launched
def _shorten(
    lengths: tl.tensor,
    starts: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    has_fallen: tl.tensor,
    width: int,
    sources: tl.constexpr,
) -> None:
    node = tl.program_id(0).to(tl.int64)
    j = tl.program_id(1) * sources + tl.arange(0, sources)
    before = tl.load(lengths + node * width + j, j < width, 0)
    best = before
    edge = tl.load(starts + node)
    end = tl.load(starts + node + 1)
    while edge < end:
        other = tl.load(columns + edge).to(tl.int64)
        best = tl.minimum(best, tl.load(lengths + other * width + j, j < width, 0) + tl.load(values + edge))
        edge += 1
    tl.store(lengths + node * width + j, best, best < before)
    if tl.max((best < before).to(tl.int32)) > 0:
        tl.store(has_fallen, 1)
