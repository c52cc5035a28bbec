"""UMAP's last stage: the settings of each epoch."""

from torch import Tensor

from torchreduce.core.solver import Problem
from torchreduce.graph.affinities import Affinities
from torchreduce.graph.closeness import REPULSION, fit_curve
from torchreduce.methods.neighbors.sampled_layout import SampledLayout
from torchreduce.methods.neighbors.starts import scaled, spectral_start
from torchreduce.ops.algebra.sparse import sums_between
from torchreduce.ops.layout.sampled_forces import UMAP_FORCE, Epoch

RUNS = 2  # of negative samples, for each point and epoch
# About the size of the finished map. From a wider start, or by longer steps, a sheet tears as it settles.
START_DEVIATION = 4.0
FIRST_RATE = 0.6


def usual_epochs(n: int) -> int:
    return 200 if n <= 10_000 else 160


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

    def epoch(self, salt: int) -> Epoch:
        rate = FIRST_RATE * self.spread * (1 - self.iteration / self.epochs) ** 1.5
        return Epoch(UMAP_FORCE, self.a, self.b, RUNS, salt, rate, momentum=0.7, memory=0.9)

    def repulsion(self) -> Tensor:
        starts, _, weights = self.edges
        return REPULSION * sums_between(weights, starts).float()
