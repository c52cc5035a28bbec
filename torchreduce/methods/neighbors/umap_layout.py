"""UMAP's last stage: the settings of each epoch."""

import functools
from typing import NamedTuple

from torch import Tensor

from torchreduce.core.solver import Problem
from torchreduce.graph.affinities import Affinities
from torchreduce.graph.closeness import REPULSION, fit_curve
from torchreduce.methods.neighbors.sampled_layout import EPOCHS_PER_STEP, SampledLayout
from torchreduce.methods.neighbors.starts import scaled
from torchreduce.ops.algebra.sparse import sums_between
from torchreduce.ops.layout.sampled_forces import UMAP_FORCE, Epoch

START_DEVIATION = 4.0  # from a wider start, a sheet tears as it settles
FIRST_RATE = 1.5


class Phase(NamedTuple):
    start: float  # as a share of the epochs
    repulsion: float  # times the usual one
    runs: int  # of negative samples, for each point and epoch
    enlargement: float = 1.0  # of the map, as the phase starts


# Under a weak repulsion, the parts of a cluster can pass through other clusters to join up. Once the steps
# are too short to tear anything, the map is enlarged, so that each point has room beside its very nearest.
PHASES = Phase(0, 0.2, 1), Phase(0.4, 1, 1), Phase(0.7, 2, 2, enlargement=1.55)


def usual_epochs(n: int, n_components: int) -> int:
    """On a line, points can pass each other only slowly."""
    return (130 if n <= 10_000 else 100) * (3 if n_components == 1 else 1)


def umap_epoch(a: float, b: float, runs: int, salt: int, rate: float) -> Epoch:
    return Epoch(UMAP_FORCE, a, b, runs, salt, rate, momentum=0.7, memory=0.99)


class UMAPLayout(SampledLayout):
    """Every edge acts in every epoch, by its weight, which is how often umap-learn would sample it."""

    def __init__(self, problem: Problem, epochs: int, min_dist: float, spread: float) -> None:
        super().__init__(problem, epochs)
        self.spread = spread
        self.a, self.b = fit_curve(min_dist, spread)

    def begin_from(self, affinities: Affinities, start: Tensor) -> None:
        """`start` is in the order of the rows, and in any unit."""
        self.begin(
            affinities, scaled(start[affinities.order], START_DEVIATION * self.spread, self.problem.seed)
        )

    def step(self) -> None:
        if (phase := self._phase_at(self.iteration)) != self._phase_at(self.iteration - 1):
            self.y = self.y * phase.enlargement
        super().step()

    def epoch(self, salt: int) -> Epoch:
        rate = FIRST_RATE * self.spread * (1 - self.iteration / self.epochs) ** 2
        runs = self._phase_at(self.iteration).runs
        return umap_epoch(self.a, self.b, runs, salt, rate)

    def repulsion(self) -> Tensor:
        return self._degrees * (REPULSION * self._phase_at(self.iteration).repulsion)

    def _phase_at(self, iteration: int) -> Phase:
        """A phase lasts for whole steps, and is the one that holds their middle."""
        first = max(0, iteration) // EPOCHS_PER_STEP * EPOCHS_PER_STEP
        middle = (first + min(first + EPOCHS_PER_STEP, self.epochs)) / 2
        return max(phase for phase in PHASES if phase.start * self.epochs <= middle)

    @functools.cached_property
    def _degrees(self) -> Tensor:
        starts, _, weights = self.edges
        return sums_between(weights, starts).float()
