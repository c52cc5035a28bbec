"""t-SNE's probabilities. A program holds one row, and finds its σ by bisection."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.search.affinities import LOG_PRECISION_RANGE
from torchreduce.runtime.gpu_kernels import SAME_SUM_IN_ALL_THREADS, launched

LOWEST, HIGHEST = map(tl.constexpr, LOG_PRECISION_RANGE)
HALVINGS = tl.constexpr(28)


def conditional_probabilities(distances: Tensor, perplexity: float, _: int = 0) -> Tensor:
    (n, width), result = distances.shape, distances.new_empty(distances.shape, dtype=torch.float32)
    block = triton.next_power_of_2(width)
    if n:
        warps = min(16, max(1, block // 256))
        _calibrate[(n,)](
            distances.contiguous(),
            result,
            width,
            math.log(perplexity),
            block,
            num_warps=warps,
            **SAME_SUM_IN_ALL_THREADS,
        )
    return result


@triton.jit
def _weights(logs: tl.tensor, known: tl.tensor, log_precision: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Logarithms are added, since the greatest precisions are past the range of float32."""
    exponents = tl.exp(tl.minimum(logs + log_precision, 6.0))
    return tl.where(known, tl.exp(-exponents), 0), exponents


@launched
def _calibrate(
    distances: tl.tensor, result: tl.tensor, width: int, entropy: float, block: tl.constexpr
) -> None:
    j = tl.arange(0, block)
    at = tl.program_id(0).to(tl.int64) * width + j
    d = tl.load(distances + at, j < width, -1)
    known = (d >= 0) & (d < float("inf"))
    farthest = tl.max(tl.where(known, d, 0))
    nearest = tl.min(tl.where(known, d, farthest))
    unit = tl.where(farthest > 0, farthest, 1)
    beyond = known & (d > nearest)
    gaps = tl.where(beyond, (d - nearest) / unit, 1)
    sums = tl.where(beyond, (d + nearest) / unit, 1)
    logs = tl.where(beyond, tl.log(gaps.to(tl.float32)) + tl.log(sums.to(tl.float32)), -1000.0)
    low, high = tl.full((), LOWEST, tl.float32), tl.full((), HIGHEST, tl.float32)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        weights, exponents = _weights(logs, known, middle)
        total = tl.maximum(tl.sum(weights), 1)
        is_too_flat = tl.log(total) + tl.sum(weights * exponents) / total > entropy
        low, high = tl.where(is_too_flat, middle, low), tl.where(is_too_flat, high, middle)
    weights, _exponents = _weights(logs, known, (low + high) / 2)
    tl.store(result + at, weights / tl.maximum(tl.sum(weights), 1), j < width)
