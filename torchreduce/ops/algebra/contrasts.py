"""The contrasts G of ICA, and the sums over samples that one of its iterations needs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import operation


class Contrast(NamedTuple):
    value: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]
    curvature: Callable[[Tensor, Tensor], Tensor]  # from y and its slope

    def of_gaussian(self) -> tuple[float, float]:
        """E G(ν), and the deviation of G(ν) that remains once a sample is scaled to variance 1."""
        nu = torch.linspace(-12, 12, 241, dtype=torch.float64, device="cpu")
        density, g = torch.softmax(-nu.square() / 2, 0), self.value(nu)
        mean, with_variance = density @ g, density @ (g * (nu.square() - 1))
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


@operation(cpu=2**16)
def contrast_terms(sources: Tensor, contrast: str) -> tuple[Tensor, Tensor]:
    """For sources in rows, (k, n): each one's float64 sum of G, and G′ of every value."""
    g = CONTRASTS[contrast]
    return g.value(sources).sum(1, dtype=torch.float64), g.slope(sources)
