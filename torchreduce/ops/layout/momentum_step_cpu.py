"""t-SNE's step in one pass."""

import math

import numpy as np
from torch import Tensor

from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.threads import in_parallel


def momentum_step(
    points: Tensor, velocity: Tensor, gains: Tensor, step: Tensor, momentum: float, longest: float, _: int = 0
) -> None:
    state = points.numpy(), velocity.numpy(), gains.numpy()
    in_parallel(_descend, len(points), 3 * len(points), *state, array(step), momentum, longest)


@kernel
def _descend(
    start: int,
    stop: int,
    points: np.ndarray,
    velocity: np.ndarray,
    gains: np.ndarray,
    step: np.ndarray,
    momentum: float,
    longest: float,
) -> None:
    width = points.shape[1]
    # Flat views, indexed from zero, let the compiler vectorise.
    v, g = velocity[start:stop].ravel(), gains[start:stop].ravel()
    y, s = points[start:stop].ravel(), step[start:stop].ravel()
    fast = False
    for i in range(len(v)):
        g[i] = g[i] + 0.2 if v[i] * s[i] > 0 else g[i] * 0.8 + 0.01
        v[i] = momentum * v[i] + g[i] * s[i]
        fast |= abs(v[i]) > longest / 2
    for row in range(start, stop if fast else start):
        square = 0.0
        for axis in range(width):
            square += velocity[row, axis] ** 2
        for axis in range(width if square > longest**2 else 0):
            velocity[row, axis] *= longest / math.sqrt(square)
    for i in range(len(v)):
        y[i] += v[i]
