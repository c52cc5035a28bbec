"""Moving values between points of the plane and a regular grid, with quintic B-splines.

A grid is placed by `frame`, the float32 tensor (x, y, 1 / pitch). A point at (x, y) + pitch · (u, v)
touches the 6 × 6 nodes from (⌊u⌋, ⌊v⌋) onwards. Points off the grid are moved to its edge.
"""

from typing import Any

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import example_rows, operation

SUPPORT = 6
MARGIN = 8  # nodes from a point's first to the grid's end, so that a vector of eight fits
# PIECES[power][node] / 120: the spline's weight on each node, as a polynomial in the fraction of u.
PIECES = (
    (1, 26, 66, 26, 1, 0),
    (-5, -50, 0, 50, 5, 0),
    (10, 20, -60, 20, 10, 0),
    (-10, 20, 0, -20, 10, 0),
    (5, -20, 30, -20, 5, 0),
    (-1, 5, -10, 10, -5, 1),
)
FIXED_POINT = 2.0**32  # integer sums do not depend on the order of a GPU's atomic adds


def _spread_example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    return example_rows(like, 70), like.new_tensor([0, 0, 10]), (16, 24)


def _interpolate_example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    points, frame, shape = _spread_example(like)
    return points, frame, example_rows(like, shape[0] * shape[1] // 2).reshape(shape)


@operation(cuda=_spread_example)
def spread(points: Tensor, frame: Tensor, shape: tuple[int, int]) -> Tensor:
    """The grid that holds a unit of charge from each point."""
    nodes, weights, _ = _stencils(points, frame, shape)
    shares = weights[:, 0, :, None] * weights[:, 1, None, :]
    grid = nodes.new_zeros(shape[0] * shape[1])
    grid.index_add_(0, nodes.flatten(), (shares * FIXED_POINT).long().flatten())
    return grid.reshape(shape).float() / FIXED_POINT


@operation(cuda=_interpolate_example)
def interpolate(points: Tensor, frame: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient (n, 2) and the value (n,) at each point of the spline with coefficients `grid`."""
    nodes, weights, slopes = _stencils(points, frame, (grid.shape[0], grid.shape[1]))
    near = grid.flatten()[nodes]

    def weigh(along_x: Tensor, along_y: Tensor) -> Tensor:
        return (near * along_x[:, 0, :, None] * along_y[:, 1, None, :]).sum((1, 2))

    gradient = torch.stack([weigh(slopes, weights), weigh(weights, slopes)], dim=1)
    return gradient * frame[2], weigh(weights, weights)


def _stencils(points: Tensor, frame: Tensor, shape: tuple[int, int]) -> tuple[Tensor, ...]:
    """Each point's nodes (n, 6, 6), and the weights and their slopes on each axis (n, 2, 6)."""
    position = ((points - frame[:2]) * frame[2]).clamp_min(0)
    position = position.minimum(points.new_tensor(shape) - MARGIN)
    fraction = position.frac()[..., None]
    weights = slopes = torch.zeros_like(fraction)
    for coefficients in (points.new_tensor(PIECES) / 120).flip(0):
        weights, slopes = weights * fraction + coefficients, slopes * fraction + weights
    steps = position.long()[..., None] + torch.arange(SUPPORT, device=points.device)
    return steps[:, 0, :, None] * shape[1] + steps[:, 1, None, :], weights, slopes
