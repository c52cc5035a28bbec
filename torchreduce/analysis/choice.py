"""How many components to keep."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.base import clone

from torchreduce.analysis.chance import shuffled_variances
from torchreduce.core.diagnostics import Advice, KeptDistances
from torchreduce.core.registry import name_of
from torchreduce.dissimilarities.coding import EUCLIDEAN
from torchreduce.exceptions import GaussianSourcesWarning, RankWarning
from torchreduce.inputs.parameters import check_component_count
from torchreduce.inputs.rules import integer, one_of
from torchreduce.methods import METHODS
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.principal_axes import principal_axes
from torchreduce.runtime.devices import CPU, device_of, on_best_device
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.progress import counted, showing_progress
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.warning import muted

PERMUTATIONS = 39  # the largest of them is then the 97.5th percentile
CONSENSUS_STARTS = 30
CONSENSUS_ROWS = 1000
STABLE = 0.9
CLEAR_DROP = 1.3


@dataclass
class Choice:
    """The result of `choose_k`, which `torchreduce.plot.choice` draws.

    Attributes
    ----------
    table
        The evidence, with a row for each k.
    suggestion
        The k to try first. `reason` says why.
    consensus
        For NMF, by k: how often each two rows go together.
    clusters
        For NMF, by k: the consensus tree, cut into k.
    """

    method: str
    table: pd.DataFrame
    suggestion: int
    reason: str
    consensus: dict[int, np.ndarray] = field(default_factory=dict)
    clusters: dict[int, np.ndarray] = field(default_factory=dict)
    rows: Any = None  # NMF: the rows that those two describe


@showing_progress("Choosing k")
def choose_k(x: Any, method: Any = "pca", ks: Iterable[int] | None = None, **params: Any) -> Choice:
    """Try numbers of components `ks` and suggest one.

    `method` is "pca", "nmf", "ica", one of the MDS family, "spectral", "diffusion_map" or "isomap", or an
    estimator of those kinds.
    `params` go to the estimator.
    """
    if isinstance(method, str):
        one_of(*(name for name, kind in METHODS.items() if kind.advice.choose_k_by)).check("method", method)
    model = (METHODS[method]() if isinstance(method, str) else clone(method)).set_params(**params)
    if not getattr(model, "advice", Advice()).choose_k_by:
        raise ValueError(f"choose_k has no way of choosing for the method {type(model).__name__}.")
    name = name_of(type(model))
    problem = model.check_input(x, device=device_of(x) if device_of(x).type == "cuda" else CPU)
    chooser, first, last = _CHOOSERS[model.advice.choose_k_by]
    most = min(
        len(problem.rows) - 1,
        problem.rows.shape[1] if getattr(model, "metric", "euclidean") in EUCLIDEAN else last,
    )
    ks = list(range(min(first, most), min(last, most) + 1) if ks is None else ks)
    for k in ks or [0]:
        integer(1).check("Each of ks", k)
    with full_precision(), muted(RankWarning, GaussianSourcesWarning):
        return on_best_device(
            lambda device: chooser(name, model.set_params(device=device), x, sorted(set(map(int, ks)))),
            model.device,
            device_of(x),
        )


def elbow(ks: list[int], values: Any) -> int:
    """The k farthest below the line from the first value to the last."""
    values = np.asarray(values)
    return ks[int((np.interp(ks, [ks[0], ks[-1]], values[[0, -1]]) - values).argmax())]


def _by_parallel_analysis(name: str, model: Any, given: Any, ks: list[int]) -> Choice:
    """Shuffling each column by itself keeps its variance and destroys its correlations."""
    problem = model.check_input(given)
    k = ks[-1]
    x = problem.rows
    draws = RandomStream(problem.seed, Purpose.SHUFFLED_COLUMNS)
    check_component_count(k, x.shape)
    rows = draws.subset(x.shape[0], max(500, 2 * k, 2**22 // x.shape[1]), x.device)
    sample = Centred(x.take(rows).to_dense(), model.standardize, device=problem.device)
    chance = shuffled_variances(sample, k, draws.generator.spawn(PERMUTATIONS)).max(0)
    fitted = clone(model).set_params(n_components=k).fit(given).tensors
    every = list(range(1, k + 1))
    variance, share = fitted.explained_variance_.cpu().numpy(), fitted.explained_variance_ratio_.cpu().numpy()
    above = int(
        np.cumprod(principal_axes(sample, k, seed=problem.seed).variances.cpu().numpy() > chance).sum()
    )
    table = pd.DataFrame(
        {
            "k": every,
            "variance": variance,
            "chance": chance,
            "share": share,
            "cumulative_share": share.cumsum(),
        }
    )
    found = (
        f"{'all' if above == k else 'the first'} {above} of the {k} components tried"
        if above
        else "no component"
    )
    reason = (
        f"In parallel analysis of {len(rows)} rows, {found} exceeded the variance of {PERMUTATIONS} "
        f"copies with shuffled columns. The scree plot's elbow is at {elbow(every, variance)}."
    )
    return Choice(name, table, max(1, above), reason)


def _by_consensus(name: str, model: Any, given: Any, ks: list[int]) -> Choice:
    """Brunet et al. (2004): how consistently random starts put two rows under the same component."""
    starts = CONSENSUS_STARTS if model.n_init == "auto" else model.n_init
    problem = model.check_input(given)
    check_component_count(ks[-1], problem.rows.shape)
    rows = (
        RandomStream(problem.seed, Purpose.CONSENSUS_ROWS)
        .subset(len(problem.rows), CONSENSUS_ROWS, problem.rows.device)
        .sort()
        .values
    )
    sample = problem.rows.take(rows)
    choice = Choice(name, pd.DataFrame(), 0, "", rows=rows.cpu().numpy())
    records = []
    for k in counted(ks):
        tol = 1e-5 if model.tol == "auto" else model.tol  # the groups settle long before the loss does
        candidate = clone(model).set_params(n_components=k, n_init=starts, tol=tol, random_state=problem.seed)
        components, loss = candidate.groups_in_each_start(sample)
        groups = components.cpu().numpy()
        consensus = (groups[:, :, None] == groups[:, None]).mean(0)
        gaps = squareform(1 - consensus)
        tree = hierarchy.average(gaps)
        cophenetic = hierarchy.cophenet(tree, gaps)[0] if np.ptp(gaps) else np.nan
        choice.consensus[k] = consensus
        choice.clusters[k] = hierarchy.fcluster(tree, k, "maxclust") - 1
        records.append((k, cophenetic, 4 * np.square(consensus - 0.5).mean(), loss))
    choice.table = table = pd.DataFrame(records, columns=["k", "cophenetic", "dispersion", "loss"])
    score = table.cophenetic.fillna(0)
    good = score >= score.max() - 0.005
    # One component too many keeps the cophenetic correlation high, but lowers the dispersion.
    good &= table.dispersion >= table.dispersion[good].max() - 0.05
    choice.suggestion = int(table.k[good].max())
    choice.reason = (
        f"Over {starts} starts on {len(rows)} rows, {choice.suggestion} is the largest rank whose cophenetic "
        f"correlation is within 0.005 of the best, {score.max():.3f}, and whose dispersion is "
        "within 0.05 of the best."
    )
    return choice


def _by_stability(name: str, model: Any, given: Any, ks: list[int]) -> Choice:
    rank = int(
        METHODS["pca"](ks[-1], standardize=True, device=model.device)
        .fit(given)
        .tensors.explained_variance_.count_nonzero()
    )
    records = []
    starts = 10 if model.n_init == "auto" else max(2, model.n_init)
    for k in counted([k for k in ks if k <= rank] or ks):
        fitted = clone(model).set_params(n_components=k, n_init=starts).fit(given)
        records.append(
            (
                k,
                float(fitted.stability_.mean()),
                float(fitted.stability_.min()),
                int(fitted.identifiable_.sum()),
            )
        )
    table = pd.DataFrame(records, columns=["k", "mean_stability", "least_stability", "identifiable"])
    good = table.k[(table.least_stability >= STABLE) & (table.identifiable == table.k)]
    if len(good):
        reason = f"is the most at which every source is non-Gaussian and recurs over {starts} starts."
        return Choice(name, table, int(good.max()), f"{good.max()} {reason}")
    best = int(table.k[table.mean_stability.idxmax()])
    return Choice(
        name,
        table,
        best,
        f"At no k is every source stable and non-Gaussian; {best} is the most stable on average.",
    )


def _by_misfit(name: str, model: Any, given: Any, ks: list[int]) -> Choice:
    def misfit(fitted: Any) -> float:
        return next(said.misfit for said in fitted.diagnostics() if isinstance(said, KeptDistances))

    stress = np.array([misfit(clone(model).set_params(n_components=k).fit(given)) for k in counted(ks)])
    table = pd.DataFrame({"k": ks, "stress": stress})
    small = model.advice.good_misfit
    bend = elbow(ks, stress)
    if (stress <= small).any() and (enough := ks[int((stress <= small).argmax())]) <= max(
        bend, ks[-1] * (len(ks) < 3)
    ):
        return Choice(
            name, table, enough, f"{enough} is the fewest dimensions with a stress of {small:g} or less."
        )
    return Choice(
        name, table, bend, f"The stress has its elbow at {bend}: further dimensions gain much less."
    )


def _by_eigengap(name: str, model: Any, given: Any, ks: list[int]) -> Choice:
    """An axis's strength is Isomap's eigenvalue, or the steps that a random walk takes to forget it."""
    fitted = clone(model).set_params(n_components=ks[-1]).fit(given)
    strengths = fitted.axis_strengths().cpu().numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        drops = np.r_[strengths[:-1] / strengths[1:], np.nan]
    table = pd.DataFrame(
        {"k": range(1, ks[-1] + 1), "eigenvalue": fitted.tensors.eigenvalues_.cpu().numpy(), "drop": drops}
    )
    table = table[table.k.isin(ks)].reset_index(drop=True)
    # The last wide gap counts, since a long, narrow sheet also has one after its first axis.
    wide = table[table["drop"] > max(CLEAR_DROP, table["drop"].clip(upper=1e6).max() ** 0.5)]
    if wide.empty:
        reason = f"No component is over {CLEAR_DROP:g} times as strong as the next, so keep all {ks[-1]}."
        return Choice(name, table, ks[-1], reason)
    best = wide.iloc[-1]
    reason = f"Component {best.k:.0f} is {best['drop']:.3g} times as strong as the next, the last wide gap."
    return Choice(name, table, int(best.k), reason)


# The ways that a method's `Advice` can name, and the usual first and last k to try.
_CHOOSERS: dict[str, tuple[Any, int, int]] = {
    "parallel_analysis": (_by_parallel_analysis, 1, 100),
    "consensus": (_by_consensus, 2, 6),
    "stability": (_by_stability, 2, 10),
    "eigengap": (_by_eigengap, 1, 15),
    "misfit": (_by_misfit, 1, 6),
}
