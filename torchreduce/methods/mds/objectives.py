"""The stresses as functions of a map, each giving its value and gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchreduce.methods.mds.pairs import Pairs
from torchreduce.ops import distances
from torchreduce.ops.isotonic import Ranking
from torchreduce.ops.stress import point_totals, sammon_weights, stress_and_gradient


class Stress:
    """Σ w(e - d)² / Σ wd², where Sammon's w has a factor 1 / d."""

    def __init__(self, pairs: Pairs, sammon: bool = False) -> None:
        self.pairs, self.sammon, self.dtype = pairs, sammon, pairs.space.dtype
        n = len(pairs.order)
        sums = pairs.order.new_zeros(n + 1, dtype=torch.float64)
        for offsets, d, w in pairs.tiles():
            w = w * sammon_weights(d) if sammon else w
            sums[:n] += 2 * len(w) if (w == 1).all() else point_totals(w, offsets)
            sums[n] += (w * d.square()).sum(dtype=torch.float64)
        sums = pairs.shard.sum(sums)
        self.size = float(sums[n]) or 1.0
        # The step that majorisation would take: a first estimate of the inverse Hessian.
        self.step_sizes = (self.size / (2 * sums[:n, None])).nan_to_num(posinf=0)

    def __call__(self, y: Tensor) -> tuple[float, Tensor]:
        total, gradient = self._against(y, self.pairs.dissimilarities)
        return float(total) / self.size, gradient / self.size

    def _against(self, y: Tensor, targets: Callable[[slice], Tensor]) -> tuple[Tensor, Tensor]:
        pairs, points = self.pairs, y.to(self.dtype)
        total, gradient = y.new_zeros(()), torch.zeros_like(y)
        for block in pairs.blocks:
            weights = None if pairs.weights is None else pairs.weights[block]
            part, slope = stress_and_gradient(
                points, pairs.offsets[block], targets(block), weights, self.sammon
            )
            total += part
            gradient += slope
        return pairs.shard.sum(total), pairs.shard.sum(gradient)


class NonmetricStress(Stress):
    """The least Σ w(θ(d) - e)² / Σ we² over increasing θ. θ is optimal, so the gradient holds it fixed."""

    def __init__(self, pairs: Pairs, ties: str, dtype: torch.dtype) -> None:
        super().__init__(pairs)
        self.dtype = dtype
        if pairs.weights is not None:
            pairs.weights = pairs.weights.to(dtype)
        d = self._everyones(pairs.dissimilarities())
        self.ranking = Ranking(d, None if pairs.weights is None else self._everyones(pairs.weights), ties)
        self.disparities = torch.full_like(d, torch.nan, dtype=dtype)

    def __call__(self, y: Tensor) -> tuple[float, Tensor]:
        stress, size = self.fit_disparities(y)
        own = self.disparities[self.pairs.shard.share(self.pairs.offset_count)]
        # The quotient rule gives Σ 2w((1 - stress)e - θ)∇e: the plain gradient at a shrunken map.
        return stress, self._against(y * (1 - stress), own.__getitem__)[1] / size

    def fit_disparities(self, y: Tensor) -> tuple[float, float]:
        """Fit θ to the map. Gives the squared stress and Σ we²."""
        rules = torch.full((y.shape[1],), distances.SQUARE, device=y.device)
        lengths = distances.at_offsets(y.to(self.dtype), self.pairs.offsets, rules)
        misfit, size = self.ranking.fit(self._everyones(lengths), self.disparities)
        return float(misfit) / (float(size) or 1.0), float(size) or 1.0

    def _everyones(self, values: Tensor) -> Tensor:
        return self.pairs.shard.gather(values, self.pairs.offset_count)
