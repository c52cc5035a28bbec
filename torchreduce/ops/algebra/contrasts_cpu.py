"""log cosh and tanh from one exponential, and one logarithm for hundreds of values."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra import contrasts
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import LANES, absolute, if_positive, lane, load, minimum, store, total, zeros

RUN = 16 * LANES  # factors of at most 2 whose product is taken before a logarithm


def contrast_terms(sources: Tensor, contrast: str) -> tuple[Tensor, Tensor]:
    if contrast != "logcosh" or sources.dtype != torch.float32:
        return contrasts.contrast_terms.definition(sources, contrast)
    sums, slopes = sources.new_zeros(len(sources), dtype=torch.float64), sources.new_empty(sources.shape)
    in_parallel(_logcosh, len(sources), sources.numel(), array(sources), array(sums), array(slopes))
    return sums, slopes


@kernel
def _logcosh(start: int, stop: int, y: np.ndarray, sums: np.ndarray, slopes: np.ndarray) -> None:
    n = y.shape[1]
    whole = n - n % LANES
    for row in range(start, stop):
        # log cosh y = |y| + log(1 + t) - log 2, with t = exp(-2|y|)
        row_sum = -whole * math.log(2)
        for run in range(0, whole, RUN):
            sizes, factors = zeros(y), zeros(y) + 1
            for i in range(row * n + run, row * n + min(run + RUN, whole), LANES):
                value = load(y, i)
                size = absolute(value)
                t = _exp_of_minus_twice(size)
                sizes, factors = sizes + size, factors * (1 + t)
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
