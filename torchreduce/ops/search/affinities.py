"""t-SNE's probabilities in the data: from neighbours' distances to a sparse symmetric matrix."""

import math

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.dispatch import operation

# Bounds on log(1 / 2σ²), for squared distances scaled to end at 1.
LOG_PRECISION_RANGE = (-20.0, 100.0)


@operation()
def conditional_probabilities(distances: Tensor, perplexity: float) -> Tensor:
    """p(j|i) ∝ exp(-d² / 2σᵢ²) in float32, with each row's σ set to give the perplexity.

    `distances` is (n, k), nearest first. A row with more ties for nearest than the
    perplexity shares its probability among them.
    """
    absent = torch.zeros_like(distances, dtype=torch.bool)
    squares = relative_squares(distances.double(), absent)
    return torch.softmax(-log_precisions(squares, absent, perplexity).exp() * squares, dim=1).float()


def relative_squares(distances: Tensor, absent: Tensor) -> Tensor:
    """Squared distances, scaled by each row's largest and measured from its least."""
    distances = distances.masked_fill(absent, 0)
    farthest = distances.detach().amax(1, keepdim=True)
    squares = (distances / farthest.where(farthest > 0, 1)).square()
    return squares - squares.detach().masked_fill(absent, 1).amin(1, keepdim=True)


def log_precisions(squares: Tensor, absent: Tensor, perplexity: float) -> Tensor:
    """Each row's log(1 / 2σ²), by bisection."""
    low, high = (squares.new_full((len(squares), 1), bound) for bound in LOG_PRECISION_RANGE)
    squares = squares.masked_fill(absent, torch.inf)
    for _ in range(44):
        middle = (low + high) / 2
        p = torch.softmax(-middle.exp() * squares, dim=1)
        too_flat = torch.special.entr(p).sum(1, keepdim=True) > math.log(perplexity)
        low, high = middle.where(too_flat, low), high.where(too_flat, middle)
    return middle


@operation()
def joint_probabilities(indices: Tensor, conditional: Tensor) -> SparseRows:
    """pᵢⱼ = (p(j|i) + p(i|j)) / 2n, from each row's neighbours and their probabilities."""
    n, indices = len(indices), indices.long()
    rows = torch.arange(n, device=indices.device)[:, None]
    keys = torch.cat([rows * n + indices, indices * n + rows]).flatten()
    keys, entry = keys.unique(return_inverse=True)
    # An entry sums at most two terms, so the order of atomic adds cannot change it.
    values = conditional.new_zeros(len(keys)).index_add_(0, entry, conditional.flatten().repeat(2))
    starts = torch.searchsorted(keys, torch.arange(n + 1, device=keys.device) * n)
    return SparseRows(starts, (keys % n).int(), values / (2 * n))


@operation()
def locality_order(indices: Tensor) -> Tensor:
    """An order of the rows, given their neighbours. Any is right; the CPU's suits its caches."""
    return torch.arange(len(indices), device=indices.device)
