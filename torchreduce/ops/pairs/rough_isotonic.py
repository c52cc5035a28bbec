"""An isotonic fit to runs of the ranked pairs, which needs no sorting and reads memory in order.

Pairs with equal dissimilarities hold a range of ranks. Under primary ties, a pair's length places it in
that range, as sorting would. The ranks are then cut into runs, each of which gets one value.
"""

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from torchreduce.ops.pairs.isotonic import Ranking
from torchreduce.runtime.devices import sent
from torchreduce.runtime.dispatch import operation
from torchreduce.runtime.tiles import empty

KERNEL_PAIRS = 2**17


class RoughRanking:
    def __init__(self, ranking: Ranking, pairs: int, runs: int) -> None:
        present = len(ranking.order)
        self.weights = ranking.weights
        self.runs = min(runs, present)
        per_rank = self.runs / present
        firsts = (
            torch.arange(present, dtype=torch.float32, device=ranking.order.device).add_(0.5).mul_(per_rank)
        )
        self.firsts = firsts.new_full((pairs,), self.runs)  # missing pairs belong to one extra run
        self.spans = firsts[:0]
        self.firsts.index_copy_(0, ranking.order, firsts.clamp_max_(self.runs - 0.5))
        if len(ranking.tied):
            leaders = ranking.tied[ranking.group_sizes.cumsum(0) - ranking.group_sizes]
            self.firsts.index_copy_(0, ranking.tied_pairs, firsts[leaders].take(ranking.groups))
            if ranking.ties == "primary":
                spans = firsts[leaders + ranking.group_sizes - 1] - firsts[leaders]
                self.spans = firsts.new_zeros(pairs).index_copy_(
                    0, ranking.tied_pairs, spans.take(ranking.groups)
                )

    def fit(self, lengths: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        """As `Ranking.fit`, for each row of `lengths`, (maps, pairs)."""
        longest = lengths.amax(1).clamp_min(1e-30) if len(self.spans) or lengths.is_cuda else lengths[:, 0]
        runs, totals = run_totals(lengths, longest, self.firsts, self.spans, self.weights, self.runs + 1)
        masses, sums, squares = totals.cpu().numpy()[:, :, :-1]
        heights = np.full((len(lengths), self.runs + 1), np.nan)
        heights[:, :-1] = _pooled(sums, masses)
        look_up(runs, sent(torch.from_numpy(heights).to(out.dtype), out.device), out)
        sizes = squares.sum(1)
        return torch.from_numpy(sizes - (heights[:, :-1] * sums).sum(1)), torch.from_numpy(sizes)


def _pooled(sums: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Each row's fit, all in one call: a row is lifted above those before it, so that they never pool."""
    heights = np.zeros_like(sums)
    is_used = masses > 0
    means = sums[is_used] / masses[is_used]
    rows = is_used.nonzero()[0]
    lifts = 2 * means.max() * rows
    heights[is_used] = isotonic_regression(means + lifts, weights=masses[is_used]).x - lifts
    return heights


def _is_large(lengths: Tensor, *_: object) -> bool:
    return len(lengths) == 1 and lengths.numel() >= KERNEL_PAIRS


@operation(cpu=_is_large)
def run_totals(
    lengths: Tensor, longest: Tensor, firsts: Tensor, spans: Tensor, weights: Tensor | None, count: int
) -> tuple[Tensor, Tensor]:
    """Each pair's run, and the float64 totals of w, we and we² in each run, (3, maps, count)."""
    places = firsts.addcmul(spans, (lengths / longest[:, None]).float()) if len(spans) else firsts
    runs = places.long().expand_as(lengths)
    totals = lengths.new_zeros(3, len(lengths), count, dtype=torch.float64)
    terms = empty(totals, *lengths.shape).copy_(lengths.new_ones(()) if weights is None else weights)
    if lengths.is_cpu:
        for total in totals:
            total.scatter_add_(1, runs, terms)
            terms *= lengths
        return runs, totals
    # Integer sums do not depend on the order of a GPU's atomic adds. Weights are at most 1.
    longest = longest.double()[:, None]
    whole = 2.0 ** (62 - lengths.shape[1].bit_length())
    sums = torch.zeros_like(totals, dtype=torch.int64)
    shares = lengths / longest
    terms = terms.mul_(whole)
    for power, total in enumerate(sums):
        total.scatter_add_(1, runs, (terms.mul_(shares) if power else terms).long())
    return runs, sums * (longest ** torch.arange(3, device=longest.device)[:, None, None] / whole)


@operation(cpu=_is_large)
def look_up(runs: Tensor, heights: Tensor, out: Tensor) -> Tensor:
    return torch.gather(heights, 1, runs.long(), out=out)
