"""t-SNE's forces. A program owns its points' sums, so there are no atomic adds and runs repeat exactly."""

import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.gpu_kernels import launched

FAR_AWAY = tl.constexpr(1e18)  # where a source has no effect


def attraction(points: Tensor, sources: Tensor, p: SparseRows) -> Tensor:
    force = points.new_empty(points.shape)
    arguments = points.contiguous(), sources.contiguous(), *p, force
    _attract[(len(points),)](*arguments, points.shape[1], 64, num_warps=1)
    return force


def repulsion(points: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    m, width = points.shape
    force, potential = points.new_empty(m, width), points.new_empty(m)
    arguments = points.contiguous(), sources.T.contiguous(), force, potential, m, len(sources)
    _repel[(triton.cdiv(m, 8),)](*arguments, width, 8, 128, num_warps=1)
    return force, potential


@launched
def _attract(
    points: tl.tensor,
    sources: tl.tensor,
    starts: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    force: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64)
    entry = tl.load(starts + i)
    end = tl.load(starts + i + 1)
    x = tl.load(points + i * width)
    y = tl.load(points + i * width + 1)
    z = tl.load(points + i * width + width - 1)
    fx = tl.zeros((block,), tl.float32)
    fy = tl.zeros((block,), tl.float32)
    fz = tl.zeros((block,), tl.float32)
    while entry < end:
        entries = entry + tl.arange(0, block)
        source = sources + tl.load(columns + entries, entries < end, 0).to(tl.int64) * width
        dx = x - tl.load(source)
        dy = y - tl.load(source + 1)
        spread = 1 + dx * dx + dy * dy
        if width == 3:
            dz = z - tl.load(source + 2)
            spread += dz * dz
        pull = tl.load(values + entries, entries < end, 0) / spread
        fx += pull * dx
        fy += pull * dy
        if width == 3:
            fz += pull * dz
        entry += block
    tl.store(force + i * width, tl.sum(fx))
    tl.store(force + i * width + 1, tl.sum(fy))
    if width == 3:
        tl.store(force + i * width + 2, tl.sum(fz))


@launched
def _repel(
    points: tl.tensor,
    coordinates: tl.tensor,
    force: tl.tensor,
    potential: tl.tensor,
    m: int,
    n: int,
    width: tl.constexpr,
    rows: tl.constexpr,
    block: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows)
    x = tl.load(points + i * width, i < m, 0)
    y = tl.load(points + i * width + 1, i < m, 0)
    z = tl.load(points + i * width + width - 1, i < m, 0)
    fx, fy = tl.zeros((rows, block), tl.float32), tl.zeros((rows, block), tl.float32)
    fz, sums = tl.zeros((rows, block), tl.float32), tl.zeros((rows, block), tl.float32)
    for first in range(0, n, block):
        j = first + tl.arange(0, block)
        dx = x[:, None] - tl.load(coordinates + j, j < n, FAR_AWAY)[None, :]
        dy = y[:, None] - tl.load(coordinates + n + j, j < n, 0)[None, :]
        spread = 1 + dx * dx + dy * dy
        if width == 3:
            dz = z[:, None] - tl.load(coordinates + n + n + j, j < n, 0)[None, :]
            spread += dz * dz
        w = tl.rsqrt(spread)  # squaring this is quicker than dividing
        w *= w
        sums += w
        fx += w * w * dx
        fy += w * w * dy
        if width == 3:
            fz += w * w * dz
    tl.store(potential + i, tl.sum(sums, 1), i < m)
    tl.store(force + i * width, tl.sum(fx, 1), i < m)
    tl.store(force + i * width + 1, tl.sum(fy, 1), i < m)
    if width == 3:
        tl.store(force + i * width + 2, tl.sum(fz, 1), i < m)
