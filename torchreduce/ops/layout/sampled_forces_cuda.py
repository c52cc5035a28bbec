"""An epoch of UMAP or PaCMAP. A program owns its point's sums, so there are no atomic adds."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.ops.layout import sampled_forces
from torchreduce.ops.layout.sampled_forces import Epoch
from torchreduce.runtime.gpu_kernels import launched

RUN, CLIP, EPSILON = map(tl.constexpr, (sampled_forces.RUN, sampled_forces.CLIP, sampled_forces.EPSILON))
UMAP_FORCE = tl.constexpr(sampled_forces.UMAP_FORCE)
LOCALMAP_FORCE = tl.constexpr(sampled_forces.LOCALMAP_FORCE)
LOCAL_RANGE = tl.constexpr(sampled_forces.LOCAL_RANGE)
BITS_OF_ONE, LEAST_BITS, MOST_BITS = map(
    tl.constexpr, (sampled_forces.BITS_OF_ONE, *sampled_forces.POWER_BITS)
)
SPREADER, FIRST_MIXER, SECOND_MIXER = map(tl.constexpr, sampled_forces.MIXERS)


def sampled_step(
    y: Tensor,
    shuffled: Tensor,
    first: int,
    edges: SparseRows,
    repulsion: Tensor,
    extra: Tensor | None,
    moments: Tensor,
    epoch: Epoch,
) -> tuple[Tensor, Tensor]:
    n, width = shuffled.shape[1] - sampled_forces.RUN, y.shape[1]
    m = len(repulsion)
    moved = y.new_empty(m, width)
    updated = torch.empty_like(moments)
    tensors = (
        y.contiguous(),
        shuffled,
        *edges,
        repulsion,
        moved if extra is None else extra.contiguous(),
        moments,
        moved,
        updated,
    )
    numbers = (
        first,
        n,
        int(extra is not None),
        epoch.force_kind,
        epoch.runs,
        epoch.salt,
        *map(float, (epoch.a, epoch.b, *epoch[5:])),
    )
    axes = triton.next_power_of_2(width)
    if m:
        _step[(m,)](*tensors, *numbers, width, axes, num_warps=1 if axes <= 16 else 4)
    return moved, updated


@triton.jit
def _rough_power(s: tl.tensor, b: float) -> tl.tensor:
    bits = s.to(tl.int32, bitcast=True).to(tl.float32) * b + (1 - b) * BITS_OF_ONE
    return tl.minimum(tl.maximum(bits, LEAST_BITS), MOST_BITS).to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def _terms(gaps: tl.tensor, factors: tl.tensor, force_kind: int) -> tl.tensor:
    terms = gaps * factors[:, None]
    if force_kind == UMAP_FORCE:
        terms = tl.minimum(tl.maximum(terms, -CLIP), CLIP)
    return terms


@launched
def _step(
    y: tl.tensor,
    shuffled: tl.tensor,
    starts: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    repulsion: tl.tensor,
    extra: tl.tensor,
    moments: tl.tensor,
    moved: tl.tensor,
    updated: tl.tensor,
    first: int,
    n: int,
    has_extra: int,
    force_kind: int,
    runs: int,
    salt: int,
    a: float,
    b: float,
    rate: float,
    momentum: float,
    memory: float,
    width: tl.constexpr,
    axes: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    axis = tl.arange(0, axes).to(tl.int64)
    lanes = tl.arange(0, RUN)
    real = axis < width
    own = tl.load(y + (first + row) * width + axis, real, 0)
    pulls = tl.zeros((RUN, axes), tl.float32)
    pushes = tl.zeros((RUN, axes), tl.float32)
    counted = tl.zeros((RUN,), tl.float32)
    entry = tl.load(starts + row)
    end = tl.load(starts + row + 1)
    while entry < end:
        weights = tl.load(values + entry + lanes, entry + lanes < end, 0)
        others = tl.load(columns + entry + lanes, entry + lanes < end, 0).to(tl.int64)
        gaps = own[None, :] - tl.load(y + others[:, None] * width + axis[None, :], real[None, :], 0)
        s = tl.sum(gaps * gaps, 1)
        if force_kind == UMAP_FORCE:
            power = a * _rough_power(s + 1e-12, b)
            factors = 2 * b * power / ((s + 1e-12) * (1 + power))
        else:
            factors = 20 * a / ((11 + s) * (11 + s))
            if force_kind == LOCALMAP_FORCE:
                factors *= LOCAL_RANGE / 2 / tl.sqrt(1 + s)
            factors = tl.where(weights > 0, factors, 2e4 * b / ((10001 + s) * (10001 + s)))
        pulls += tl.abs(weights)[:, None] * _terms(gaps, factors, force_kind)
        entry += RUN
    for run in range(runs):
        bits = (((first + row) * runs + run) * SPREADER + salt) & 0xFFFFFFFF
        bits = ((bits ^ (bits >> 16)) * FIRST_MIXER) & 0xFFFFFFFF
        bits = ((bits ^ (bits >> 16)) * SECOND_MIXER) & 0xFFFFFFFF
        places = ((bits * n) >> 32) + lanes
        gaps = own[None, :] - tl.load(
            shuffled + axis[None, :] * (n + RUN) + places[:, None], real[None, :], 0
        )
        s = tl.sum(gaps * gaps, 1)
        if force_kind == UMAP_FORCE:
            factors = 2 * b / ((0.001 + s) * (1 + a * _rough_power(s + 1e-12, b)))
        else:
            factors = 2 / ((2 + s) * (2 + s))
        counts = tl.full((RUN,), 1, tl.float32)
        if force_kind == LOCALMAP_FORCE:
            counts = tl.where(s < LOCAL_RANGE * LOCAL_RANGE, counts, 0)
        pushes += _terms(gaps, factors * counts, force_kind)
        counted += counts
    gradient = tl.sum(pulls, 0) - tl.sum(pushes, 0) * (
        tl.load(repulsion + row) / tl.maximum(tl.sum(counted), 1)
    )
    gradient += tl.load(extra + row * width + axis, real & (has_extra != 0), 0)
    at = 2 * row * width + axis
    mean = momentum * tl.load(moments + at, real, 0) + (1 - momentum) * gradient
    size = memory * tl.load(moments + at + width, real, 0) + (1 - memory) * gradient * gradient
    tl.store(updated + at, mean, real)
    tl.store(updated + at + width, size, real)
    tl.store(moved + row * width + axis, own - rate * mean / (tl.sqrt(size) + EPSILON), real)
