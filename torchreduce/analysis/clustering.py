"""Clusters of the reduced data, and how well they match known labels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from sklearn import metrics
from sklearn.cluster import KMeans, MiniBatchKMeans

from torchreduce.inputs.ids import aligned, as_labels
from torchreduce.inputs.parameters import NONE, integer, one_of
from torchreduce.inputs.tables import as_matrix

MOST_TREE_LEAVES = 10_000
SILHOUETTE_SAMPLE = 2000
SEARCH_SAMPLE = 10_000
MOST_CLASSES = 50


@dataclass
class Clustering:
    assignments: np.ndarray  # from 0, largest cluster first
    scores: dict[str, float]  # clusters, silhouette and, with labels, ari and nmi
    confusion: pd.DataFrame | None  # labels down, clusters across


def cluster(
    z: Any, k: int | None = None, labels: Any = None, *, method: str = "kmeans", random_state: int = 0
) -> Clustering:
    """Cluster the rows by "kmeans" or by "hierarchical" (Ward's) clustering.

    `k` defaults to the number of labels or, failing that, to the best silhouette from 2 to 10. The
    silhouette is of at most 2,000 rows. Past 10,000 rows the tree is built on that many, and each
    other row joins the nearest of them.
    """
    one_of("kmeans", "hierarchical").check("method", method)
    (NONE | integer(1)).check("k", k)
    z, labels = aligned(z=z, labels=labels)
    points = as_matrix(z).detach().cpu().double().numpy()
    points = points - points.mean(0)
    points /= np.abs(points).max() or 1
    names = None if labels is None else as_labels(labels, len(points))
    order = np.random.default_rng(random_state).permutation(len(points))
    distinct = len(np.unique(points[order[:SEARCH_SAMPLE]], axis=0))
    if k is not None and k > distinct:
        raise ValueError(f"k={k} is more than the {distinct} different rows.")
    if k is None and names is not None and 1 < names.nunique() <= min(MOST_CLASSES, distinct):
        k = names.nunique()
    if k is None:
        some = points[order[:SILHOUETTE_SAMPLE]]
        k = max(
            range(2, min(11, distinct)),
            key=lambda k: _silhouette(some, _assign(some, k, method, order, 3)),
            default=1,
        )
    found = _assign(points, k, method, order, 10 if len(points) <= SEARCH_SAMPLE else 3)
    assignments = (-np.bincount(found)).argsort(kind="stable").argsort()[found]
    sample = order[:SILHOUETTE_SAMPLE]
    scores = {"clusters": k, "silhouette": _silhouette(points[sample], assignments[sample])}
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


def _assign(points: np.ndarray, k: int, method: str, order: np.ndarray, starts: int) -> np.ndarray:
    if method == "kmeans":
        search = KMeans if len(points) <= 10 * SEARCH_SAMPLE else MiniBatchKMeans
        return search(k, n_init=starts, random_state=int(order[0])).fit_predict(points)
    leaves = points if len(points) <= MOST_TREE_LEAVES else points[order[:MOST_TREE_LEAVES]]
    found = hierarchy.fcluster(hierarchy.ward(leaves), k, "maxclust") - 1
    return found if leaves is points else found[metrics.pairwise_distances_argmin(points, leaves)]


def _silhouette(points: np.ndarray, assignments: np.ndarray) -> float:
    defined = 1 < len(np.unique(assignments)) < len(points)
    return float(metrics.silhouette_score(points, assignments)) if defined else math.nan
