"""Kruskal's nonmetric multidimensional scaling."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.exceptions import CollapseWarning
from torchreduce.inputs.parameters import Rule, one_of
from torchreduce.methods.base import Problem
from torchreduce.methods.mds.estimator import StressMDS, working_type
from torchreduce.methods.mds.objectives import NonmetricStress, Stress
from torchreduce.methods.mds.pairs import Pairs
from torchreduce.methods.solver import Fitted

KNOTS = 512


class NonmetricMDS(StressMDS):
    """A map that keeps the order of the dissimilarities d.

    It minimises Σ(θ(d) - e)² / Σe² over the map and an increasing θ. `stress_` is the square root,
    Kruskal's stress-1. The map is scaled so that Σe² = Σd².

    `ties` is "primary" (equal d may get different θ) or "secondary" (they share one). `curve_` holds
    points (d, θ) of the fitted function. `StressMDS` describes the other parameters.
    """

    rules: ClassVar[dict[str, Rule]] = StressMDS.rules | {"ties": one_of("primary", "secondary")}
    usual_most_pairs = 2**23
    bytes_per_ranked_pair = 64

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
        verbose: bool = False,
    ) -> None:
        search: dict[str, Any] = {"init": init, "n_init": n_init, "max_iter": max_iter, "tol": tol}
        common: dict[str, Any] = {"random_state": random_state, "device": device, "verbose": verbose}
        super().__init__(n_components, metric, types=types, max_pairs=max_pairs, **search, **common)
        self.ties = ties

    def objective(self, pairs: Pairs, problem: Problem) -> Stress:
        return NonmetricStress(pairs, self.ties, working_type(problem))

    def settling_scale(self, loss: float) -> float:
        return loss + 1e-5  # a collapse would otherwise go on gaining a share of nothing

    def conclude(self, y: Tensor, objective: NonmetricStress, unit: float) -> tuple[Tensor, Fitted]:
        loss, size = objective.fit_disparities(y)
        scale, ranking = math.sqrt(objective.size / size), objective.ranking
        d, theta = ranking.sorted, objective.disparities.flatten()[ranking.order] * scale
        _warn_of_collapse(math.sqrt(loss), d, theta)
        return y * scale, {"curve_": _curve(d, theta) * unit}

    def _pair_type(self, problem: Problem) -> torch.dtype:
        return torch.float64  # in float32, rounding alone would tie many pairs

    def _placement_terms(self, d: Tensor) -> tuple[Tensor, Tensor]:
        knots, heights = (self.tensors.curve_.double() / self.unit_).T.contiguous()
        right = torch.searchsorted(knots, d).clamp(1, len(knots) - 1)
        slopes = (heights.diff() / knots.diff()).nan_to_num(posinf=0)
        inside = heights[right] + slopes[right - 1] * (d - knots[right])
        beyond = d * (heights[-1] / knots[-1]).nan_to_num()
        return inside.where(d <= knots[-1], beyond), torch.ones_like(d)


def _curve(d: Tensor, theta: Tensor) -> Tensor:
    """The origin, then the means of runs of sorted pairs. Equal d stay in one run."""
    firsts = torch.searchsorted(d, d[:: max(1, len(d) // KNOTS)].contiguous()).unique()
    edges = torch.cat([firsts, firsts.new_tensor([len(d)])])
    means = [torch.segment_reduce(values.double(), "mean", offsets=edges) for values in (d, theta)]
    return torch.nn.functional.pad(torch.stack(means, 1), (0, 0, 1, 0))


def _warn_of_collapse(stress: float, d: Tensor, theta: Tensor) -> None:
    distinct = theta[d > 0]
    shrunken = float((distinct < 0.02 * theta[-1]).double().mean().nan_to_num())
    if stress < 0.01 and shrunken > 0.1:
        warnings.warn(
            f"The map has collapsed: the stress is near zero ({stress:.1g}) because {shrunken:.0%} of the "
            "pairs lie almost on one point. The data has groups or outliers that are farther from each "
            "other than any rows within them, which an order alone cannot scale. Map each group "
            "separately, or use MetricMDS.",
            CollapseWarning,
            stacklevel=2,
        )
