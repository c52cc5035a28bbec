"""UMAP's closeness of two points on the map, 1 / (1 + a e²ᵇ)."""

import functools

import numpy as np
import scipy.optimize
from torch import Tensor

# The weight of a point's negative samples, for each unit of the weight of its edges. It is that of five
# samples an edge. More, from the start of a layout, would tear curves and sheets into false clusters.
REPULSION = 2.5


@functools.lru_cache
def fit_curve(min_dist: float, spread: float) -> tuple[float, float]:
    """The a and b that best follow a curve that is 1 to `min_dist`, then falls by e in each `spread`."""
    lengths = np.linspace(0, 3, 300)
    wanted = np.exp(-np.maximum(0, lengths - min_dist / spread))
    a, b = scipy.optimize.least_squares(
        lambda p: 1 / (1 + p[0] * lengths ** (2 * p[1])) - wanted, [1, 1], bounds=(0, np.inf)
    ).x
    return float(a / spread ** (2 * b)), float(b)


def pair_costs(squares: Tensor, a: float, b: float) -> tuple[Tensor, Tensor]:
    """What these squared gaps cost between neighbours, -log φ, and between negative samples, -log(1 - φ)."""
    powers = a * (squares + 1e-4) ** b
    return powers.log1p(), REPULSION * (1 / powers).log1p()
