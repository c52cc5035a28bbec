"""B-spline spreading and interpolation, with one vector for each row of a point's nodes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.layout.splines import MARGIN, PIECES, SUPPORT
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import LANES, lane, load, store, total, zeros

_PIECES = np.pad(np.array(PIECES, np.float32) / 120, ((0, 0), (0, LANES - SUPPORT)))


def spread(points: Tensor, frame: Tensor, shape: tuple[int, int]) -> Tensor:
    # Each share of the points has a grid to itself, so the sum does not depend on the threads.
    shares = min(max(1, len(points) // 2**15), 4)
    grids = points.new_zeros(shares, *shape)
    # Further threads divide the grids' rows, which leaves the order of each node's sum as it is.
    bands = -(-torch.get_num_threads() // shares) if shares > 1 else 1
    in_parallel(
        _spread, shares * bands, 15 * len(points), array(points), array(frame), _PIECES, bands, array(grids)
    )
    return grids.sum(0) if shares > 1 else grids[0]


@kernel
def _spread(
    start: int,
    stop: int,
    points: np.ndarray,
    frame: np.ndarray,
    pieces: np.ndarray,
    bands: int,
    grids: np.ndarray,
) -> None:
    shares, height, width = grids.shape
    for piece in range(start, stop):
        share, band = divmod(piece, bands)
        top = band * height // bands
        bottom = (band + 1) * height // bands
        for i in range(share * len(points) // shares, (share + 1) * len(points) // shares):
            row, along_x, _ = _stencil(points[i, 0] - frame[0], frame[2], height, pieces)
            if row >= bottom or row + SUPPORT <= top:
                continue
            column, along_y, _ = _stencil(points[i, 1] - frame[1], frame[2], width, pieces)
            for step in range(SUPPORT):
                if top <= row + step < bottom:
                    at = (share * height + row + step) * width + column
                    store(grids, at, load(grids, at) + lane(along_x, step) * along_y)


def interpolate(points: Tensor, frame: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    gradient = np.empty(points.shape, np.float32)
    value = np.empty(len(points), np.float32)
    arguments = array(points), array(frame), _PIECES, array(grid), gradient, value
    in_parallel(_interpolate, len(points), 10 * len(points), *arguments)
    return torch.from_numpy(gradient), torch.from_numpy(value)


@kernel
def _interpolate(
    start: int,
    stop: int,
    points: np.ndarray,
    frame: np.ndarray,
    pieces: np.ndarray,
    grid: np.ndarray,
    gradient: np.ndarray,
    value: np.ndarray,
) -> None:
    height, width = grid.shape
    for i in range(start, stop):
        row, along_x, slope_x = _stencil(points[i, 0] - frame[0], frame[2], height, pieces)
        column, along_y, slope_y = _stencil(points[i, 1] - frame[1], frame[2], width, pieces)
        values = slopes = zeros(grid)
        for step in range(SUPPORT):
            near = load(grid, (row + step) * width + column)
            values, slopes = values + lane(along_x, step) * near, slopes + lane(slope_x, step) * near
        gradient[i, 0] = total(slopes * along_y) * frame[2]
        gradient[i, 1] = total(values * slope_y) * frame[2]
        value[i] = total(values * along_y)


@inline
def _stencil(offset: float, density: float, nodes: int, pieces: np.ndarray) -> tuple[int, Any, Any]:
    """On one axis: a point's first node, its weights and their slopes."""
    # With the comparisons in this order, even a NaN is clamped to the grid.
    position: Any = min(offset * density, np.float32(nodes - MARGIN)) if offset > 0 else np.float32(0)
    first = int(position)
    fraction = position - np.float32(first)
    weights = load(pieces, (SUPPORT - 1) * LANES)
    slopes = zeros(pieces)
    for power in range(SUPPORT - 2, -1, -1):
        weights, slopes = weights * fraction + load(pieces, power * LANES), slopes * fraction + weights
    return first, weights, slopes
