"""The contrasts G of ICA, and the sums over samples that one of its iterations needs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import operation
from torchreduce.runtime.tiles import row_tiles


class Contrast(NamedTuple):
    value: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]
    curvature: Callable[[Tensor, Tensor], Tensor]  # from y and its slope

    def of_gaussian(self) -> tuple[float, float]:
        """E G(ν), and the deviation of G(ν) that remains once a sample is scaled to variance 1."""
        nu = torch.linspace(-12, 12, 241, dtype=torch.float64, device="cpu")
        density = torch.softmax(-nu.square() / 2, 0)
        g = self.value(nu)
        mean = density @ g
        with_variance = density @ (g * (nu.square() - 1))
        return float(mean), math.sqrt(density @ (g - mean).square() - with_variance**2 / 2)


def _bell(y: Tensor) -> Tensor:
    return (y.square() / -2).clamp_min(-60).exp()


CONTRASTS = {
    "logcosh": Contrast(
        lambda y: torch.logaddexp(y, -y) - math.log(2), torch.tanh, lambda _, slope: 1 - slope.square()
    ),
    "exp": Contrast(lambda y: -_bell(y), lambda y: y * _bell(y), lambda y, slope: _bell(y) - y * slope),
    "kurtosis": Contrast(
        lambda y: y.square().square(), lambda y: 4 * y * y.square(), lambda y, _: 12 * y.square()
    ),
}


def _suits_kernel(white: Tensor, unmixing: Tensor, contrast: str, group: int = 0) -> bool:
    return contrast == "logcosh" and white.dtype == torch.float32 and len(white) * len(unmixing) >= 2**15


@operation(cpu=_suits_kernel)
def contrast_sums(white: Tensor, unmixing: Tensor, contrast: str, group: int = 0) -> Tensor:
    """A float64 row for each source y of `white @ unmixing.T`: Σ G(y), and then Σ G′(y) · white.

    With a `group`, the row goes on with Σ G″(y) z² for each source z among the same `group` rows.
    """
    total = unmixing.new_zeros(len(unmixing), 1 + white.shape[1] + group, dtype=torch.float64)
    for tile in row_tiles(len(white), (8 if white.is_cpu else 1) * len(unmixing), white.device):
        y = unmixing @ white[tile].T
        values, slopes = _sums_and_slopes(y, contrast)
        parts = [values[:, None], slopes @ white[tile]]
        if group:
            bends = CONTRASTS[contrast].curvature(y, slopes)
            squares = y.square_()
            parts.append(
                (bends.unflatten(0, (-1, group)) @ squares.unflatten(0, (-1, group)).mT).flatten(0, 1)
            )
        total += torch.cat(parts, dim=1)
    return total


def _sums_and_slopes(y: Tensor, contrast: str) -> tuple[Tensor, Tensor]:
    if contrast != "logcosh":
        return CONTRASTS[contrast].value(y).sum(1), CONTRASTS[contrast].slope(y)
    # One exponential gives both: σ(2|y|) is (1 + |tanh y|) / 2, and also exp|y| / 2cosh y.
    sizes = y.abs()
    sums = sizes.sum(1)
    halves = sizes.mul_(2).sigmoid_().mul_(2)
    slopes = (halves - 1).copysign_(y)
    return sums - halves.log_().sum(1), slopes
