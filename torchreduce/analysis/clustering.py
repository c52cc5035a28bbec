"""Clusters of the reduced data, and how well they match known labels."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from sklearn import metrics
from sklearn.cluster import HDBSCAN, KMeans, MiniBatchKMeans
from sklearn.neighbors import NearestNeighbors

from torchreduce.analysis.communities import leiden
from torchreduce.analysis.islands import islands_on
from torchreduce.inputs.ids import aligned, are_classes, as_labels, ids_of
from torchreduce.inputs.rules import NONE, POSITIVE, integer, one_of
from torchreduce.inputs.tables import as_matrix, check_columns
from torchreduce.io.parts import optional
from torchreduce.runtime.progress import showing_progress

TREE_LEAVES = 10_000
MOST_TREE_LEAVES = 100_000
LEAVES_OF_A_CLUSTER = 5  # with fewer, HDBSCAN takes chance clumps for clusters
SILHOUETTE_SAMPLE = 2000
SEARCH_SAMPLE = 10_000


@dataclass
class Landmarks:
    """A row joins the cluster of the nearest of the `points`, if it is within that point's reach."""

    points: np.ndarray
    clusters: np.ndarray
    reaches: np.ndarray

    @classmethod
    def without_limit(cls, points: np.ndarray, clusters: np.ndarray) -> "Landmarks":
        return cls(points, clusters, np.full(len(points), np.inf))

    def assign(self, rows: np.ndarray) -> np.ndarray:
        origin, unit = _origin_and_unit(self.points)
        search = NearestNeighbors(n_neighbors=1).fit((self.points - origin) / unit)
        gaps, nearest = (part[:, 0] for part in search.kneighbors((rows - origin) / unit))
        return np.where(gaps <= self.reaches[nearest] / unit + 1e-6, self.clusters[nearest], -1)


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
    landmarks
        What `predict` goes by: the centres of k-means, and otherwise rows of the map.
    """

    assignments: np.ndarray
    scores: dict[str, float]
    confusion: pd.DataFrame | None
    landmarks: Landmarks

    @classmethod
    def of(
        cls, z: np.ndarray, assignments: np.ndarray, landmarks: Landmarks, labels: Any, seed: int
    ) -> "Clustering":
        """Score the assignments of the rows of `z`."""
        order = np.random.default_rng(seed).permutation(len(z))
        sample = order[assignments[order] >= 0][:SILHOUETTE_SAMPLE]
        origin, unit = _origin_and_unit(z)
        scores = {
            "clusters": len(np.unique(assignments[assignments >= 0])),
            "silhouette": _silhouette((z[sample] - origin) / unit, assignments[sample]),
        }
        names = None if labels is None else as_labels(labels, len(z))
        if names is None or not (known := names.notna().to_numpy()).any():
            return cls(assignments, scores, None, landmarks)
        truth = pd.factorize(names[known])[0]
        guess = assignments[known]
        scores["ari"] = metrics.adjusted_rand_score(truth, guess)
        scores["nmi"] = float(metrics.normalized_mutual_info_score(truth, guess))
        confusion = pd.crosstab(names[known].to_numpy(), guess, rownames=["label"], colnames=["cluster"])
        return cls(assignments, scores, confusion, landmarks)

    @property
    def names(self) -> pd.Categorical:
        """c0, c1 and so on, which no reader takes for numbered labels. A row in no cluster has none."""
        count = max(self.assignments.max(), self.landmarks.clusters.max()) + 1
        return pd.Categorical.from_codes(self.assignments, [f"c{i}" for i in range(count)])

    def predict(self, z: Any) -> np.ndarray:
        """The cluster of each new row of the same map, or -1 where HDBSCAN would call it noise."""
        points = _as_points(z)
        check_columns(None, points.shape[1], None, self.landmarks.points.shape[1], "the clustering")
        return self.landmarks.assign(points)


@showing_progress("Clustering")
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

    For the first two, `k` defaults to the number of labels or, failing that, to the best silhouette among 2
    to 10 and the number of islands. HDBSCAN's `min_cluster_size` defaults to 1% of the rows. Past 10,000 rows
    the tree of Ward's method or of HDBSCAN is built on that many, and each other row joins the nearest of
    them. For HDBSCAN it must be as near as the cluster's own rows are, and a small `min_cluster_size` gets a
    larger sample.

    Leiden works on `graph`, the data's `NeighborGraph`, or else on the 15 nearest neighbours in `z`. So pass
    it the data, or the map with the data's graph. Raising `resolution` gives more clusters.

    The silhouette is of at most 2,000 rows of `z`.
    """
    check_clustering(method, k, min_cluster_size, resolution)
    if graph is not None and method != "leiden":
        raise ValueError(f"graph is for method='leiden', and {method!r} would ignore it.")
    z, labels = aligned(z=z, labels=labels)
    given = _as_points(z)
    origin, unit = _origin_and_unit(given)
    points = (given - origin) / unit
    order = np.random.default_rng(random_state).permutation(len(given))
    if method == "leiden":
        found = leiden(given, graph, resolution, random_state, ids_of(z))
        landmarks = Landmarks.without_limit(points, found)
    else:
        if method == "hdbscan":
            landmarks = _hdbscan(points, min_cluster_size or max(5, len(points) // 100), order)
        else:
            k = _count(points, k, None if labels is None else as_labels(labels, len(points)), method, order)
            landmarks = _partition(points, k, method, order, 10 if len(points) <= SEARCH_SAMPLE else 3)
        found = landmarks.assign(points)
    sizes = np.bincount(found[found >= 0], minlength=landmarks.clusters.max() + 1)
    by_size = np.r_[(-sizes).argsort(kind="stable").argsort(), -1]
    landmarks = Landmarks(
        landmarks.points * unit + origin, by_size[landmarks.clusters], landmarks.reaches * unit
    )
    return Clustering.of(given, by_size[found], landmarks, labels, random_state)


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


def _as_points(z: Any) -> np.ndarray:
    return as_matrix(z).detach().cpu().double().numpy()


def _origin_and_unit(points: np.ndarray) -> tuple[np.ndarray, float]:
    origin = points.mean(0)
    return origin, np.abs(points - origin).max() or 1


def _count(points: np.ndarray, k: int | None, names: Any, method: str, order: np.ndarray) -> int:
    distinct = len(np.unique(points[order[:SEARCH_SAMPLE]], axis=0))
    if k is not None:
        if k > distinct:
            raise ValueError(f"k={k} is more than the {distinct} different rows.")
        return k
    count = 0 if names is None else names.nunique()
    if 1 < count <= distinct and are_classes(names):
        return count
    some = points[order[:SILHOUETTE_SAMPLE]]
    islands = islands_on(points, order[:SILHOUETTE_SAMPLE]).max() + 1
    best = max(
        (k for k in sorted({*range(2, 11), islands}) if 1 < k < distinct),
        key=lambda k: _silhouette(some, _partition(some, k, method, order, 3).assign(some)),
        default=min(distinct, 2) if len(points) > 2 else 1,
    )
    if count > 1:
        message = f"The {count:,} labels are too many to be clusters, so k={best} comes from the silhouette."
        warnings.warn(message, UserWarning, stacklevel=1)
    return int(best)


def _partition(points: np.ndarray, k: int, method: str, order: np.ndarray, starts: int) -> Landmarks:
    if method == "kmeans":
        search = KMeans if len(points) <= 10 * SEARCH_SAMPLE else MiniBatchKMeans
        centres = search(k, n_init=starts, random_state=int(order[0])).fit(points).cluster_centers_
        return Landmarks.without_limit(centres, np.arange(k))
    leaves = _leaves(points, order, TREE_LEAVES)
    return Landmarks.without_limit(leaves, hierarchy.fcluster(hierarchy.ward(leaves), k, "maxclust") - 1)


def _hdbscan(points: np.ndarray, least: int, order: np.ndarray) -> Landmarks:
    count = min(len(points), max(TREE_LEAVES, LEAVES_OF_A_CLUSTER * len(points) // least))
    if count > MOST_TREE_LEAVES:
        enough = -(-LEAVES_OF_A_CLUSTER * len(points) // MOST_TREE_LEAVES)
        raise ValueError(
            f"For {len(points):,} rows, min_cluster_size must be at least {enough}. For less, use Leiden."
        )
    leaves = _leaves(points, order, count)
    size = max(2, round(least * count / len(points)))
    neighbors = min(size, 15, count)
    clusters = HDBSCAN(size, neighbors, copy=True).fit_predict(leaves)
    cores = NearestNeighbors(n_neighbors=neighbors).fit(leaves).kneighbors(leaves)[0][:, -1]
    # The rows that the sample missed reach farther into a cluster's tail than its own did.
    return Landmarks(leaves, clusters, 2 * pd.Series(cores).groupby(clusters).transform("max").to_numpy())


def _leaves(points: np.ndarray, order: np.ndarray, most: int) -> np.ndarray:
    return points if len(points) <= most else points[order[:most]]


def _silhouette(points: np.ndarray, assignments: np.ndarray) -> float:
    defined = 1 < len(np.unique(assignments)) < len(points)
    return float(metrics.silhouette_score(points, assignments)) if defined else math.nan
