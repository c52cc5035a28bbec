"""UMAP's last stage: the settings of each epoch."""

import functools

from torch import Tensor

from torchreduce.core.solver import Problem
from torchreduce.graph.affinities import Affinities
from torchreduce.graph.closeness import REPULSION, fit_curve
from torchreduce.methods.neighbors.sampled_layout import EPOCHS_PER_STEP, SampledLayout
from torchreduce.methods.neighbors.starts import scaled, spectral_start
from torchreduce.ops.algebra.sparse import sums_between
from torchreduce.ops.layout.sampled_forces import UMAP_FORCE, Epoch

# About the size of the gathered map. From a wider start, or by longer steps, a sheet tears as it settles.
START_DEVIATION = 4.0
FIRST_RATE = 0.6
# Once the steps are too short to tear anything, the map is enlarged, which gives each point room to find its
# nearest neighbours. A stronger repulsion keeps it at that size.
GATHERING_SHARE, ENLARGEMENT, LATE_REPULSION = 0.7, 1.55, 2.0


def usual_epochs(n: int) -> int:
    return 130 if n <= 10_000 else 100


class UMAPLayout(SampledLayout):
    """Every edge acts in every epoch, by its weight, which is how often umap-learn would sample it."""

    def __init__(self, problem: Problem, epochs: int, min_dist: float, spread: float) -> None:
        super().__init__(problem, epochs)
        self.spread = spread
        self.a, self.b = fit_curve(min_dist, spread)

    def begin_from(self, affinities: Affinities, start: Tensor, is_spectral: bool) -> None:
        """`start` is in the order of the rows, and in any unit."""
        deviation = START_DEVIATION * self.spread
        seed = self.problem.seed
        if is_spectral:
            start = spectral_start(affinities, start, seed, self.shard)
        start = scaled(start[affinities.order], deviation, seed)
        self.begin(affinities, start)

    def step(self) -> None:
        if self.iteration == self._first_late_epoch:
            self.y = self.y * ENLARGEMENT
        super().step()

    def epoch(self, salt: int) -> Epoch:
        rate = FIRST_RATE * self.spread * (1 - self.iteration / self.epochs) ** 2
        return Epoch(UMAP_FORCE, self.a, self.b, 1 + self._is_late, salt, rate, momentum=0.7, memory=0.99)

    def repulsion(self) -> Tensor:
        return self._degrees * (REPULSION * (LATE_REPULSION if self._is_late else 1))

    @property
    def _first_late_epoch(self) -> int:
        """At the start of a step."""
        return EPOCHS_PER_STEP * max(1, round(GATHERING_SHARE * self.epochs / EPOCHS_PER_STEP))

    @property
    def _is_late(self) -> bool:
        return self.iteration >= self._first_late_epoch

    @functools.cached_property
    def _degrees(self) -> Tensor:
        starts, _, weights = self.edges
        return sums_between(weights, starts).float()
