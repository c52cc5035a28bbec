"""The repulsive field of a t-SNE map: summed exactly, or approximated where that is cheaper."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.ops.layout.far_groups import GROUP, grouped_repulsion, z_order
from torchreduce.ops.layout.forces import repulsion
from torchreduce.ops.layout.potential_grid import GridShape, bounds, potential_grid, shared_grid
from torchreduce.ops.layout.splines import MARGIN, interpolate
from torchreduce.ops.search.kd_tree import tree_order
from torchreduce.runtime.shard import ALONE, Shard

Field = Callable[[Tensor], tuple[Tensor, Tensor]]  # points -> force, potential

PITCH = 0.5  # forces are within about 1% of exact here
MOST_EXACT_IN_SPACE = 8000  # rows of a 3-D map on the CPU
FEWEST_GPU_GRID_ROWS = 20_000
GRID_COST = 2e6  # of the smallest grid, in pairs summed exactly
FEWEST_NODES = 48
MOST_CELLS = 2**25
# Sides whose doubles the FFT handles fastest.
_SIDES = sorted(factor * 2**power for factor in (8, 9, 10, 12, 14, 15) for power in range(1, 22))
# A GPU takes longer to plan a transform of a new size than to do a thousand of them.
_GPU_SIDES = [64, 512, *sorted(factor * 2**power for factor in (2, 3) for power in range(9, 25))]


class Plan(NamedTuple):
    field_of: Callable[[Tensor], Field]
    grid_shape: GridShape | None = None
    approximation: str | None = None

    @property
    def can_be_replayed(self) -> bool:
        """A recording would keep the groups of the map that it was made on."""
        return bool(self.grid_shape or not self.approximation)


def plan_repulsion(sources: Tensor, border: float = 0.0, shard: Shard = ALONE) -> Plan:
    """The cheapest way from this map, or from one a few steps on, to its field on and around it.

    The processes of `shard` fill a grid together.
    """
    n, width = sources.shape
    if width == 3 and n > (MOST_EXACT_IN_SPACE if sources.is_cpu else FEWEST_GPU_GRID_ROWS):
        order = torch.from_numpy(tree_order(sources.numpy(), GROUP)) if sources.is_cpu else z_order(sources)
        return Plan(
            functools.partial(_grouped_field, order), approximation="repulsion from far groups as points"
        )
    if width == 2 and n * n > GRID_COST and (sources.is_cpu or n >= FEWEST_GPU_GRID_ROWS):
        shape = _grid_shape(sources, border)
        # The grid's cost is counted in pairs of the exact sum.
        if shape and GRID_COST + 200 * n + 120 * math.prod(shape) < n * n:
            return Plan(functools.partial(_grid_field, shape, border, shard), shape, "repulsion on a grid")
    return Plan(lambda sources: lambda points: repulsion(points, sources))


def _grouped_field(order: Tensor, sources: Tensor) -> Field:
    whole = (len(order) - 1) // GROUP * GROUP
    groups, rest = sources[order[:whole]].view(-1, GROUP, 3), sources[order[whole:]]

    def field(points: Tensor) -> tuple[Tensor, Tensor]:
        force, potential = grouped_repulsion(points, groups)
        more_force, more_potential = (repulsion.on_cpu if points.is_cpu else repulsion)(points, rest)
        return force + more_force, potential + more_potential

    return field


def _grid_shape(sources: Tensor, border: float) -> GridShape | None:
    """The grid that covers the map and a border at `PITCH`; None if it would be too large."""
    low, high = bounds(sources)
    needed = [(extent + 2 * border) / PITCH + MARGIN for extent in (high - low).tolist()]
    if not math.prod(needed) <= MOST_CELLS:
        return None
    sides = _GPU_SIDES if sources.is_cuda else _SIDES
    rows, columns = (next(s for s in sides if s >= max(side, FEWEST_NODES)) for side in needed)
    return rows, columns


def _grid_field(shape: GridShape, border: float, shard: Shard, sources: Tensor) -> Field:
    frame, grid, floor = (
        potential_grid(sources, shape, border)
        if shard.world == 1
        else shared_grid(sources, shape, border, shard)
    )

    def field(points: Tensor) -> tuple[Tensor, Tensor]:
        gradient, value = interpolate(points, frame, grid)
        return gradient.mul_(-0.5), value.add_(floor, alpha=len(sources))

    return field
