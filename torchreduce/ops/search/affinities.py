"""From neighbours' distances to the weights of t-SNE or UMAP, and to a sparse symmetric matrix."""

import math

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.dispatch import example_rows, for_large_maps, operation
from torchreduce.runtime.tiles import row_tiles

# Bounds on log(1 / 2σ²), for squared distances scaled to end at 1.
LOG_PRECISION_RANGE = (-20.0, 100.0)
WIDEST_GPU_ROW = 8192  # the most neighbours that a program holds in registers


def _example(like: Tensor, *_: object) -> tuple[Tensor, float]:
    return example_rows(like, 7), max(1.5, like.shape[1] / 3)


@operation(
    cpu=for_large_maps(lambda distances, _, n=0: max(n, len(distances))),
    cuda=_example,
    cuda_if=lambda distances, *_: distances.shape[1] <= WIDEST_GPU_ROW,
)
def conditional_probabilities(distances: Tensor, perplexity: float, n: int = 0) -> Tensor:
    """p(j|i) ∝ exp(-d² / 2σᵢ²) in float32, with each row's σ set to give the perplexity.

    A row with more ties for nearest than the perplexity shares its probability among them. Infinity has no
    probability. On the CPU, `distances` is nearest first. On a GPU it is in any order, and may hold NaN.
    `n` counts the rows of all processes, so that their number does not change the route or the rounding.
    """
    result = torch.empty_like(distances, dtype=torch.float32)
    for tile in row_tiles(len(distances), 4 * distances.shape[1], distances.device):
        absent = ~distances[tile].isfinite()
        squares = relative_squares(distances[tile].double(), absent)
        result[tile] = probabilities(squares, absent, log_precisions(squares, absent, perplexity))
    return result


def probabilities(squares: Tensor, absent: Tensor, log_precision: Tensor) -> Tensor:
    return torch.softmax((-log_precision.exp() * squares).masked_fill(absent, -1e300), dim=1) * ~absent


def relative_squares(distances: Tensor, absent: Tensor) -> Tensor:
    """Squared distances, scaled by each row's largest and measured from its least."""
    distances = distances.masked_fill(absent, 0)
    farthest = distances.detach().amax(1, keepdim=True)
    squares = (distances / farthest.where(farthest > 0, 1)).square()
    return squares - squares.detach().masked_fill(absent, 1).amin(1, keepdim=True)


def log_precisions(squares: Tensor, absent: Tensor, perplexity: float) -> Tensor:
    """Each row's log(1 / 2σ²), by Newton's method inside a bracket, which is halved when that fails."""
    low, high = (squares.new_full((len(squares), 1), bound) for bound in LOG_PRECISION_RANGE)
    result = torch.full_like(low, 2)
    squares = squares.masked_fill(absent, 1e100)
    rows = torch.arange(len(squares), device=squares.device)
    guess = result.clone()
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


def memberships(distances: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """UMAP's exp(-(d - ρᵢ) / σᵢ), with each row's σ set so that its k weights sum to log₂(k + 1).

    ρ is the least positive distance, and σ at least a thousandth of the mean. Infinity has no weight.
    """
    known = distances.isfinite()
    total = math.log2(distances.shape[1] + 1)
    d = distances.where(known, 0)
    mean = d.sum(1, keepdim=True) / known.sum(1, keepdim=True).clamp_min(1)
    d = (d / mean.where(mean > 0, 1)).to(dtype)
    d = (d - d.where(d > 0, torch.inf).amin(1, keepdim=True)).clamp_min(0)
    rate = torch.zeros_like(d[:, :1])
    known = known.to(dtype)
    for _ in range(10):  # Newton's method on the log of the sum, which is convex, climbs straight to its root
        weights = (d * -rate).clamp_min(-40).exp() * known
        sums, slopes = (part.sum(1, keepdim=True).clamp_min(1e-12) for part in (weights, weights * d))
        rate = (rate + (sums / total).log() * sums / slopes).clamp(0, 1000)
    return (d * -rate).clamp_min(-40).exp() * known


@operation(cpu=for_large_maps())
def reversed_edges(indices: Tensor, weights: Tensor, first: int, rows: slice) -> SparseRows:
    """Those `rows` of the transposed graph, for a part of it whose first row is number `first`."""
    entries = ((indices >= rows.start) & (indices < rows.stop)).flatten().nonzero()[:, 0]
    targets, order = indices.flatten()[entries].sort(stable=True)
    starts = torch.searchsorted(targets, torch.arange(rows.start, rows.stop + 1, device=targets.device).int())
    return SparseRows(
        starts, (first + entries[order] // indices.shape[1]).int(), weights.flatten()[entries[order]]
    )


@operation(cpu=for_large_maps(lambda starts, one, other, n, _: n))  # all the rows, so every process agrees
def merged_edges(starts: Tensor, one: SparseRows, other: SparseRows, n: int, is_fuzzy: bool) -> SparseRows:
    """a + b or, for a fuzzy union, a + b - ab. Entries of 0 are dropped. `starts` is that of `one`."""
    width = 4 * (len(one.values) + len(other.values)) // len(starts)
    parts = [
        _merged(one.take(rows), other.take(rows), n, is_fuzzy)
        for rows in [*row_tiles(len(starts) - 1, width, starts.device)] or [slice(0, 0)]
    ]
    counts, columns, values = map(torch.cat, zip(*parts, strict=True))
    return SparseRows(torch.nn.functional.pad(counts.cumsum(0), (1, 0)), columns, values)


def _merged(one: SparseRows, other: SparseRows, n: int, is_fuzzy: bool) -> tuple[Tensor, Tensor, Tensor]:
    """With each row's count in place of its start."""
    keys = torch.cat([part.rows() * n + part.columns for part in (one, other)])
    keys, entry = keys.unique(return_inverse=True)
    a, b = (
        part.values.new_zeros(len(keys)).index_put_((places,), part.values, accumulate=True)
        for part, places in zip((one, other), entry.split([len(one.values), len(other.values)]), strict=True)
    )
    values = a + b - a * b if is_fuzzy else a + b
    kept = values.nonzero()[:, 0]
    keys = keys[kept]
    starts = torch.searchsorted(keys, torch.arange(len(one.starts), device=keys.device) * n)
    return starts.diff(), (keys % n).int(), values[kept]


@operation(cpu=2**18)
def edges_within(values: Tensor, edges: SparseRows, low: float, high: float) -> SparseRows:
    """Those of the edges whose `values` are above `low` and at most `high`."""
    is_kept = (values > low) & (values <= high)
    starts = torch.nn.functional.pad(is_kept.cumsum(0), (1, 0))[edges.starts]
    return SparseRows(starts, edges.columns[is_kept], values[is_kept])


@operation(cpu=for_large_maps())
def locality_order(indices: Tensor) -> Tensor:
    """An order of the rows, given their neighbours. Any is right; the CPU's suits its caches."""
    return torch.arange(len(indices), device=indices.device)
