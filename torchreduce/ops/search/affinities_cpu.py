"""Perplexity search by Newton's method, and symmetrising without a sort."""

import math

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.ops.search.affinities import LOG_PRECISION_RANGE
from torchreduce.runtime.compiling import array, kernel
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.threads import in_parallel


def conditional_probabilities(distances: Tensor, perplexity: float) -> Tensor:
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
    k = distances.shape[1]
    squares, weights = np.empty(k), np.empty(k)
    for i in range(start, stop):
        farthest = np.float64(distances[i, k - 1] if distances[i, k - 1] > 0 else 1.0)
        for j in range(k):
            squares[j] = (distances[i, j] / farthest) ** 2 - (distances[i, 0] / farthest) ** 2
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


@interruptible
def joint_probabilities(indices: Tensor, conditional: Tensor) -> SparseRows:
    n = len(indices)
    starts, columns, values = map(array, SparseRows.from_neighbours(indices, conditional))
    if len(values) < 2**30:
        starts = starts.astype(np.int32)  # or scipy widens the columns to match
    one_way = scipy.sparse.csr_array((values, columns, starts), shape=(n, n))
    joint = one_way + one_way.T.tocsr()
    return SparseRows(
        torch.from_numpy(joint.indptr).long(),
        torch.from_numpy(joint.indices).int(),
        torch.from_numpy(joint.data).div_(2 * n),
    )


@interruptible
def locality_order(indices: Tensor) -> Tensor:
    nearest = indices[:, :10]
    starts, columns, values = map(array, SparseRows.from_neighbours(nearest, torch.ones_like(nearest)))
    graph = scipy.sparse.csr_array((values, columns, starts), shape=(len(indices),) * 2)
    return torch.from_numpy(reverse_cuthill_mckee(graph).astype(np.int64))
