"""Blocks of a kernel matrix: a vectorised expm1, and both products in one reading of the block."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.ops.algebra.kernel_functions import LEAST_EXPONENT
from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import WIDE, cell, store, wide_load, wide_zeros

DOUBLINGS = 7
SERIES_TERMS = {torch.float32: 7, torch.float64: 13}  # enough for LEAST_EXPONENT / 2**DOUBLINGS
GROUP = 4  # rows read at once
SHARE = 64 * GROUP  # rows with a sum of their own, so that the result does not depend on the threads


def gaussian_less_one(products: Tensor, down: Tensor, across: Tensor) -> Tensor:
    values = array(products)
    number = values.dtype.type
    series = tuple(number(1 / math.factorial(term)) for term in range(SERIES_TERMS[products.dtype], 0, -1))
    constants = tuple(map(number, (LEAST_EXPONENT, 0, 2.0**-DOUBLINGS, 2)))
    arguments = values, array(down / 2), array(across / 2), series, constants
    in_parallel(_gaussian, len(values), values.size, *arguments)
    return torch.from_numpy(values)


@kernel
def _gaussian(
    start: int,
    stop: int,
    products: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    series: tuple[float, ...],
    constants: tuple[float, ...],
) -> None:
    least, zero, shrink, two = constants  # in the data's own type, or numba would widen it
    for i in range(start, stop):
        row, own = products[i], down[i]
        for j in range(len(row)):
            exponent = row[j] - across[j] - own
            exponent = least if exponent < least else exponent  # not max(), which would lose a NaN
            small = (zero if exponent > zero else exponent) * shrink
            value = zero
            for coefficient in series:
                value = (value + coefficient) * small
            for _ in range(DOUBLINGS):
                value *= value + two  # expm1(2t) from expm1(t), which never enlarges an error
            row[j] = value


def products_both_ways(block: Tensor, right: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
    m, n = block.shape
    width = right.shape[1]
    shares = -(-m // SHARE)
    left = pad(left, (0, 0, 0, -m % GROUP))
    # (panels, rows, WIDE)
    right, left = (pad(v, (0, -width % WIDE)).unflatten(1, (-1, WIDE)).transpose(0, 1) for v in (right, left))
    down = left.new_empty(left.shape)
    across = right.new_empty(shares, *right.shape)
    arguments = map(array, (block, right, left, down, across))
    in_parallel(_multiply, shares, m * n * len(right), *arguments)
    return down.transpose(0, 1).flatten(1)[:m, :width], across.sum(0).transpose(0, 1).flatten(1)[:, :width]


@kernel
def _multiply(
    start: int,
    stop: int,
    block: np.ndarray,
    right: np.ndarray,
    left: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
) -> None:
    m, n = block.shape
    for share in range(start, stop):
        across[share] = 0
        for panel in range(len(right)):
            for i in range(share * SHARE, min(m, (share + 1) * SHARE), GROUP):
                # Past the last row it is read again, with a weight of zero.
                second, third, fourth = min(i + 1, m - 1) * n, min(i + 2, m - 1) * n, min(i + 3, m - 1) * n
                own = (panel * left.shape[1] + i) * WIDE
                shared = (share * len(right) + panel) * n * WIDE
                a_sums = b_sums = c_sums = d_sums = wide_zeros(block)
                p = wide_load(left, own)
                q = wide_load(left, own + WIDE)
                r, s = wide_load(left, own + 2 * WIDE), wide_load(left, own + 3 * WIDE)
                for j in range(n):
                    a = cell(block, i * n + j)
                    b = cell(block, second + j)
                    c, d = cell(block, third + j), cell(block, fourth + j)
                    v = wide_load(right, (panel * n + j) * WIDE)
                    at = shared + j * WIDE
                    a_sums = a_sums + a * v
                    b_sums = b_sums + b * v
                    c_sums = c_sums + c * v
                    d_sums = d_sums + d * v
                    store(across, at, wide_load(across, at) + a * p + b * q + c * r + d * s)
                for member, sums in enumerate((a_sums, b_sums, c_sums, d_sums)):
                    store(down, own + member * WIDE, sums)
