"""Clusters of the reduced data, and how well they match known labels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from sklearn import metrics
from sklearn.cluster import HDBSCAN, KMeans, MiniBatchKMeans

from torchreduce.analysis.communities import leiden
from torchreduce.inputs.ids import aligned, as_labels
from torchreduce.inputs.rules import NONE, POSITIVE, integer, one_of
from torchreduce.inputs.tables import as_matrix
from torchreduce.io.parts import optional
from torchreduce.runtime.waiting import shown_if_slow

TREE_LEAVES, MOST_TREE_LEAVES = 10_000, 100_000
LEAVES_OF_A_CLUSTER = 5  # with fewer, HDBSCAN takes chance clumps for clusters
SILHOUETTE_SAMPLE = 2000
SEARCH_SAMPLE = 10_000
MOST_CLASSES = 50


@dataclass
class Clustering:
    """The result of `cluster`.

    Attributes
    ----------
    assignments
        Each row's cluster, counted from 0 with the largest first. HDBSCAN's noise has -1.
    scores
        `clusters` and `silhouette` and, if there are labels, `ari` and `nmi`.
    confusion
        The rows of each label, down, in each cluster, across. It is None without labels.
    """

    assignments: np.ndarray
    scores: dict[str, float]
    confusion: pd.DataFrame | None

    @property
    def names(self) -> pd.Categorical:
        """c0, c1 and so on, which no reader takes for numbered labels. A row in no cluster has none."""
        return pd.Categorical.from_codes(
            self.assignments, [f"c{i}" for i in range(self.assignments.max() + 1)]
        )


@shown_if_slow("Clustering")
def cluster(
    z: Any,
    k: int | None = None,
    labels: Any = None,
    *,
    method: str = "kmeans",
    min_cluster_size: int | None = None,
    resolution: float = 1.0,
    graph: Any = None,
    random_state: int = 0,
) -> Clustering:
    """Cluster the rows by "kmeans", "hierarchical" (Ward's), "hdbscan" or "leiden".

    For the first two, `k` defaults to the number of labels or, failing that, to the best silhouette from 2
    to 10. HDBSCAN's `min_cluster_size` defaults to 1% of the rows. Past 10,000 rows the tree of Ward's method
    or of HDBSCAN is built on that many, and each other row joins the nearest of them. A small
    `min_cluster_size` gets a larger sample.

    Leiden works on `graph`, the data's `NeighborGraph`, or else on the 15 nearest neighbours in `z`. So pass
    it the data, or the map with the data's graph. Raising `resolution` gives more clusters.

    The silhouette is of at most 2,000 rows of `z`.
    """
    check_clustering(method, k, min_cluster_size, resolution)
    if graph is not None and method != "leiden":
        raise ValueError(f"graph is for method='leiden', and {method!r} would ignore it.")
    z, labels = aligned(z=z, labels=labels)
    points = as_matrix(z).detach().cpu().double().numpy()
    points = points - points.mean(0)
    points /= np.abs(points).max() or 1
    names = None if labels is None else as_labels(labels, len(points))
    order = np.random.default_rng(random_state).permutation(len(points))
    if method == "leiden":
        found = leiden(points, graph, resolution, random_state)
    elif method == "hdbscan":
        found = _hdbscan(points, min_cluster_size or max(5, len(points) // 100), order)
    else:
        k = _count(points, k, names, method, order)
        found = _assign(points, k, method, order, 10 if len(points) <= SEARCH_SAMPLE else 3)
    sizes = np.bincount(found[found >= 0])
    assignments = np.r_[(-sizes).argsort(kind="stable").argsort(), -1][found]
    sample = order[assignments[order] >= 0][:SILHOUETTE_SAMPLE]
    scores = {
        "clusters": int(np.count_nonzero(sizes)),
        "silhouette": _silhouette(points[sample], assignments[sample]),
    }
    if names is None or not (known := names.notna().to_numpy()).any():
        return Clustering(assignments, scores, None)
    truth, guess = pd.factorize(names[known])[0], assignments[known]
    scores |= {
        "ari": metrics.adjusted_rand_score(truth, guess),
        "nmi": float(metrics.normalized_mutual_info_score(truth, guess)),
    }
    return Clustering(
        assignments,
        scores,
        pd.crosstab(names[known].to_numpy(), guess, rownames=["label"], colnames=["cluster"]),
    )


def check_clustering(method: Any, k: Any, min_cluster_size: Any, resolution: Any, prefix: str = "") -> None:
    one_of("kmeans", "hierarchical", "hdbscan", "leiden").check(f"{prefix}method", method)
    (NONE | integer(1)).check(f"{prefix}k", k)
    (NONE | integer(2)).check(f"{prefix}min_cluster_size", min_cluster_size)
    POSITIVE.check(f"{prefix}resolution", resolution)
    if k is not None and method in ("hdbscan", "leiden"):
        setting = "resolution" if method == "leiden" else "min_cluster_size"
        raise ValueError(
            f"{method} finds the number of clusters itself. Set {prefix}{setting}, not {prefix}k."
        )
    if method == "leiden":
        optional("igraph", "leiden")


def _count(points: np.ndarray, k: int | None, names: Any, method: str, order: np.ndarray) -> int:
    distinct = len(np.unique(points[order[:SEARCH_SAMPLE]], axis=0))
    if k is not None:
        if k > distinct:
            raise ValueError(f"k={k} is more than the {distinct} different rows.")
        return k
    if names is not None and 1 < names.nunique() <= min(MOST_CLASSES, distinct):
        return names.nunique()
    some = points[order[:SILHOUETTE_SAMPLE]]
    return max(
        range(2, min(11, distinct)),
        key=lambda k: _silhouette(some, _assign(some, k, method, order, 3)),
        default=1,
    )


def _assign(points: np.ndarray, k: int, method: str, order: np.ndarray, starts: int) -> np.ndarray:
    if method == "kmeans":
        search = KMeans if len(points) <= 10 * SEARCH_SAMPLE else MiniBatchKMeans
        return search(k, n_init=starts, random_state=int(order[0])).fit_predict(points)
    return _from_leaves(
        points,
        order[:TREE_LEAVES],
        lambda leaves: hierarchy.fcluster(hierarchy.ward(leaves), k, "maxclust") - 1,
    )


def _hdbscan(points: np.ndarray, least: int, order: np.ndarray) -> np.ndarray:
    def search(leaves: np.ndarray) -> np.ndarray:
        size = max(2, round(least * len(leaves) / len(points)))
        return HDBSCAN(size, min(size, 15, len(leaves)), copy=True).fit_predict(leaves)

    count = min(len(points), max(TREE_LEAVES, LEAVES_OF_A_CLUSTER * len(points) // least))
    if count > MOST_TREE_LEAVES:
        enough = -(-LEAVES_OF_A_CLUSTER * len(points) // MOST_TREE_LEAVES)
        raise ValueError(
            f"For {len(points):,} rows, min_cluster_size must be at least {enough}. For less, use Leiden."
        )
    return _from_leaves(points, order[:count], search)


def _from_leaves(
    points: np.ndarray, sample: np.ndarray, search: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    if len(sample) == len(points):
        return search(points)
    leaves = points[sample]
    return search(leaves)[metrics.pairwise_distances_argmin(points, leaves)]


def _silhouette(points: np.ndarray, assignments: np.ndarray) -> float:
    defined = 1 < len(np.unique(assignments)) < len(points)
    return float(metrics.silhouette_score(points, assignments)) if defined else math.nan
