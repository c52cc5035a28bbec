"""B-spline spreading, by integer atomic adds whose order cannot matter, and interpolation."""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchreduce.ops.layout import splines
from torchreduce.runtime.gpu_kernels import launched

BLOCK = 64
SUPPORT, MARGIN = tl.constexpr(splines.SUPPORT), tl.constexpr(splines.MARGIN)
FIXED_POINT = tl.constexpr(splines.FIXED_POINT)


def spread(points: Tensor, frame: Tensor, shape: tuple[int, int]) -> Tensor:
    grid = points.new_zeros(shape, dtype=torch.int64)
    spread_onto(grid, points, frame)
    return grid.float() / splines.FIXED_POINT


def spread_onto(grid: Tensor, points: Tensor, frame: Tensor) -> None:
    """In units of `FIXED_POINT`."""
    arguments = points.contiguous(), frame, _pieces(points.device), grid, len(points), *grid.shape
    _spread[(triton.cdiv(len(points), BLOCK),)](*arguments, BLOCK)


def interpolate(points: Tensor, frame: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    gradient, value = points.new_empty(points.shape), points.new_empty(len(points))
    arguments = points.contiguous(), frame, _pieces(points.device), grid.contiguous(), gradient, value
    _interpolate[(triton.cdiv(len(points), BLOCK),)](*arguments, len(points), *grid.shape, BLOCK)
    return gradient, value


@functools.cache
def _pieces(device: torch.device) -> Tensor:
    pieces = torch.tensor(splines.PIECES, dtype=torch.float32, device=device) / 120
    return torch.nn.functional.pad(pieces, (0, splines.MARGIN - splines.SUPPORT))


@triton.jit
def _locate(offset: tl.tensor, density: tl.tensor, nodes: int) -> tuple[tl.tensor, tl.tensor]:
    """On one axis: each point's first node, and the fraction past it, as columns."""
    position = tl.where(offset > 0, tl.minimum(offset * density, nodes - MARGIN), 0)
    first = position.to(tl.int32)
    return first[:, None], (position - first)[:, None]


@triton.jit
def _weights(fraction: tl.tensor, pieces: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The spline's weights and slopes on the node, or the row of nodes, that `pieces` points to."""
    weights = fraction * 0 + tl.load(pieces + (SUPPORT - 1) * MARGIN)
    slopes = weights * 0
    for power in tl.static_range(SUPPORT - 1):
        slopes = slopes * fraction + weights
        weights = weights * fraction + tl.load(pieces + (SUPPORT - 2 - power) * MARGIN)
    return weights, slopes


@launched
def _spread(
    points: tl.tensor,
    frame: tl.tensor,
    pieces: tl.tensor,
    grid: tl.tensor,
    n: int,
    height: int,
    width: int,
    block: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    lanes = tl.arange(0, MARGIN)[None, :]
    row, u = _locate(tl.load(points + 2 * i, i < n, 0) - tl.load(frame), tl.load(frame + 2), height)
    column, v = _locate(tl.load(points + 2 * i + 1, i < n, 0) - tl.load(frame + 1), tl.load(frame + 2), width)
    along_y, _ = _weights(v, pieces + lanes)
    for step in tl.static_range(SUPPORT):
        along_x, _ = _weights(u, pieces + step)
        shares = (along_x * along_y * FIXED_POINT).to(tl.int64)
        inside = (i < n)[:, None] & (lanes < SUPPORT)
        tl.atomic_add(grid + (row + step) * width + column + lanes, shares, inside, sem="relaxed")


@launched
def _interpolate(
    points: tl.tensor,
    frame: tl.tensor,
    pieces: tl.tensor,
    grid: tl.tensor,
    gradient: tl.tensor,
    value: tl.tensor,
    n: int,
    height: int,
    width: int,
    block: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    lanes = tl.arange(0, MARGIN)[None, :]
    density = tl.load(frame + 2)
    row, u = _locate(tl.load(points + 2 * i, i < n, 0) - tl.load(frame), density, height)
    column, v = _locate(tl.load(points + 2 * i + 1, i < n, 0) - tl.load(frame + 1), density, width)
    values, slopes = tl.zeros((block, MARGIN), tl.float32), tl.zeros((block, MARGIN), tl.float32)
    for step in tl.static_range(SUPPORT):
        along_x, slope_x = _weights(u, pieces + step)
        near = tl.load(grid + (row + step) * width + column + lanes)
        values += along_x * near
        slopes += slope_x * near
    along_y, slope_y = _weights(v, pieces + lanes)
    tl.store(gradient + 2 * i, tl.sum(slopes * along_y, 1) * density, i < n)
    tl.store(gradient + 2 * i + 1, tl.sum(values * slope_y, 1) * density, i < n)
    tl.store(value + i, tl.sum(values * along_y, 1), i < n)
