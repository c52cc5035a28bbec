"""Quality figures, computed the same way for every contender and without torchreduce."""

from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh
from scipy.spatial import Delaunay
from scipy.spatial.distance import pdist
from scipy.special import kl_div
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

GAUSSIAN_LOGCOSH = 0.374567207491438
MOST_QUERIES = 70_000
ISLAND_RADIUS, TORN_LENGTH = 0.04, 0.1  # of a map's width


def neighbors(x: np.ndarray, rows: np.ndarray, k: int) -> np.ndarray:
    return NearestNeighbors(n_neighbors=k + 1).fit(x).kneighbors(x[rows], return_distance=False)[:, 1:]


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    return float((first[:, :, None] == second[:, None]).any(2).mean())


def queries(n: int, most: int = MOST_QUERIES) -> np.ndarray:
    return np.arange(n) if n <= most else np.arange(0, n, n // 2000)


def recall(x: np.ndarray, z: np.ndarray, most_queries: int = MOST_QUERIES) -> float:
    """The share of each row's 10 nearest neighbours in the data that are among its 10 nearest on the map."""
    return overlap(*(neighbors(points, queries(len(x), most_queries), 10) for points in (x, z)))


def sparse_recall(x: Any, metric: str, found: np.ndarray) -> float:
    """For rows of unit length by cosine, or of ones by Jaccard. Any of several tied rows is right."""
    shares = []
    for row in queries(x.shape[0], 2000)[::4]:
        likeness = x @ x[[row]].toarray()[0].astype(float)
        if metric == "jaccard":
            likeness /= (sizes := np.diff(x.indptr)) + sizes[row] - likeness
        least = np.partition(likeness, -found.shape[1] - 1)[-found.shape[1] - 1]
        shares.append((likeness[found[row]] >= least - 1e-6).mean())
    return float(np.mean(shares))


def islands(z: np.ndarray) -> int:
    """The connected pieces of a flat map. Delaunay's edges include the shortest link between any two."""
    points = np.unique(z.astype(float) / np.ptp(z, axis=0).max(), axis=0)
    starts, others = Delaunay(points, qhull_options="QJ").vertex_neighbor_vertices
    lengths = np.linalg.norm(points.repeat(np.diff(starts), 0) - points[others], axis=1)
    links = csr_array((lengths <= ISLAND_RADIUS, others, starts))
    links.eliminate_zeros()
    return connected_components(links)[0]


def torn_edges(x: np.ndarray, z: np.ndarray) -> float:
    """The share of each row's 10 nearest neighbours that are drawn over a tenth of the map's width away."""
    rows = queries(len(x))
    lengths = np.linalg.norm(z[rows, None] - z[neighbors(x, rows, 10)], axis=2)
    return float((lengths > TORN_LENGTH * np.ptp(z, axis=0).max()).mean())


def accuracy(maps: Any, labels: Any) -> float:
    """Of the 10 nearest training rows' vote, on the test rows."""
    return KNeighborsClassifier(10).fit(maps[0], labels[0]).score(maps[1], labels[1])


def stress(kind: str, x: np.ndarray, z: np.ndarray) -> float:
    d, e = pdist(x.astype(float)), pdist(z.astype(float))
    if kind == "sammon":
        return ((d - e)[d > 0] ** 2 / d[d > 0]).sum() / d.sum()
    if kind == "nonmetric":
        e = e[np.lexsort((e, d))]
        return float(np.linalg.norm(e - isotonic_regression(e).x) / np.linalg.norm(e))
    return float(np.linalg.norm(d - e) / np.linalg.norm(d))


def rbf_eigenvalues(x: np.ndarray, sigma: float, k: int) -> np.ndarray:
    kernel = rbf_kernel(x.astype(float), gamma=0.5 / sigma**2)
    for axis in (0, 1):
        kernel -= kernel.mean(axis, keepdims=True)
    return np.sort(eigsh(kernel, k, return_eigenvectors=False))[::-1]


def relative_error(x: np.ndarray, factors: Any) -> float:
    return float(
        np.linalg.norm((x - factors[0] @ factors[1]).astype(float)) / np.linalg.norm(x.astype(float))
    )


def mean_divergence(x: np.ndarray, factors: Any) -> float:
    return kl_div(x, (factors[0] @ factors[1]).astype(float).clip(1e-30)).mean()


def contrast(sources: np.ndarray) -> float:
    standard = (sources - sources.mean(0, dtype=float)) / sources.std(0, dtype=float)
    return np.abs(np.log(np.cosh(standard)).mean(0) - GAUSSIAN_LOGCOSH).sum()


def purity(z: np.ndarray, labels: Any, k: int = 30, among: np.ndarray | None = None) -> float:
    """The share of a row's nearest that have its label, over at most 5,000 of the rows or those `among`."""
    codes = np.unique(np.asarray(labels), return_inverse=True)[1]
    rows = np.random.default_rng(0).permutation(len(z) if among is None else np.flatnonzero(among))[:5000]
    near = neighbors(z, rows, k)
    return float((codes[near] == codes[rows, None]).mean())


def mixing(z: np.ndarray, batch: np.ndarray) -> float:
    """The share of a row's 30 nearest that are of other batches, over the share that chance would give."""
    shares = np.unique(batch, return_counts=True)[1] / len(batch)
    return float((1 - purity(z, batch)) / (1 - shares @ shares))
