"""The starts of UMAP and PaCMAP."""

from typing import Any

import scipy.special
import torch
from torch import Tensor

from torchreduce.core.pairwise import given_start
from torchreduce.core.solver import Problem
from torchreduce.dissimilarities.spaces import Space
from torchreduce.inputs.parameters import warn_of_rank
from torchreduce.methods.spectral.classical_start import classical_start, scores_on
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.graph_spectrum import chebyshev_terms
from torchreduce.ops.algebra.matrices import SparseRows, column_medians, csr
from torchreduce.ops.algebra.principal_axes import principal_axes
from torchreduce.ops.algebra.sparse import row_sums, sparse_product
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.shard import ALONE, Shard

SMOOTHING_TIME, SMOOTHING_TERMS = 8, 10
SAMPLE_ROWS, SAMPLE_CELLS = 4096, 2**20
GRAIN = 2**-12


def unsmoothed_start(init: Any, problem: Problem, k: int) -> Tensor:
    """The user's array, or else the classical map, or a random one on the axes within the data's rank."""
    if not isinstance(init, str):
        return given_start(init, problem, k)
    start = rough_start(problem.space, k, problem.seed)
    warn_of_rank(int(start.any(0).sum()), k)
    if init == "random":
        return RandomStream(problem.seed, Purpose.LAYOUT_START, 1).uniform(
            *start.shape, like=start
        ) * start.any(0)
    return start


def rough_start(space: Space, k: int, seed: int) -> Tensor:
    """Scores on the axes of a sample, all in float64, so that `scaled` can round off what threads change."""
    if not (space.has_coordinates or space.is_euclidean):
        return classical_start(space, k, seed, ALONE)
    rows = space.rows
    size = min(SAMPLE_ROWS, max(256 + 2 * k, SAMPLE_CELLS // rows.shape[1]))
    sample = space.take(RandomStream(seed).subset(space.n, size, rows.device)).to_dense()
    data = Centred(sample.double())
    data.known_to = sample.dtype
    axes = principal_axes(data, k, seed=seed)
    if axes.rank < min(k, rows.shape[1]) and size < space.n:  # rare rows may hold the other axes
        return classical_start(space, k, seed, ALONE, is_rough=True)
    return scores_on(rows, data.mean, axes.directions)


def scaled(start: Tensor, deviation: float, seed: int) -> Tensor:
    """In float32, with this deviation on its widest axis. An outlier does not set the scale."""
    start = start.double() - column_medians(start)
    some = start[:: 1 + start.numel() // 2**16].abs()
    typical = some.where(some != 0, torch.nan).nanquantile(0.9, dim=0).nan_to_num().max()
    typical = typical.where(typical > 0, start.abs().max())
    start = (start / typical.clamp_min(1e-300) / GRAIN).round().mul(GRAIN).clamp(-4, 4).float()
    noise = RandomStream(seed, Purpose.LAYOUT_START).normal(*start.shape, like=start) * start.any(0)
    return (start + 1e-3 * noise) * (1.645 * deviation)  # a Gaussian's 90% are within that


def low_pass(start: Tensor, weights: SparseRows, shard: Shard) -> Tensor:
    """exp(-tL) `start`: its part in the lowest eigenvectors of the graph's Laplacian, by Chebyshev's series.

    Unlike those eigenvectors one by one, this needs no gap between their eigenvalues. A piece of the graph
    that is apart from the rest keeps the place that `start` gave it.
    """
    n, own = len(start), shard.share(len(start))
    graph = csr(weights.starts, weights.columns.long(), weights.values, (len(weights.starts) - 1, n))
    degrees = row_sums(graph).float()[:, None]

    def walked(y: Tensor) -> Tensor:
        return shard.gather(torch.where(degrees > 0, sparse_product(y, graph) / degrees, y[own]), n)

    coefficients = scipy.special.ive(range(SMOOTHING_TERMS), SMOOTHING_TIME).tolist()
    result = -coefficients[0] * start  # the first term counts once, and the others twice
    for coefficient, term in zip(coefficients, chebyshev_terms(walked, start), strict=False):
        result.add_(term, alpha=2 * coefficient)
    return result
