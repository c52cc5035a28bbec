"""Isotonic regression in three threaded passes: gather, find the possible cuts, scatter."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.pairs.isotonic import STRIDE, pool
from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import cell


def isotonic(values: Tensor, order: Tensor, weights: Tensor | None, out: Tensor) -> tuple[Tensor, Tensor]:
    index, n = array(order), len(order)
    w = array(values[:0] if weights is None else weights[order])
    v = np.empty(n, array(values).dtype)
    strides = np.empty((2, -(-n // STRIDE)))
    in_parallel(_gather, strides.shape[1], n, array(values), index, w, v, strides)
    means, edges = pool(*strides)
    corners = np.minimum(edges * STRIDE, n)

    counts = np.zeros(len(means) + 1, np.int64)
    cuts = np.empty(0, np.int64)
    segments = np.empty((2, 0))
    in_parallel(_cut, len(means), n, v, w, corners, means, counts, cuts, segments)
    counts = counts.cumsum()
    cuts = np.zeros(counts[-1] + 1, np.int64)
    segments = np.empty((2, counts[-1]))
    in_parallel(_cut, len(means), n, v, w, corners, means, counts, cuts, segments)
    means, edges = pool(*segments)

    squares = np.empty((2, len(means)))
    in_parallel(_scatter, len(means), n, v, w, index, cuts[edges], means, out.numpy(), squares)
    misfit, size = torch.from_numpy(squares.sum(1))
    return misfit, size


@kernel
def _gather(
    start: int,
    stop: int,
    values: np.ndarray,
    order: np.ndarray,
    w: np.ndarray,
    v: np.ndarray,
    strides: np.ndarray,
) -> None:
    for stride in range(start, stop):
        total = mass = 0.0
        for i in range(stride * STRIDE, min((stride + 1) * STRIDE, len(v))):
            v[np.uint64(i)] = value = cell(values, cell(order, i))
            weight = float(cell(w, i)) if len(w) else 1.0
            total = total + weight * np.float64(value)
            mass = mass + weight
        strides[0, stride], strides[1, stride] = total, mass


@kernel
def _cut(
    start: int,
    stop: int,
    v: np.ndarray,
    w: np.ndarray,
    corners: np.ndarray,
    means: np.ndarray,
    counts: np.ndarray,
    cuts: np.ndarray,
    segments: np.ndarray,
) -> None:
    """Cut each coarse pool wherever its running sum dips below the hull. With no `cuts`, count them."""
    for block in range(start, stop):
        mean = means[block]
        last = corners[block + 1] - 1
        slot = counts[block] if len(cuts) else 0
        total = mass = height = 0.0
        for i in range(corners[block], last + 1):
            weight = np.float64(cell(w, i)) if len(w) else 1.0
            height += weight * (cell(v, i) - mean)
            total = total + weight * cell(v, i)
            mass = mass + weight
            if height < 0 or i == last:
                if len(cuts):
                    cuts[slot + 1] = i + 1
                    segments[0, slot] = total
                    segments[1, slot] = mass
                slot += 1
                total = mass = 0.0
        if not len(cuts):
            counts[block + 1] = slot


@kernel
def _scatter(
    start: int,
    stop: int,
    v: np.ndarray,
    w: np.ndarray,
    order: np.ndarray,
    edges: np.ndarray,
    means: np.ndarray,
    out: np.ndarray,
    squares: np.ndarray,
) -> None:
    for block in range(start, stop):
        mean = means[block]
        misfit = 0.0
        size = 0.0
        for i in range(edges[block], edges[block + 1]):
            out[np.uint64(cell(order, i))] = mean
            value = np.float64(cell(v, i))
            weight = np.float64(cell(w, i)) if len(w) else 1.0
            misfit = misfit + weight * (value - mean) ** 2
            size = size + weight * value * value
        squares[0, block], squares[1, block] = misfit, size
