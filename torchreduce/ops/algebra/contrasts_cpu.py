"""log cosh and tanh from one exponential, and one logarithm for hundreds of values."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.runtime.blas import summed_products
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.vectors import LANES, absolute, if_positive, lane, load, minimum, store, total, zeros

RUN = 16 * LANES  # factors of at most 2 that are multiplied together, to save logarithms
TILE_CELLS = 2**16  # sources that stay in cache between the two products


def contrast_sums(white: Tensor, unmixing: Tensor, contrast: str, group: int = 0) -> Tensor:
    rows, weights = array(white), array(unmixing)
    height = max(RUN, TILE_CELLS // len(weights) // RUN * RUN)

    def sums_from(top: int) -> np.ndarray:
        tile = rows[top : top + height]
        y = weights @ tile.T
        sums = np.empty((len(weights), 1 + rows.shape[1] + group))
        _logcosh(y, values := np.empty(len(y)), slopes := np.empty_like(y))
        sums[:, 0] = values
        sums[:, 1 : 1 + rows.shape[1]] = slopes @ tile
        if group:
            bends, squares = (part.reshape(-1, group, len(tile)) for part in (1 - slopes * slopes, y * y))
            sums[:, -group:] = (bends @ squares.mT).reshape(-1, group)
        return sums

    terms = len(rows) * len(weights) * (2 * rows.shape[1] + 30)
    return torch.from_numpy(summed_products(sums_from, range(0, len(rows), height), terms, weights.size))


@kernel
def _logcosh(y: np.ndarray, sums: np.ndarray, slopes: np.ndarray) -> None:
    n = y.shape[1]
    whole = n - n % LANES
    for row in range(len(y)):
        # log cosh y = |y| + log(1 + t) - log 2, with t = exp(-2|y|)
        row_sum = -whole * math.log(2)
        for run in range(0, whole, RUN):
            sizes = zeros(y)
            factors = zeros(y) + 1
            for i in range(row * n + run, row * n + min(run + RUN, whole), LANES):
                value = load(y, i)
                size = absolute(value)
                t = _exp_of_minus_twice(size)
                sizes = sizes + size
                factors = factors * (1 + t)
                tanh = (1 - t) / (1 + t)
                store(slopes, i, if_positive(value, 2 * tanh) - tanh)
            product = 1.0
            for index in range(LANES):
                product *= lane(factors, index)
            row_sum += total(sizes) + math.log(product)
        for i in range(whole, n):
            row_sum += abs(y[row, i]) + math.log((1 + math.exp(-2 * abs(y[row, i]))) / 2)
            slopes[row, i] = math.tanh(y[row, i])
        sums[row] = row_sum


@inline
def _exp_of_minus_twice(size: Any) -> Any:
    """The eighth power of 1 / exp(size / 4), by its series. Where that is rough, the result is tiny."""
    u = minimum(size, 10) * 0.25
    series = 1 + u * (
        1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24 + u * (1 / 120 + u * (1 / 720 + u * (1 / 4400))))))
    )
    square = series * series
    fourth = square * square
    return 1 / (fourth * fourth)
