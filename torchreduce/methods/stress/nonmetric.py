"""Kruskal's nonmetric multidimensional scaling."""

import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.core.diagnostics import Wording
from torchreduce.core.solver import Fitted, Problem, Solver
from torchreduce.exceptions import CollapseWarning
from torchreduce.inputs.rules import Rule, one_of
from torchreduce.methods.stress.estimator import StressMDS
from torchreduce.methods.stress.multi_start import MultiStart
from torchreduce.methods.stress.objective import Stress
from torchreduce.methods.stress.pairs import Pairs
from torchreduce.methods.stress.solver import StressSolver
from torchreduce.ops.pairs import distances, rough_isotonic
from torchreduce.ops.pairs.isotonic import TIE_SLACK, Ranking
from torchreduce.ops.pairs.rough_isotonic import RoughRanking
from torchreduce.runtime.devices import CPU, fetched

KNOTS = 512
RUNS, MULTI_START_RUNS = 2**13, 2**9  # of the rough fits


class NonmetricStress(Stress):
    """The least Σ w(θ(d) - e)² / Σ we² over increasing θ. θ is optimal, so the gradient holds it fixed."""

    name = "nonmetric"
    bytes_per_pair = 64
    sampled_pairs = 2**23

    def __init__(self, pairs: Pairs, dtype: torch.dtype, ties: str = "primary") -> None:
        super().__init__(pairs, dtype)
        if pairs.weights is not None:
            pairs.weights = pairs.weights.to(dtype)
        d = self._everyones(pairs.dissimilarities())
        self.ranking = Ranking(d, None if pairs.weights is None else self._everyones(pairs.weights), ties)
        self.disparities = torch.full_like(d, torch.nan, dtype=dtype)
        self._latest: Any = None  # the map and the ranking behind the disparities, and their figures
        self.has_rough_form = d.numel() >= rough_isotonic.KERNEL_PAIRS

    def __call__(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self._with_gradient(y, *self._fit_disparities(y, self.ranking))

    def rough(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self._with_gradient(y, *self._fit_disparities(y, self._rough_ranking))

    def multi_start(self) -> MultiStart:
        d, w = self.pairs.as_matrices()
        weights = None if self.pairs.weights is None else w.float()
        ranking = RoughRanking(
            Ranking(d.where(w > 0, torch.nan), weights, self.ranking.ties), d.numel(), MULTI_START_RUNS
        )

        def refit(lengths: Tensor) -> Tensor:
            ranking.fit(lengths.flatten(1), lengths.flatten(1))
            return lengths

        return MultiStart(d, w, refit)

    @functools.cached_property
    def _rough_ranking(self) -> RoughRanking:
        return RoughRanking(self.ranking, self.disparities.numel(), RUNS)

    def _with_gradient(self, y: Tensor, stress: float, size: float) -> tuple[Tensor, Tensor]:
        own = self.disparities[self.pairs.shard.share(self.pairs.offset_count)]
        # The quotient rule gives Σ 2w((1 - stress)e - θ)∇e: the plain gradient at a shrunken map.
        gradient = self._against(y * (1 - stress), own.__getitem__, size)[1]
        return torch.tensor(stress, dtype=torch.float64, device=CPU), gradient

    def _fit_disparities(self, y: Tensor, ranking: Ranking | RoughRanking) -> tuple[float, float]:
        """Fit θ to the map. Gives the squared stress and Σ we²."""
        if self._latest and self._latest[0] is y and self._latest[1] is ranking:
            return self._latest[2]
        rules = torch.full((y.shape[1],), distances.SQUARE, device=y.device)
        lengths = self._everyones(distances.at_offsets(y.to(self.dtype), self.pairs.offsets, rules))
        misfit, size = fetched(*ranking.fit(lengths.view(1, -1), self.disparities.view(1, -1)))
        self._latest = y, ranking, (misfit / (size or 1.0), size or 1.0)
        return self._latest[2]

    def settling_scale(self, loss: float) -> float:
        return loss + 1e-5  # or a loss that tends to 0 would never settle, in relative terms

    def conclude(self, y: Tensor) -> tuple[Tensor, float, Fitted]:
        loss, size = self._fit_disparities(y, self.ranking)
        scale = math.sqrt(self.size / size)
        ranking = self.ranking
        d = ranking.sorted
        theta = self.disparities.take(ranking.order).mul_(scale)
        _warn_of_collapse(math.sqrt(loss), d, theta)
        return y * scale, loss, {"curve_": _curve(d, theta) * self.pairs.space.unit}

    def _everyones(self, values: Tensor) -> Tensor:
        return self.pairs.shard.gather(values, self.pairs.offset_count)


class NonmetricMDS(StressMDS):
    """Nonmetric multidimensional scaling: a map whose distances e keep the order of the dissimilarities d.

    It minimises Σ(θ(d) - e)² / Σe² over the map and an increasing θ. The map is scaled so that Σe² = Σd².

    Parameters
    ----------
    n_components : int, default 2
        The dimensions of the map. More lower the stress.
    metric
    ties : "primary" or "secondary", default "primary"
        With "primary", equal d may get different θ. With "secondary" they share one.
    types
    init
    n_init
    max_iter
    tol
    max_pairs : int or "auto", default "auto"
        Past this many pairs, a sample of them is fitted. More are more exact, and slower. "auto" is 8
        million, or all the pairs of a precomputed matrix.
    random_state
    device
    verbose

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The map, centred and turned to its principal axes.
    stress_ : float
        Kruskal's stress-1, the root of that quotient.
    stress_is_estimate_ : bool
        Whether `stress_` comes from a fresh sample of the pairs.
    curve_ : array of shape (points, 2)
        Points (d, θ) of the fitted function.
    n_iter_ : int
        The iterations of the start that was kept.

    Notes
    -----
    `fit(X, weights=w)` gives each pair a weight, as a square or condensed matrix. A dissimilarity of NaN is
    left out.
    """

    wording = Wording("Nonmetric MDS", "NMDS")
    rules: ClassVar[dict[str, Rule]] = StressMDS.rules | {"ties": one_of("primary", "secondary")}
    objective = NonmetricStress

    curve_: Tensor

    def __init__(
        self,
        n_components: int = 2,
        metric: str = "euclidean",
        *,
        ties: str = "primary",
        types: Mapping[Any, Any] | None = None,
        init: Any = "classical",
        n_init: Any = "auto",
        max_iter: int = 3000,
        tol: float = 1e-6,
        max_pairs: Any = "auto",
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        search: dict[str, Any] = {"init": init, "n_init": n_init, "max_iter": max_iter, "tol": tol}
        common: dict[str, Any] = {"random_state": random_state, "device": device, "verbose": verbose}
        super().__init__(n_components, metric, types=types, max_pairs=max_pairs, **search, **common)
        self.ties = ties

    def _solver(self, problem: Problem) -> Solver:
        # The pairs are ranked in float64, since float32 would round many of them to ties.
        return StressSolver(self, problem, functools.partial(NonmetricStress, ties=self.ties), torch.float64)

    def _placement_terms(self, d: Tensor) -> tuple[Tensor, Tensor]:
        knots, heights = (self.tensors.curve_.double() / self.unit_).T.contiguous()
        right = torch.searchsorted(knots, d).clamp(1, len(knots) - 1)
        slopes = (heights.diff() / knots.diff()).nan_to_num(posinf=0)
        inside = heights[right] + slopes[right - 1] * (d - knots[right])
        beyond = d * (heights[-1] / knots[-1]).nan_to_num()
        return inside.where(d <= knots[-1], beyond), torch.ones_like(d)


def _curve(d: Tensor, theta: Tensor) -> Tensor:
    """The origin, then the means of runs of sorted pairs. Tied d stay in one run."""
    firsts = torch.searchsorted(d, d[:: max(1, len(d) // KNOTS)] * (1 - TIE_SLACK)).unique()
    edges = torch.cat([firsts, firsts.new_tensor([len(d)])])
    means = [torch.segment_reduce(values.double(), "mean", offsets=edges) for values in (d, theta)]
    return torch.nn.functional.pad(torch.stack(means, 1), (0, 0, 1, 0))


def _warn_of_collapse(stress: float, d: Tensor, theta: Tensor) -> None:
    if stress >= 0.01:
        return
    shrunken = float((theta[d > 0] < 0.02 * theta[-1]).double().mean().nan_to_num())
    if shrunken > 0.1:
        warnings.warn(
            f"The map has collapsed: the stress is near zero ({stress:.1g}) because {shrunken:.0%} of the "
            "pairs lie almost on one point. The data has groups or outliers that are farther from each "
            "other than any rows within them, which an order alone cannot scale. Map each group "
            "separately, or use MetricMDS.",
            CollapseWarning,
            stacklevel=2,
        )
