"""The everyday jobs of the metrics, the losses, the neighbour search, preprocessing and the analyses."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse.csgraph
import torch
from scipy.optimize import isotonic_regression
from scipy.spatial.distance import pdist, squareform
from sklearn import cluster, manifold, metrics, neighbors, preprocessing

import torchreduce as tr
from benchmarks import synthetic
from benchmarks.everyday.job import WITH_RESTARTS, Job
from benchmarks.everyday.tables import Tables
from torchreduce.dissimilarities.coding import METRICS

pairwise = partial(metrics.pairwise_distances, n_jobs=1)
PEER_METRICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "euclidean": pairwise,
    "cosine": partial(pairwise, metric="cosine"),
    "euclidean_sd": lambda x: pairwise(x / x.std(0, ddof=1).clip(1e-30)),
    "euclidean_range": lambda x: pairwise(x / np.ptp(x, axis=0).clip(1e-30)),
    "hellinger": lambda x: pairwise(np.sqrt(x / x.sum(1, keepdims=True))),
    "chisquare": lambda x: pairwise(x / x.sum(1, keepdims=True) * np.sqrt(x.sum() / x.sum(0).clip(1e-30))),
    "aitchison": lambda x: pairwise(np.log1p(x) - np.log1p(x).mean(1, keepdims=True)),
    "manhattan": lambda x: squareform(pdist(x, "cityblock")),
    "correlation": lambda x: squareform(pdist(x, "correlation")),
    "braycurtis": lambda x: squareform(pdist(x, "braycurtis")),
    "jaccard": lambda x: squareform(pdist(x > 0, "jaccard")),
    "czekanowski": lambda x: squareform(pdist(x > 0, "dice")),
    "hamming": lambda x: squareform(pdist(x, "hamming")),
    "matching": lambda x: squareform(pdist(x, "hamming")),
    "gower": lambda x: squareform(pdist(x / np.ptp(x, axis=0).clip(1e-30), "cityblock")) / x.shape[1],
}


def dissimilarities(metric: str, tables: Tables) -> Iterator[Job]:
    def make(n: int, p: int, seed: int) -> np.ndarray:
        return synthetic.counts(n, p, seed, density=0.5).toarray()

    for table, x in tables.each(metric, "tiny medium wide", make):
        ours = partial(tr.dissimilarity, x, metric=metric, device=tables.device)
        yield Job(table, ours, partial(PEER_METRICS[metric], x), lambda d: d.mean(dtype=float))


def _plain_stress(z: torch.Tensor, x: torch.Tensor, sammon: bool = False) -> torch.Tensor:
    d = torch.pdist(x)
    weights = 1 / d if sammon else 1
    return (weights * (torch.pdist(z) - d).square()).sum() / (weights * d.square()).sum()


PEER_LOSSES = {"StressLoss": _plain_stress, "SammonLoss": partial(_plain_stress, sammon=True)}


def losses(name: str, tables: Tables) -> Iterator[Job]:
    """Forward and backward, beside the formula as a user would write it."""

    def step(loss: Any, x: torch.Tensor) -> float:
        z = x[:, :2].clone().requires_grad_()
        value = loss(z) if name == "NegentropyLoss" else loss(z, x)
        value.backward()
        return value.item()

    for table, x in tables.each(name, "tiny small medium wide"):
        batch, peer = torch.as_tensor(x, device=tables.device), PEER_LOSSES.get(name)
        ours = partial(step, getattr(tr.losses, name)(), batch)
        yield Job(table, ours, partial(step, peer, batch) if peer else None, float)


def search(tables: Tables) -> Iterator[Job]:
    for table, x in tables.each("neighbors", "tiny small medium wide large sparse mammoth.npy pbmc.h5ad"):
        yield Job(
            table,
            lambda x=x: tr.neighbors(x, 15, device=tables.device).distances,  # type: ignore[misc]
            lambda x=x: neighbors.NearestNeighbors(n_neighbors=15, n_jobs=-1).fit(x).kneighbors()[0],  # type: ignore[misc]
            np.mean,
        )


def standardising(tables: Tables) -> Iterator[Job]:
    for table, x in tables.each("Preprocess", "tiny medium wide large"):
        ours, theirs = tr.Preprocess(standardize=True), preprocessing.StandardScaler()
        yield Job(table, partial(ours.fit_transform, x), partial(theirs.fit_transform, x), np.std)


def _their_quality(x: np.ndarray, z: np.ndarray) -> dict[str, float]:
    trust, continuity = (manifold.trustworthiness(*pair, n_neighbors=10) for pair in ((x, z), (z, x)))
    correlation = scipy.stats.spearmanr(pdist(x[:1000]), pdist(z[:1000]))[0]
    return {"trustworthiness": trust, "continuity": continuity, "distance_correlation": correlation}


def _their_shepard(x: np.ndarray, z: np.ndarray) -> Any:
    d, e = pdist(x[:500]), pdist(z[:500])
    order = np.lexsort((e, d))
    return d[order], e[order], isotonic_regression(e[order]).x


def _their_point_stress(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    errors = np.square(pairwise(x) - pairwise(z)).sum(1)
    return errors / errors.sum()


def _their_trees(x: np.ndarray, z: np.ndarray) -> Any:
    return [scipy.sparse.csgraph.minimum_spanning_tree(pairwise(points)) for points in (x, z)]


def _their_clusters(x: np.ndarray, z: np.ndarray) -> float:
    found = cluster.KMeans(10, n_init=10, random_state=0).fit_predict(z)
    return metrics.silhouette_score(z[:2000], found[:2000])


ANALYSES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "quality": (tr.analysis.quality, _their_quality),
    "shepard": (tr.analysis.shepard, _their_shepard),
    "point_stress": (tr.analysis.point_stress, _their_point_stress),
    "spanning_tree": (tr.analysis.spanning_tree, _their_trees),
    "cluster": (lambda x, z: tr.analysis.cluster(z, 10), _their_clusters),
}


def analyses(name: str, tables: Tables) -> Iterator[Job]:
    ours, theirs = ANALYSES[name]
    for table, x in tables.each(
        name, "tiny medium wide" if name == "spanning_tree" else "tiny medium wide large"
    ):
        z = tr.PCA().fit_transform(x)
        peer = partial(theirs, x, z) if len(x) < 10_000 or name == "cluster" else None  # they hold all pairs
        job = Job(table, partial(ours, x, z), peer)
        yield job._replace(quick_enough=WITH_RESTARTS) if name == "cluster" else job


def choices(method: str, kinds: str, tables: Tables) -> Iterator[Job]:
    for table, x in tables.each(f"choose_k {method}", kinds):
        ours = partial(tr.analysis.choose_k, abs(x), method, device=tables.device)
        yield Job(table, ours, judge=lambda choice: choice.suggestion)


CHOICES = {
    "pca": "tiny medium wide large",
    "nmf": "tiny small",
    "ica": "tiny small",
    "metric_mds": "tiny small",
}
GROUPS: dict[str, Callable[[Tables], Iterator[Job]]] = {
    **{f"dissimilarity, {metric}": partial(dissimilarities, metric) for metric in METRICS},
    **{name: partial(losses, name) for name in tr.losses.__all__},
    "neighbors": search,
    "Preprocess": standardising,
    **{name: partial(analyses, name) for name in ANALYSES},
    **{f"choose_k, {method}": partial(choices, method, kinds) for method, kinds in CHOICES.items()},
}
