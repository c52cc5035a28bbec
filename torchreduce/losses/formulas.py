"""The pair losses as functions of a map z and a square matrix d of dissimilarities. NaN in d is missing."""

import math

import torch
from torch import Tensor

from torchreduce.graph.closeness import pair_costs
from torchreduce.ops.algebra.matrices import condensed
from torchreduce.ops.pairs.distances import euclidean
from torchreduce.ops.pairs.isotonic import Ranking
from torchreduce.ops.search.affinities import (
    conditional_probabilities,
    log_precisions,
    memberships,
    probabilities,
    relative_squares,
)
from torchreduce.runtime.dispatch import is_traced
from torchreduce.runtime.tiles import LARGEST_TILE_CELLS


def stress(z: Tensor, d: Tensor, sammon: bool = False) -> Tensor:
    """Σ(d - e)² / Σd², or Sammon's Σ((d - e)² / d) / Σd."""
    d = condensed(d)
    is_skipped = ~(d > 0) if sammon else d.isnan()
    d = d.masked_fill(is_skipped, 0)
    unit = _size(d)
    d = d.div_(unit).to(z.dtype)
    misfits = _lengths(z / unit).sub(d).masked_fill_(is_skipped, 0)
    total = d.sum() if sammon else d.square().sum()
    errors = (misfits.square() / d.masked_fill(is_skipped, 1) if sammon else misfits.square()).sum()
    return errors / total.where(total > 0, 1)


def nonmetric_stress(z: Tensor, d: Tensor, ties: str = "primary") -> Tensor:
    """The least Σ(θ(d) - e)² / Σe² over increasing θ. At the least, θ adds nothing to the gradient."""
    d = condensed(d.detach())
    lengths = _lengths(z / _size(z))
    fit = _disparities_op if torch.compiler.is_compiling() else _disparities
    misfits = (lengths - fit(lengths.detach(), d, ties)).masked_fill_(missing := d.isnan(), 0)
    total = lengths.masked_fill(missing, 0).square().sum()
    return misfits.square().sum() / total.where(total > 0, 1)


def kl_divergence(z: Tensor, d: Tensor, perplexity: float) -> Tensor:
    """t-SNE's KL(P‖Q) over all pairs."""
    is_plain = d.is_cuda and z.dtype == torch.float32 and not is_traced(d)
    p = (
        conditional_probabilities(d.clone().fill_diagonal_(torch.nan), perplexity)
        if is_plain
        else _conditional(d, perplexity)
    )
    p = condensed(p + p.T)
    p = (p / p.sum().clamp_min(1e-30)).to(z.dtype)
    log_w = -_lengths(z).square().log1p()
    return (p * (p.clamp_min(torch.finfo(p.dtype).tiny).log() - log_w.log_softmax(0))).sum()


def _conditional(d: Tensor, perplexity: float) -> Tensor:
    """p(j|i) in float64, with its gradient."""
    absent = d.isnan() | torch.eye(len(d), dtype=torch.bool, device=d.device)
    squares = relative_squares(d.double(), absent)
    search = _log_precisions_op if torch.compiler.is_compiling() else log_precisions
    log_precision = search(squares.detach(), absent, perplexity)
    p = probabilities(squares, absent, log_precision)
    if not d.requires_grad:
        return p
    # A Newton step of length 0 carries the derivative of σ with respect to d.
    logs = p.clamp_min(1e-300).log()
    entropy = -(p * logs).sum(1, keepdim=True)
    slope = (p * (logs + entropy).square()).sum(1, keepdim=True).detach()
    attained = (entropy.detach() - math.log(perplexity)).abs() < 1e-5
    step = attained * (entropy - entropy.detach()) / slope.clamp_min(1e-12)
    return probabilities(squares, absent, log_precision + step)


def umap_loss(z: Tensor, d: Tensor, n_neighbors: int, a: float, b: float) -> Tensor:
    """What UMAP's sampling minimises: the mean cost of an edge, and of a stranger to one of its ends."""
    n = len(z)
    k = min(n_neighbors, len(z)) - 1
    absent = d.isnan() | torch.eye(n, dtype=torch.bool, device=d.device)
    nearest, columns = d.masked_fill(absent, torch.inf).topk(k, largest=False)
    one_way = z.new_zeros(n, n).scatter(1, columns, memberships(nearest, z.dtype))
    weights = one_way + one_way.T - one_way * one_way.T
    degrees = weights.sum(1)
    pulls, pushes = pair_costs(_lengths(z).square(), a, b)
    costs = 2 * condensed(weights) * pulls + condensed(degrees[:, None] + degrees) / (n - 1) * pushes
    return costs.sum() / degrees.sum().clamp_min(1e-30)


def _lengths(z: Tensor) -> Tensor:
    """`pdist`, whose backward pass on a GPU would hold every difference at once."""
    if z.is_cpu or len(z) * z.numel() <= LARGEST_TILE_CELLS:
        return torch.pdist(z)
    return condensed(euclidean.definition(z, z))


def _size(values: Tensor) -> Tensor:
    """A unit for losses that have none, so that their squares stay in range."""
    low, high = values.detach().aminmax()
    largest = high.maximum(-low)
    return largest.where(largest > 0, 1)


def _disparities(lengths: Tensor, d: Tensor, ties: str) -> Tensor:
    disparities = torch.full_like(lengths, torch.nan)
    if not d.isnan().all():
        Ranking(d, None, ties).fit(lengths, disparities)
    return disparities


# As custom operations, the two searches are single steps to `torch.compile`.
_disparities_op = torch.library.custom_op("torchreduce::disparities", _disparities, mutates_args=())
_disparities_op.register_fake(lambda lengths, d, ties: torch.empty_like(lengths))
_log_precisions_op = torch.library.custom_op("torchreduce::log_precisions", log_precisions, mutates_args=())
_log_precisions_op.register_fake(lambda squares, absent, perplexity: squares.new_empty(len(squares), 1))
