"""Stress and its gradient. Each point sums its own pairs, ahead and behind, so there are no atomic adds."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchreduce.runtime.gpu_kernels import launched, root

OFFSETS_PER_PROGRAM = 64


def stress_and_gradient(
    y: Tensor, offsets: Tensor, targets: Tensor, weights: Tensor | None, sammon: bool
) -> tuple[Tensor, Tensor]:
    n, k = y.shape
    m = len(offsets)
    axes = triton.next_power_of_2(k)
    shares = max(1, triton.cdiv(m, OFFSETS_PER_PROGRAM))
    block = max(16, 256 // axes)
    errors, gradients = y.new_empty(shares, n), y.new_empty(shares, n, k)
    pairs = offsets, targets.contiguous(), (targets if weights is None else weights).contiguous()
    switches = int(weights is not None), int(sammon)
    _stress[(triton.cdiv(n, block), shares)](
        y.contiguous(), *pairs, errors, gradients, *switches, m, n, k, axes, block, OFFSETS_PER_PROGRAM
    )
    return errors.sum(dtype=torch.float64), gradients.sum(0)


@triton.jit
def _pairs(
    gaps: tl.tensor,
    entries: tl.tensor,
    inside: tl.tensor,
    targets: tl.tensor,
    weights: tl.tensor,
    weighted: int,
    sammon: int,
) -> tuple[tl.tensor, tl.tensor]:
    """Half the gradient of some pairs, and their errors."""
    d = tl.load(targets + entries, inside, float("nan"))
    w = tl.load(weights + entries, inside & (weighted != 0), 1)
    counts = tl.where(sammon != 0, d > 0, d >= 0)
    d = tl.where(counts, d, 1)
    w = tl.where(counts, w / tl.where(sammon != 0, d, 1), 0)
    length = root(tl.sum(gaps * gaps, 0))
    misfit = length - d
    return gaps * (w * misfit / tl.where(length > 0, length, 1))[None, :], w * misfit * misfit


@launched
def _stress(
    y: tl.tensor,
    offsets: tl.tensor,
    targets: tl.tensor,
    weights: tl.tensor,
    errors: tl.tensor,
    gradients: tl.tensor,
    weighted: int,
    sammon: int,
    m: int,
    n: int,
    k: tl.constexpr,
    axes: tl.constexpr,
    block: tl.constexpr,
    span: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    share = tl.program_id(1).to(tl.int64)
    axis = tl.arange(0, axes).to(tl.int64)[:, None]
    real = (axis < k) & (i < n)[None, :]
    own = tl.load(y + i[None, :] * k + axis, real, 0)
    gradient = tl.zeros((axes, block), own.dtype)
    error = tl.zeros((block,), own.dtype)
    s = share * span
    while s < tl.minimum((share + 1) * span, m):
        offset = tl.load(offsets + s)
        ahead = tl.where(i + offset < n, i + offset, i + offset - n)
        behind = tl.where(i >= offset, i - offset, i - offset + n)
        gaps = own - tl.load(y + ahead[None, :] * k + axis, real, 0)
        pulls, misfits = _pairs(gaps, s * n + i, i < n, targets, weights, weighted, sammon)
        gradient += pulls
        error += misfits
        gaps = own - tl.load(y + behind[None, :] * k + axis, real, 0)
        pulls, misfits = _pairs(gaps, s * n + behind, i < n, targets, weights, weighted, sammon)
        gradient += pulls
        s += 1
    tl.store(errors + share * n + i, error, i < n)
    tl.store(gradients + (share * n + i[None, :]) * k + axis, 2 * gradient, real)
