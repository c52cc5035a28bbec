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
    metric : str, default "euclidean"
        Any metric of `dissimilarity`, or "precomputed" for a square or condensed matrix.
    types : mapping or None, default None
        For metric="gower", the types of columns that should not be inferred.
    init : "classical", "random" or array of shape (n, n_components), default "classical"
        The first start, in any unit.
    n_init : int or "auto", default "auto"
        The starts. More escape local minima more surely. "auto" is 64 up to 125 rows, falling to 1 at 700,
        and 1 if `init` is an array.
    max_iter : int, default 3000
        The most iterations of a start. Raise it if a warning says that it was reached.
    tol : float, default 1e-6
        A start ends when an iteration gains less than this share. Raising it ends sooner, at a higher
        stress.
    max_pairs : int or "auto", default "auto"
        Past this many pairs, a sample of them is fitted. More are more exact, and slower. "auto" is 134
        million, or all the pairs of a precomputed matrix.
    random_state : int or None, default 0
        The seed of the fit's own generator. None draws a new one.
    device : "auto", "cpu" or a CUDA device, default "auto"
        Where to fit. "auto" is the data's own GPU, else any GPU, else the CPU.
    verbose : bool or "auto", default "auto"
        Show progress. "auto" does on a terminal or in a notebook, once a call has taken three seconds.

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
