"""Repulsion from sixteen groups at a time, opening those that are near."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.layout.far_groups import GROUP, summarise_groups
from torchreduce.ops.layout.forces_cpu import FAR_AWAY
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import (
    WIDE,
    if_positive,
    lanes_at_most,
    lowest_bit,
    total,
    wide_load,
    wide_zeros,
)


def grouped_repulsion(points: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    centres, near_limits = (array(part) for part in summarise_groups(groups))
    padding = (0, -len(groups) % WIDE)
    centres = np.ascontiguousarray(np.pad(centres.T, ((0, 0), padding), constant_values=FAR_AWAY))
    force = np.empty(points.shape, np.float32)
    potential = np.empty(len(points), np.float32)
    arguments = array(points), array(groups.mT), centres, np.pad(near_limits, padding), force, potential
    in_parallel(_repel, len(points), len(points) * len(groups), *arguments)
    return torch.from_numpy(force), torch.from_numpy(potential)


@kernel
def _repel(
    start: int,
    stop: int,
    points: np.ndarray,
    members: np.ndarray,
    centres: np.ndarray,
    near_limits: np.ndarray,
    force: np.ndarray,
    potential: np.ndarray,
) -> None:
    count = len(near_limits)
    near = np.empty(count // WIDE, np.uint64)
    for i in range(start, stop):
        point = points[i, 0], points[i, 1], points[i, 2]
        sums = (wide_zeros(points), wide_zeros(points), wide_zeros(points), wide_zeros(points))
        for first in range(0, count, WIDE):
            offsets, spread = _offsets(point, centres, first, count)
            margin = wide_load(near_limits, first) - spread
            sums = _add(sums, offsets, spread, GROUP - if_positive(margin, GROUP))
            near[first // WIDE] = ~lanes_at_most(margin, 0) & np.uint64(2**WIDE - 1)
        for first in range(0, count, WIDE):
            bits = near[first // WIDE]
            while bits:
                group = first + lowest_bit(bits)
                bits = bits & (bits - np.uint64(1))
                for part in range(0, GROUP, WIDE):
                    offsets, spread = _offsets(point, members, 3 * GROUP * group + part, GROUP)
                    sums = _add(sums, offsets, spread, 1)
        force[i, 0], force[i, 1], force[i, 2] = total(sums[0]), total(sums[1]), total(sums[2])
        potential[i] = total(sums[3])


@inline
def _offsets(point: Any, sources: np.ndarray, at: int, stride: int) -> Any:
    dx = point[0] - wide_load(sources, at)
    dy = point[1] - wide_load(sources, at + stride)
    dz = point[2] - wide_load(sources, at + 2 * stride)
    return (dx, dy, dz), 1 + dx * dx + dy * dy + dz * dz


@inline
def _add(sums: Any, offsets: Any, spread: Any, mass: Any) -> Any:
    w = 1 / spread
    push = mass * w * w
    return (
        sums[0] + push * offsets[0],
        sums[1] + push * offsets[1],
        sums[2] + push * offsets[2],
        sums[3] + mass * w,
    )
