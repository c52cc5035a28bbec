"""The repulsive field of a t-SNE map: summed exactly, or approximated where that is cheaper.

In the plane the potential Σⱼ w(y - yⱼ) is a convolution, and the force is -1/2 of its gradient,
so one FFT each way gives both (the smooth particle-mesh method).
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.ops.layout.far_groups import GROUP, grouped_repulsion
from torchreduce.ops.layout.forces import repulsion
from torchreduce.ops.layout.splines import MARGIN, PIECES, interpolate, spread
from torchreduce.ops.search.kd_tree import tree_order
from torchreduce.runtime.dispatch import SMALL_MAP, operation

Field = Callable[[Tensor], tuple[Tensor, Tensor]]  # points -> force, potential
GridShape = tuple[int, int]

PITCH = 0.5  # forces are within about 1% of exact here
MOST_EXACT_IN_SPACE = 8000  # rows of a 3-D map on the CPU
FEWEST_NODES = 48
MOST_CELLS = 2**25
# Sides whose doubles the FFT handles fastest.
_SIDES = sorted(factor * 2**power for factor in (8, 9, 10, 12, 14, 15) for power in range(1, 22))


class Plan(NamedTuple):
    field_of: Callable[[Tensor], Field]
    grid_cost: float = 0.0  # in pairs summed exactly; unlike such sums, it cannot be divided by rows
    approximation: str | None = None


def plan_repulsion(sources: Tensor, border: float = 0.0) -> Plan:
    """The cheapest way from this map, or from one a few steps on, to its field on and around it."""
    n, width = sources.shape
    if width == 3 and sources.is_cpu and n > MOST_EXACT_IN_SPACE:
        order = torch.from_numpy(tree_order(sources.numpy(), GROUP))
        return Plan(
            functools.partial(_grouped_field, order), approximation="repulsion from far groups as points"
        )
    if width == 2 and n >= SMALL_MAP and (shape := _grid_shape(sources, border)):
        cost = 2e6 + 200 * n + 120 * math.prod(shape)
        if cost + 5e8 * sources.is_cuda < n * n:  # a GPU sums many pairs in the time of the grid's launches
            return Plan(functools.partial(_grid_field, shape, border), cost, "repulsion on a grid")
    return Plan(lambda sources: lambda points: repulsion(points, sources))


def _grouped_field(order: Tensor, sources: Tensor) -> Field:
    whole = len(order) - len(order) % GROUP
    groups, rest = sources[order[:whole]].view(-1, GROUP, 3), sources[order[whole:]]

    def field(points: Tensor) -> tuple[Tensor, Tensor]:
        (force, potential), (more_force, more_potential) = (
            grouped_repulsion(points, groups),
            repulsion(points, rest),
        )
        return force + more_force, potential + more_potential

    return field


def _grid_shape(sources: Tensor, border: float) -> GridShape | None:
    """The grid that covers the map and a border at `PITCH`; None if it would be too large."""
    low, high = bounds(sources)
    needed = [(extent + 2 * border) / PITCH + MARGIN for extent in (high - low).tolist()]
    if not math.prod(needed) <= MOST_CELLS:
        return None
    rows, columns = (next(s for s in _SIDES if s >= max(side, FEWEST_NODES)) for side in needed)
    return rows, columns


def _grid_field(shape: GridShape, border: float, sources: Tensor) -> Field:
    """The pitch follows the map's present size, on its device, so the host waits for nothing."""
    low, high = bounds(sources)
    extent = high - low + 2 * border
    pitch = torch.maximum(extent[0] / (shape[0] - MARGIN), extent[1] / (shape[1] - MARGIN))
    pitch = torch.exp2(torch.ceil(8 * torch.log2(pitch.clamp_min(1e-12))) / 8)  # so spectra repeat
    frame = torch.cat([low - border, 1 / pitch[None]])
    spectrum, floor = _cached_spectrum(shape, float(pitch)) if pitch.is_cpu else _spectrum(shape, pitch)
    grid = _convolve(spread(sources, frame, shape), spectrum)

    def field(points: Tensor) -> tuple[Tensor, Tensor]:
        gradient, value = interpolate(points, frame, grid)
        return gradient.mul_(-0.5), value.add_(len(sources) * floor)

    return field


@operation()
def bounds(points: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of each of two columns."""
    return points.amin(0), points.amax(0)


def _convolve(charge: Tensor, spectrum: Tensor) -> Tensor:
    """Padding to twice the size stops the map from wrapping round; its rows need no transform."""
    rows, columns = charge.shape
    waves = torch.fft.fft(torch.fft.rfft(charge, 2 * columns).T, 2 * rows)
    torch.view_as_real(waves).mul_(spectrum)
    return torch.fft.irfft(torch.fft.ifft(waves)[:, :rows].T)[:, :columns].contiguous()


def _spectrum(shape: GridShape, pitch: Tensor) -> tuple[Tensor, Tensor]:
    """The spectrum of w less its least value, with the splines' blur undone; and that value.

    On a young, tiny map w is 1 to within rounding, and only the difference carries the force.
    """
    squares, blurs = [], []
    for side in shape:
        steps = torch.arange(2 * side, dtype=torch.float64, device=pitch.device)
        squares.append((torch.minimum(steps, 2 * side - steps) * pitch).square())
        angle = steps * (math.pi / side)
        centre, near, far = PIECES[0][2:5]
        blurs.append(((centre + 2 * near * angle.cos() + 2 * far * (2 * angle).cos()) / 120).square())
    w = 1 / (1 + squares[0][:, None] + squares[1])
    floor = w[shape]
    spectrum = torch.fft.rfft2(w - floor).real / (blurs[0][:, None] * blurs[1][: shape[1] + 1])
    return spectrum.T.float()[..., None].repeat(1, 1, 2), floor.float()


@functools.lru_cache(maxsize=1)
def _cached_spectrum(shape: GridShape, pitch: float) -> tuple[Tensor, Tensor]:
    return _spectrum(shape, torch.tensor(pitch, dtype=torch.float64, device="cpu"))
