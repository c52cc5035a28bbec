"""The potential Σⱼ w(y - yⱼ) of a t-SNE map in the plane, on a grid.

It is a convolution, and the force is -1/2 of its gradient, so one FFT each way gives both (the smooth
particle-mesh method).
"""

import functools
import math

import torch
from torch import Tensor

from torchreduce.ops.layout.splines import MARGIN, PIECES, spread
from torchreduce.runtime.dispatch import example_rows, operation
from torchreduce.runtime.shard import ALONE, Shard

GridShape = tuple[int, int]
LEAST_PITCH = 1e-12
PITCHES_PER_DOUBLING = 8


@operation(cpu=None, cuda=lambda like, *_: (9 * example_rows(like, 70), (32, 48), 0.5))
def potential_grid(sources: Tensor, shape: GridShape, border: float) -> tuple[Tensor, Tensor, Tensor]:
    """The frame and the spline's coefficients, which leave out the least w of each source; and that w.

    The pitch follows the map's present size.
    """
    return shared_grid(sources, shape, border, ALONE)


def shared_grid(
    sources: Tensor, shape: GridShape, border: float, shard: Shard
) -> tuple[Tensor, Tensor, Tensor]:
    """`potential_grid`, with each process spreading its own share of the sources."""
    low, high = bounds(sources)
    extent = high - low + 2 * border
    pitch = torch.maximum(extent[0] / (shape[0] - MARGIN), extent[1] / (shape[1] - MARGIN))
    # The pitch is rounded up to one of a few values, whose spectra can then be cached.
    octaves = pitch.clamp_min(LEAST_PITCH).log2()
    pitch = torch.exp2(torch.ceil(PITCHES_PER_DOUBLING * octaves) / PITCHES_PER_DOUBLING)
    pitch = shard.max(pitch)  # processors can round a logarithm differently
    frame = torch.cat([low - border, 1 / pitch[None]])
    spectrum, floor = _cached_spectrum(shape, float(pitch)) if pitch.is_cpu else _spectrum(shape, pitch)
    charge = shard.sum(spread(sources[shard.share(len(sources))], frame, shape))
    return frame, _convolve(charge, spectrum), floor


@operation()
def bounds(points: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of each of two columns."""
    return points.aminmax(dim=0)


@functools.cache
def spline_blur(side: int, device: torch.device) -> Tensor:
    """What spreading and then interpolating multiply each wave by, along one axis of the padded grid."""
    centre, near, far = PIECES[0][2:5]
    angles = torch.arange(2 * side, dtype=torch.float64, device=device) * (math.pi / side)
    return ((centre + 2 * near * angles.cos() + 2 * far * (2 * angles).cos()) / 120).square()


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
    squares = []
    for side in shape:
        steps = torch.arange(2 * side, dtype=torch.float64, device=pitch.device)
        squares.append((torch.minimum(steps, 2 * side - steps) * pitch).square())
    w = 1 / (1 + squares[0][:, None] + squares[1])
    floor = w[shape]
    down, across = (spline_blur(side, pitch.device) for side in shape)
    spectrum = torch.fft.rfft2(w - floor).real / (down[:, None] * across[: shape[1] + 1])
    return spectrum.T.float()[..., None].repeat(1, 1, 2), floor.float()


@functools.lru_cache(maxsize=1)
def _cached_spectrum(shape: GridShape, pitch: float) -> tuple[Tensor, Tensor]:
    return _spectrum(shape, torch.tensor(pitch, dtype=torch.float64, device="cpu"))
