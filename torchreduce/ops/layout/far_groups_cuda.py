"""Repulsion from a tile of groups at a time, opening each group that is near any of a program's points."""

import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.layout import far_groups
from torchreduce.runtime.gpu_kernels import SAME_SUM_IN_ALL_THREADS, launched

GROUP = tl.constexpr(far_groups.GROUP)
POINTS = 8  # of a program


def grouped_repulsion(points: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    m = len(points)
    centres, near_limits = far_groups.summarise_groups(groups)
    force, potential = points.new_empty(m, 3), points.new_empty(m)
    tensors = points.contiguous(), groups.contiguous(), centres, near_limits, force, potential
    _repel_by_groups[(triton.cdiv(m, POINTS),)](
        *tensors, m, len(groups), POINTS, num_warps=1, **SAME_SUM_IN_ALL_THREADS
    )
    return force, potential


@triton.jit
def _offsets(x: tl.tensor, y: tl.tensor, z: tl.tensor, sources: tl.tensor, j: tl.tensor) -> tuple:
    dx = x - tl.load(sources + 3 * j)[None, :]
    dy = y - tl.load(sources + 3 * j + 1)[None, :]
    dz = z - tl.load(sources + 3 * j + 2)[None, :]
    return dx, dy, dz, 1 + dx * dx + dy * dy + dz * dz


@launched
def _repel_by_groups(
    points: tl.tensor,
    members: tl.tensor,
    centres: tl.tensor,
    near_limits: tl.tensor,
    force: tl.tensor,
    potential: tl.tensor,
    m: int,
    count: int,
    rows: tl.constexpr,
) -> None:
    i = tl.minimum(tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows), m - 1)
    lanes = tl.arange(0, GROUP).to(tl.int64)
    x = tl.load(points + 3 * i)[:, None]
    y = tl.load(points + 3 * i + 1)[:, None]
    z = tl.load(points + 3 * i + 2)[:, None]
    fx, fy = tl.zeros((rows, GROUP), tl.float32), tl.zeros((rows, GROUP), tl.float32)
    fz, sums = tl.zeros((rows, GROUP), tl.float32), tl.zeros((rows, GROUP), tl.float32)
    for first in range(0, count, GROUP):
        j = tl.minimum(first + lanes, count - 1)
        is_real = (first + lanes < count)[None, :]
        dx, dy, dz, spread = _offsets(x, y, z, centres, j)
        is_near = (spread < tl.load(near_limits + j)[None, :]) & is_real
        w = tl.where(is_real & ~is_near, 1 / spread, 0)
        push = GROUP * w * w
        fx, fy, fz, sums = fx + push * dx, fy + push * dy, fz + push * dz, sums + GROUP * w
        waiting = tl.min(tl.where(is_near, lanes[None, :], GROUP), 0)
        lane = tl.min(waiting)
        while lane < GROUP:
            is_open = tl.max((is_near & (lanes == lane)[None, :]).to(tl.float32), 1)[:, None]
            dx, dy, dz, spread = _offsets(x, y, z, members, (first + lane) * GROUP + lanes)
            w = is_open / spread
            push = w * w
            fx, fy, fz, sums = fx + push * dx, fy + push * dy, fz + push * dz, sums + w
            lane = tl.min(tl.where(waiting > lane, waiting, GROUP))
    tl.store(potential + i, tl.sum(sums, 1))
    tl.store(force + 3 * i, tl.sum(fx, 1))
    tl.store(force + 3 * i + 1, tl.sum(fy, 1))
    tl.store(force + 3 * i + 2, tl.sum(fz, 1))
