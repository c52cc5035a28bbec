"""Metric multidimensional scaling."""

from torchreduce.core.diagnostics import Wording
from torchreduce.methods.stress.estimator import StressMDS
from torchreduce.methods.stress.objective import Stress


class MetricMDS(StressMDS):
    """Metric multidimensional scaling: a map whose distances e match the dissimilarities d.

    It minimises Σ(d - e)².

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
        √(Σ(d - e)² / Σd²).
    stress_is_estimate_ : bool
        Whether `stress_` comes from a fresh sample of the pairs.
    n_iter_ : int
        The iterations of the start that was kept.

    Notes
    -----
    `fit(X, weights=w)` gives each pair a weight, as a square or condensed matrix. A dissimilarity of NaN is
    left out.
    """

    wording = Wording("Metric MDS", "MDS")
    objective = Stress
