"""t-SNE's forces, eight pairs at a time."""

import math

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vector_log import vector_log
from torchreduce.runtime.vectors import LANES, gather_pairs, load, total, zeros

TINY = 1e-35  # keeps the logarithm finite where p is 0
FAR_AWAY = 1e12  # padding placed here has w = 1e-24, whose square is exactly 0


def attraction(points: Tensor, sources: Tensor, p: SparseRows) -> Tensor:
    force = np.empty(points.shape, np.float32)
    arguments = array(points), array(sources), *map(array, p), force
    in_parallel(_attract, len(points), 0.4 * len(p.values), *arguments)
    return torch.from_numpy(force)


@kernel
def _attract(
    start: int,
    stop: int,
    points: np.ndarray,
    sources: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    force: np.ndarray,
) -> None:
    # A constant width lets the compiler drop the third coordinate from the plane's loop.
    if points.shape[1] == 2:
        _attract_rows(start, stop, points, sources, starts, columns, values, force, 2)
    else:
        _attract_rows(start, stop, points, sources, starts, columns, values, force, 3)


@inline
def _attract_rows(
    start: int,
    stop: int,
    points: np.ndarray,
    sources: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    force: np.ndarray,
    width: int,
) -> None:
    for i in range(start, stop):
        x, y, z = points[i, 0], points[i, 1], points[i, width - 1]
        fx = fy = fz = dz = zeros(points)
        end = starts[i + 1]
        tail = end - (end - starts[i]) % LANES
        for entry in range(starts[i], tail, LANES):
            xs, ys = gather_pairs(sources, 0, width, columns, entry)
            dx, dy = x - xs, y - ys
            spread = 1 + dx * dx + dy * dy
            if width == 3:
                dz = z - gather_pairs(sources, 1, width, columns, entry)[1]
                spread += dz * dz
            pull = load(values, entry) / spread
            fx, fy, fz = fx + pull * dx, fy + pull * dy, fz + pull * dz
        sx, sy, sz = total(fx), total(fy), total(fz)
        for entry in range(tail, end):
            j = np.uint32(columns[entry])
            ex, ey = x - sources[j, 0], y - sources[j, 1]
            ez = z - sources[j, 2] if width == 3 else np.float32(0)
            last_pull = values[entry] / (np.float32(1) + ex * ex + ey * ey + ez * ez)
            sx, sy, sz = sx + last_pull * ex, sy + last_pull * ey, sz + last_pull * ez
        force[i, 0], force[i, 1] = sx, sy
        if width == 3:
            force[i, 2] = sz


def repulsion(points: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    n, width = sources.shape
    coordinates = np.full((width, n + -n % LANES), FAR_AWAY, np.float32)
    coordinates[:, :n] = array(sources).T
    force = np.empty(points.shape, np.float32)
    potential = np.empty(len(points), np.float32)
    arguments = array(points), coordinates, force, potential
    in_parallel(_repel, len(points), 0.2 * len(points) * n, *arguments)
    return torch.from_numpy(force), torch.from_numpy(potential)


@kernel
def _repel(
    start: int,
    stop: int,
    points: np.ndarray,
    coordinates: np.ndarray,
    force: np.ndarray,
    potential: np.ndarray,
) -> None:
    width, n = coordinates.shape
    for i in range(start, stop):
        x, y, z = points[i, 0], points[i, 1], points[i, width - 1]
        fx = fy = fz = dz = sums = zeros(points)
        for j in range(0, n, LANES):
            dx = x - load(coordinates, j)
            dy = y - load(coordinates, n + j)
            spread = 1 + dx * dx + dy * dy
            if width == 3:
                dz = z - load(coordinates, 2 * n + j)
                spread += dz * dz
            w = 1 / spread
            sums += w
            fx, fy = fx + w * w * dx, fy + w * w * dy
            if width == 3:
                fz += w * w * dz
        force[i, 0], force[i, 1], potential[i] = total(fx), total(fy), total(sums)
        if width == 3:
            force[i, 2] = total(fz)


def log_ratio(points: Tensor, sources: Tensor, p: SparseRows) -> Tensor:
    sums = np.zeros(len(points))
    in_parallel(
        _log_ratios, len(points), 2 * len(p.values), array(points), array(sources), *map(array, p), sums
    )
    return torch.from_numpy(sums).sum()


@kernel
def _log_ratios(
    start: int,
    stop: int,
    points: np.ndarray,
    sources: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> None:
    width = points.shape[1]
    for i in range(start, stop):
        terms = zeros(points)
        tail = starts[i + 1] - (starts[i + 1] - starts[i]) % LANES
        for entry in range(starts[i], tail, LANES):
            xs, ys = gather_pairs(sources, 0, width, columns, entry)
            dx, dy = points[i, 0] - xs, points[i, 1] - ys
            spreads = 1 + dx * dx + dy * dy
            if width == 3:
                dz = points[i, 2] - gather_pairs(sources, 1, width, columns, entry)[1]
                spreads += dz * dz
            terms += load(values, entry) * vector_log(load(values, entry) * spreads + TINY)
        sums[i] = total(terms)
        for entry in range(tail, starts[i + 1]):
            spread = 1.0
            for axis in range(width):
                spread += (points[i, axis] - sources[columns[entry], axis]) ** 2
            sums[i] += values[entry] * math.log(values[entry] * spread + TINY)
