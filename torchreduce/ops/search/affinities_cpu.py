"""Perplexity search by Newton's method, and symmetrising without a sort."""

import math
from typing import Any

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch import Tensor

from torchreduce.ops.algebra.filling_cpu import counted_then_filled
from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.ops.search.affinities import LOG_PRECISION_RANGE
from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import cell


def conditional_probabilities(distances: Tensor, perplexity: float, _: int = 0) -> Tensor:
    p = np.empty(distances.shape, np.float32)
    arguments = array(distances), math.log(perplexity), LOG_PRECISION_RANGE, p
    in_parallel(_calibrate, len(p), 50 * p.size, *arguments)
    return torch.from_numpy(p)


@kernel
def _calibrate(
    start: int,
    stop: int,
    distances: np.ndarray,
    entropy: float,
    bounds: tuple[float, float],
    p: np.ndarray,
) -> None:
    squares, weights = np.empty(distances.shape[1]), np.empty(distances.shape[1])
    for i in range(start, stop):
        k = distances.shape[1]
        p[i] = 0
        while k and not distances[i, k - 1] < np.inf:
            k -= 1
        if k == 0:
            continue
        nearest = np.float64(distances[i, 0])
        farthest = np.float64(distances[i, k - 1] if distances[i, k - 1] > 0 else 1.0)
        for j in range(k):
            # As a product, a tie is exactly 0. A difference of squares could round below that, and overflow.
            squares[j] = (distances[i, j] - nearest) / farthest * ((distances[i, j] + nearest) / farthest)
        low, high = bounds
        log_precision = math.log(5 / max(squares[k - 1], 1e-16))
        while True:
            precision = math.exp(log_precision)
            total = first = second = 0.0
            for j in range(k):
                energy = precision * squares[j]
                weights[j] = math.exp(-energy)
                total += weights[j]
                first += weights[j] * energy
                second += weights[j] * energy * energy
            excess = math.log(total) + first / total - entropy
            if not abs(excess) > 1e-7 or high - low < 1e-7:
                break
            low, high = (log_precision, high) if excess > 0 else (low, log_precision)
            # The entropy's slope in log precision is minus the variance of the energy.
            log_precision += excess / (second / total - (first / total) ** 2)
            if not low < log_precision < high:
                log_precision = (low + high) / 2
        for j in range(k):
            # Subnormal numbers would slow every later step a hundredfold on some processors.
            p[i, j] = weights[j] / total if weights[j] > 1e-20 else 0.0


def reversed_edges(indices: Tensor, weights: Tensor, first: int, rows: slice) -> SparseRows:
    starts = np.zeros(rows.stop - rows.start + 2, np.int64)
    given = (array(indices), array(weights), first, rows.start)
    _reverse(*given, starts, given[0][:0].ravel(), given[1][:0].ravel())
    starts = starts.cumsum()
    columns, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    if len(values):
        _reverse(*given, starts, columns, values)
    return SparseRows(*map(torch.from_numpy, (starts[:-1], columns, values)))


@kernel
def _reverse(
    indices: np.ndarray,
    weights: np.ndarray,
    first: int,
    top: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """A counting sort. With no room for the entries, it counts them."""
    for source in range(len(indices)):
        for slot in range(indices.shape[1]):
            row = indices[source, slot] - top
            if 0 <= row < len(starts) - 2:
                if len(values):
                    columns[starts[row + 1]] = first + source
                    values[starts[row + 1]] = weights[source, slot]
                starts[row + 1 + (len(values) == 0)] += 1


def merged_edges(starts: Tensor, one: SparseRows, other: SparseRows, n: int, is_fuzzy: bool) -> SparseRows:
    given = tuple(map(array, one)), tuple(map(array, other)), n, is_fuzzy
    return counted_then_filled(_merge, len(starts) - 1, 5 * (len(one.values) + len(other.values)), *given)


@kernel
def _merge(
    start: int,
    stop: int,
    one: Any,
    other: Any,
    n: int,
    is_fuzzy: bool,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    sums = np.zeros(n, np.float32)
    for row in range(start, stop):
        for part in (one, other):
            for entry in range(part[0][row], part[0][row + 1]):
                column = np.uint32(part[1][entry])
                value = part[2][entry]
                # In this form both ends of an edge round alike, so the result is exactly symmetric.
                sums[column] = (sums[column] + value) - (sums[column] * value if is_fuzzy else np.float32(0))
        slot = starts[row] if len(values) else 0
        for part in (one, other):
            for entry in range(part[0][row], part[0][row + 1]):
                column = np.uint32(part[1][entry])
                if sums[column] != 0:
                    if len(values):
                        columns[slot] = column
                        values[slot] = sums[column]
                    slot = slot + 1
                    sums[column] = 0
        if not len(values):
            starts[row + 1] = slot


def edges_within(values: Tensor, edges: SparseRows, low: float, high: float) -> SparseRows:
    given = array(edges.starts), array(edges.columns), array(values), np.float32(low), np.float32(high)
    return counted_then_filled(_filter, len(edges.starts) - 1, len(values), *given)


@kernel
def _filter(
    start: int,
    stop: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    low: float,
    high: float,
    new_starts: np.ndarray,
    new_columns: np.ndarray,
    new_values: np.ndarray,
) -> None:
    for row in range(start, stop):
        slot = new_starts[row] if len(new_values) else 0
        for entry in range(starts[row], starts[row + 1]):
            value = cell(values, entry)
            if len(new_values) and slot < new_starts[row + 1]:  # a branch on the value would be mispredicted
                new_columns[np.uint64(slot)], new_values[np.uint64(slot)] = cell(columns, entry), value
            slot += (value > low) & (value <= high)
        if not len(new_values):
            new_starts[row + 1] = slot


@interruptible
def locality_order(indices: Tensor) -> Tensor:
    nearest = indices[:, :10]
    starts, columns, values = map(array, SparseRows.from_neighbors(nearest, torch.ones_like(nearest)))
    graph = scipy.sparse.csr_array((values, columns, starts), shape=(len(indices),) * 2)
    return torch.from_numpy(reverse_cuthill_mckee(graph).astype(np.int64))
