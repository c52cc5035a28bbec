"""Sammon's mapping."""

from torch import Tensor

from torchreduce.methods.base import Problem
from torchreduce.methods.mds.estimator import StressMDS
from torchreduce.methods.mds.objectives import Stress
from torchreduce.methods.mds.pairs import Pairs
from torchreduce.ops.stress import sammon_weights


class Sammon(StressMDS):
    """A map that favours small dissimilarities: it minimises Σ((d - e)² / d) / Σd, the `stress_`.

    Rows with equal dissimilarities to all others share a point and keep their weight. Any other pair
    at d = 0 is left out. `StressMDS` describes the parameters.
    """

    def objective(self, pairs: Pairs, problem: Problem) -> Stress:
        return Stress(pairs, sammon=True)

    def as_stress(self, loss: float) -> float:
        return loss

    def settling_scale(self, loss: float) -> float:
        return loss / 10  # the stiff short pairs make long plateaus, past which the stress falls again

    def _placement_terms(self, d: Tensor) -> tuple[Tensor, Tensor]:
        return d, sammon_weights(d)
