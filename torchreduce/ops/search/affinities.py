"""From neighbours' distances to the weights of t-SNE or UMAP, and to a sparse symmetric matrix."""

import math

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.dispatch import SMALL_MAP, operation

# Bounds on log(1 / 2σ²), for squared distances scaled to end at 1.
LOG_PRECISION_RANGE = (-20.0, 100.0)


def _has_many_rows(rows: Tensor, *_: object) -> bool:
    return len(rows) >= SMALL_MAP


@operation(cpu=_has_many_rows)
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
    """Each row's log(1 / 2σ²), by Newton's method inside a bracket, which is halved when that fails."""
    low, high = (squares.new_full((len(squares), 1), bound) for bound in LOG_PRECISION_RANGE)
    result, squares = torch.full_like(low, 2), squares.masked_fill(absent, 1e100)
    rows, guess = torch.arange(len(squares), device=squares.device), result.clone()
    for _ in range(60):
        exponents = (squares * guess.exp()).clamp_max_(300)
        weights = exponents.neg().exp_()
        total = weights.sum(1, keepdim=True)
        mean = weights.mul_(exponents).sum(1, keepdim=True) / total
        slope = weights.mul_(exponents).sum(1, keepdim=True) / total - mean.square()
        excess = total.log() + mean - math.log(perplexity)
        low, high = guess.where(excess > 0, low), high.where(excess > 0, guess)
        newton = guess + (excess / slope).clamp(-3, 3)
        is_open = ((excess.abs() > 1e-11) & (high - low > 1e-10))[:, 0]
        result[rows] = guess
        guess = newton.where((low < newton) & (newton < high), (low + high) / 2)
        if not is_open.all():
            rows, squares, guess, low, high = (part[is_open] for part in (rows, squares, guess, low, high))
        if len(rows) == 0:
            break
    return result


def memberships(distances: Tensor, total: float, dtype: torch.dtype = torch.float32) -> Tensor:
    """UMAP's exp(-(d - ρᵢ) / σᵢ), with each row's σ set so that they sum to `total`.

    ρ is the least positive distance, and σ at least a thousandth of the mean. Infinity has no weight.
    """
    known = distances.isfinite()
    d = distances.where(known, 0)
    mean = d.sum(1, keepdim=True) / known.sum(1, keepdim=True).clamp_min(1)
    d = (d / mean.where(mean > 0, 1)).to(dtype)
    d = (d - d.where(d > 0, torch.inf).amin(1, keepdim=True)).clamp_min(0)
    rate, known = torch.zeros_like(d[:, :1]), known.to(dtype)
    for _ in range(10):  # Newton's method on the log of the sum, which is convex, climbs straight to its root
        weights = (d * -rate).clamp_min(-40).exp() * known
        sums, slopes = (part.sum(1, keepdim=True).clamp_min(1e-12) for part in (weights, weights * d))
        rate = (rate + (sums / total).log() * sums / slopes).clamp(0, 1000)
    return (d * -rate).clamp_min(-40).exp() * known


@operation(cpu=_has_many_rows)
def reversed_edges(indices: Tensor, weights: Tensor, first: int, rows: slice) -> SparseRows:
    """Those `rows` of the transposed graph, for a part of it whose first row is number `first`."""
    entries = ((indices >= rows.start) & (indices < rows.stop)).flatten().nonzero()[:, 0]
    targets, order = indices.flatten()[entries].sort(stable=True)
    starts = torch.searchsorted(targets, torch.arange(rows.start, rows.stop + 1, device=targets.device).int())
    return SparseRows(
        starts, (first + entries[order] // indices.shape[1]).int(), weights.flatten()[entries[order]]
    )


@operation(cpu=lambda starts, one, other, n, _: n >= SMALL_MAP)  # not by the share, which processes change
def merged_edges(starts: Tensor, one: SparseRows, other: SparseRows, n: int, is_fuzzy: bool) -> SparseRows:
    """a + b or, for a fuzzy union, a + b - ab. Entries of 0 are dropped. `starts` is that of `one`."""
    keys = torch.cat([part.rows() * n + part.columns for part in (one, other)])
    keys, entry = keys.unique(return_inverse=True)
    # An entry gets one term that is not 0 from each side, so the order of atomic adds cannot change it.
    a, b = (
        part.values.new_zeros(len(keys)).index_add_(0, places, part.values)
        for part, places in zip((one, other), entry.split([len(one.values), len(other.values)]), strict=True)
    )
    values = a + b - a * b if is_fuzzy else a + b
    keys, values = keys[values != 0], values[values != 0]
    starts = torch.searchsorted(keys, torch.arange(len(starts), device=keys.device) * n)
    return SparseRows(starts, (keys % n).int(), values)


@operation(cpu=_has_many_rows)
def locality_order(indices: Tensor) -> Tensor:
    """An order of the rows, given their neighbours. Any is right; the CPU's suits its caches."""
    return torch.arange(len(indices), device=indices.device)
