"""The repulsive field of a t-SNE map: summed exactly, or read from a grid where that is cheaper.

The potential Σⱼ w(y - yⱼ) is a convolution, and the force is -1/2 of its gradient, so one FFT each way
gives both (the smooth particle-mesh method).
"""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchreduce.ops.dispatch import operation
from torchreduce.ops.forces import repulsion
from torchreduce.ops.splines import MARGIN, PIECES, interpolate, spread

Field = Callable[[Tensor], tuple[Tensor, Tensor]]  # points -> force, potential
GridShape = tuple[int, int]

PITCH = 0.5  # forces are within about 1% of exact here
FEWEST_NODES = 48
MOST_CELLS = 2**25
# Sides whose doubles the FFT handles fastest.
_SIDES = sorted(factor * 2**power for factor in (8, 9, 10, 12, 14, 15) for power in range(1, 22))


def plan_grid(sources: Tensor, border: float = 0.0) -> GridShape | None:
    """The grid that covers the map and a border at `PITCH`; None if exact sums are the better way."""
    n, width = sources.shape
    if width != 2:
        return None
    low, high = bounds(sources)
    needed = [(extent + 2 * border) / PITCH + MARGIN for extent in (high - low).tolist()]
    if not math.prod(needed) <= MOST_CELLS:
        return None
    rows, columns = (next(s for s in _SIDES if s >= max(side, FEWEST_NODES)) for side in needed)
    # Costs in pairs summed exactly. A GPU sums many in the time that the grid's launches take.
    fixed = 2e6 if sources.is_cpu else 5e8
    return (rows, columns) if fixed + 200 * n + 120 * rows * columns < n * n else None


def repulsive_field(sources: Tensor, shape: GridShape | None, border: float = 0.0) -> Field:
    """The field of `sources`, as `ops.forces.repulsion` defines it, on and around the map.

    The pitch follows the map's present size, on its device, so one plan serves many steps and
    the host waits for nothing.
    """
    if shape is None:
        return lambda points: repulsion(points, sources)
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
