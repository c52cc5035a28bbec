"""Sammon's mapping."""

from torch import Tensor

from torchreduce.core.diagnostics import Advice, Wording
from torchreduce.methods.stress.estimator import StressMDS
from torchreduce.methods.stress.objective import Stress
from torchreduce.ops.pairs.stress import sammon_weights


class SammonStress(Stress):
    """Σ((d - e)² / d) / Σd: the plain stress with each pair's weight divided by d."""

    name = "sammon"

    def reported(self, loss: float) -> float:
        return loss

    def settling_scale(self, loss: float) -> float:
        return loss / 10  # the stiff short pairs make long plateaus, past which the stress falls again


class Sammon(StressMDS):
    """Sammon's mapping: a map whose distances e match the dissimilarities d, the small ones above all.

    It minimises Σ((d - e)² / d) / Σd. Rows with equal dissimilarities to all others share a point and keep
    their weight. Any other pair at d = 0 is left out.

    Parameters
    ----------
    n_components : int, default 2
        The dimensions of the map. More lower the stress.
    metric
    types
    init
    n_init
    max_iter
    tol
    max_pairs
    random_state
    device
    verbose

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The map, centred and turned to its principal axes.
    stress_ : float
        Σ((d - e)² / d) / Σd.
    stress_is_estimate_ : bool
        Whether `stress_` comes from a fresh sample of the pairs.
    n_iter_ : int
        The iterations of the start that was kept.

    Notes
    -----
    `fit(X, weights=w)` gives each pair a weight, as a square or condensed matrix. A dissimilarity of NaN is
    left out.
    """

    wording = Wording("Sammon's mapping", "Sammon")
    objective = SammonStress
    advice = Advice(choose_k_by="misfit", good_misfit=0.05**2)

    def _placement_terms(self, d: Tensor) -> tuple[Tensor, Tensor]:
        return d, sammon_weights(d)
