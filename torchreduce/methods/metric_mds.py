"""Metric multidimensional scaling."""

from torchreduce.methods.base import Problem
from torchreduce.methods.mds.estimator import StressMDS
from torchreduce.methods.mds.objectives import Stress
from torchreduce.methods.mds.pairs import Pairs


class MetricMDS(StressMDS):
    """A map whose distances e match the dissimilarities d: it minimises Σ(d - e)².

    `stress_` is √(Σ(d - e)² / Σd²). `StressMDS` describes the parameters.
    """

    def objective(self, pairs: Pairs, problem: Problem) -> Stress:
        return Stress(pairs)
