"""A graph's leading eigenvectors, by subspace iteration with Chebyshev's polynomials.

A polynomial needs nothing but sparse products. A block of vectors is not stalled by eigenvalues that
nearly coincide, as those of a nearly disconnected graph do.
"""

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torchreduce.exceptions import ConvergenceWarning
from torchreduce.ops.algebra.eigen import SMALL_MATRIX, orthonormal, top_of_matrix
from torchreduce.ops.algebra.matrices import with_values
from torchreduce.ops.algebra.products import product
from torchreduce.ops.algebra.sparse import sparse_product
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.random_streams import RandomStream
from torchreduce.runtime.warning import warn

TOLERANCE, FINEST = 1e-6, 1e-12  # on a residual: as a share of 1 - λ, and at least
GROWTH = 14  # the logarithm of what one polynomial may magnify by, before the block is made orthonormal again
PATIENT_DEGREE, WIDEST_BLOCK = 256, 256
MOST_PRODUCTS = 100_000


def chebyshev_terms(multiply: Callable[[Tensor], Tensor], start: Tensor) -> Iterator[Tensor]:
    """T₀(A) start, T₁(A) start and so on. `multiply` gives a new tensor."""
    before, now = start, multiply(start)
    yield before
    while True:
        yield now
        before, now = now, multiply(now).mul_(2).sub_(before)


def leading_eigenpairs(matrix: Tensor, trivial: Tensor, k: int, seed: int) -> tuple[Tensor, Tensor]:
    """The `k` largest eigenvalues after the first, falling, and their vectors as columns; all in float64.

    `matrix` is sparse and symmetric, with its eigenvalues from -1 to 1. The unit vector `trivial` has 1.
    """
    n, width, draws = len(trivial), 8 * math.ceil((k + max(6, k // 2)) / 8), RandomStream(seed)
    if n <= max(SMALL_MATRIX, 4 * width):
        return top_of_matrix(matrix.to_dense().addr_(trivial, trivial, alpha=-3), k)
    block, most_degree, products = trivial.new_empty(n, 0), 8, 0
    while True:
        if block.shape[1] < width:
            require_memory(
                64 * n * width, trivial.device, "The eigenvector search", "Ask for fewer components."
            )
            block = torch.cat([block, draws.normal(n, width - block.shape[1], like=trivial)], 1)
        for _ in range(2):
            block = orthonormal(
                block.addr(trivial, trivial @ block, alpha=-1).div_(block.norm(dim=0))
            ).contiguous()
        images = sparse_product(block, matrix)
        values, mixes = top_of_matrix(product(block.T, images), width)
        block = product(block, mixes)
        residuals = product(images, mixes[:, :k]).sub_(block[:, :k] * values[:k]).norm(dim=0)
        worst, wanted, last = torch.stack([residuals.max(), values[k - 1], values[-1]]).tolist()
        if worst <= TOLERANCE * (1 - wanted) + FINEST:
            return values[:k], block[:, :k]
        if products >= MOST_PRODUCTS:
            warn(
                f"The eigenvector search reached its limit of {MOST_PRODUCTS:,} products.", ConvergenceWarning
            )
            return values[:k], block[:, :k]
        ends_in_cluster = 1 - last < 2 * (1 - wanted)
        if most_degree > PATIENT_DEGREE * (1 if ends_in_cluster else 8):
            width = max(width, min(2 * width, WIDEST_BLOCK, n // 2))
        cut = max(-0.5, min(last, wanted - 5 / most_degree**2))
        degree = min(most_degree, math.ceil(GROWTH / math.acosh((3 - cut) / (1 + cut))))
        block = _magnified_above(cut, matrix, block, degree)
        most_degree, products = 2 * degree, products + degree


def _magnified_above(cut: float, matrix: Tensor, block: Tensor, degree: int) -> Tensor:
    """By the polynomial that grows fastest past `cut`, among those that stay within 1 from -1 to there."""
    stretched = with_values(matrix, matrix.values() * (2 / (1 + cut)))
    terms = chebyshev_terms(
        lambda y: sparse_product(y, stretched).add_(y, alpha=(1 - cut) / (1 + cut)), block
    )
    return next(itertools.islice(terms, degree, None))
