"""Stress and its gradient, eight pairs at a time and each pair once."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import LANES, if_known, if_positive, load, root, store, total, zeros

BLOCK = 8192  # points whose coordinates and gradients stay in cache


def stress_and_gradient(
    y: Tensor, offsets: Tensor, targets: Tensor, weights: Tensor | None, sammon: bool
) -> tuple[Tensor, Tensor]:
    n, k = y.shape
    points = array(y)
    # The map is stored twice in a row, so that a partner's index never wraps. It gets at least two axes.
    coordinates = np.zeros((max(2, k), 2 * n + LANES), points.dtype)
    coordinates[:k, :n] = coordinates[:k, n : 2 * n] = points.T
    # Each share of the offsets has a gradient to itself, so the sum does not depend on the threads.
    shares = 1 << min(4, (targets.numel() >> 18).bit_length())
    sums = np.zeros(shares)
    gradients = np.empty((shares, *coordinates.shape), points.dtype)
    pairs = array(offsets), array(targets), array(targets[:0] if weights is None else weights)
    in_parallel(_stress, shares, targets.numel() * k / 4, coordinates, *pairs, sammon, sums, gradients)
    in_parallel(_add_to_first, gradients[0].size, gradients.size / 4, gradients.reshape(shares, -1))
    gradient = gradients[0, :k]
    gradient = np.ascontiguousarray(2 * (gradient[:, :n] + gradient[:, n : 2 * n]).T)
    return torch.from_numpy(np.array(sums.sum())), torch.from_numpy(gradient)


@kernel
def _add_to_first(start: int, stop: int, parts: np.ndarray) -> None:
    first = parts[0, start:stop]
    for share in range(1, len(parts)):
        other = parts[share, start:stop]
        for i in range(len(first)):
            first[i] += other[i]


@kernel
def _stress(
    start: int,
    stop: int,
    y: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    sammon: bool,
    sums: np.ndarray,
    gradients: np.ndarray,
) -> None:
    m, n = targets.shape
    k = len(y)
    weighted = len(weights) > 0
    whole = n - n % LANES
    last = np.empty((2, LANES), y.dtype)  # the final targets and weights of a row, padded
    for share in range(start, stop):
        g = gradients[share]
        own = range(share * m // len(sums), (share + 1) * m // len(sums))
        g[:] = 0
        for block in range(0, whole, BLOCK):
            for s in own:
                errors = zeros(y)
                offset = offsets[s]
                points = range(block, min(block + BLOCK, whole), LANES)
                if k == 2 and not weighted:  # the usual case, with its constants folded
                    for i in points:
                        errors += _pairs(
                            y, g, i, i + offset, load(targets, s * n + i), zeros(y) + 1, sammon, 2
                        )
                else:
                    for i in points:
                        w = load(weights, s * n + i) if weighted else zeros(y) + 1
                        errors += _pairs(y, g, i, i + offset, load(targets, s * n + i), w, sammon, k)
                sums[share] += total(errors)
        for s in own:
            for lane in range(LANES):
                inside = whole + lane < n
                last[0, lane] = targets[s, whole + lane] if inside else np.nan
                last[1, lane] = weights[s, whole + lane] if inside and weighted else 1
            errors = _pairs(y, g, whole, whole + offsets[s], load(last, 0), load(last, LANES), sammon, k)
            sums[share] += total(errors)


@inline
def _pairs(y: np.ndarray, g: np.ndarray, i: int, j: int, d: Any, w: Any, sammon: bool, k: int) -> Any:
    """Add half the gradient of eight pairs to `g`, and give their errors."""
    row = y.shape[1]
    dx = load(y, i) - load(y, j)
    dy = load(y, row + i) - load(y, row + j)
    square = dx * dx + dy * dy
    for axis in range(2, k):
        gap = load(y, axis * row + i) - load(y, axis * row + j)
        square += gap * gap
    length = root(square) + 1e-18  # points that coincide have no direction, and pull with 0
    misfit = length - d
    if sammon:
        divisor = length * d
        pull = if_positive(divisor, w * misfit / divisor)
    else:
        pull = w * misfit / length
    pull = if_known(d, pull)
    _exchange(g, i, j, pull * dx)
    _exchange(g, row + i, row + j, pull * dy)
    for axis in range(2, k):
        gap = load(y, axis * row + i) - load(y, axis * row + j)
        _exchange(g, axis * row + i, axis * row + j, pull * gap)
    return if_known(d, pull * length * misfit)


@inline
def _exchange(g: np.ndarray, i: int, j: int, force: Any) -> None:
    store(g, i, load(g, i) + force)
    store(g, j, load(g, j) - force)
