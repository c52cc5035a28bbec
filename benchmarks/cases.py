"""The kinds of comparison: for each, who takes part and how the results are judged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from benchmarks import contenders as who
from benchmarks import measures, synthetic
from benchmarks.data import Data


@dataclass
class Case:
    x: Any
    measure: str
    judge: Callable[[Any], float]
    contenders: dict[str, Callable[..., Any]]  # ours comes first; the names of peers do not start as it does


def ours(method: str, **params: Any) -> dict[str, Callable[..., Any]]:
    return {"torchreduce": partial(who.ours, method, **params)}


def tsne(x: np.ndarray, peers: tuple[str, ...], **params: Any) -> Case:
    known: dict[str, Any] = {
        "openTSNE": who.open_tsne,
        "scikit-learn": partial(who.scikit_learn, "manifold.TSNE", n_jobs=-1),
        "scikit-learn-intelex": who.intel_tsne,
        "manifolds-rs": partial(who.manifolds, "TSNE"),
        "scranpy": partial(who.scranpy, "tsne"),
        "TorchDR (GPU)": who.torchdr_tsne,
    }
    return manifold(x, "TSNE", {name: known[name] for name in peers}, **params)


def placement(data: Data, values: np.ndarray, method: str) -> Case:
    judge = partial(measures.accuracy, labels=data.split(data.mnist.labels.astype(int)))
    return Case(
        data.split(values), "test accuracy", judge, {"torchreduce": partial(who.train_then_map, method)}
    )


def pca(x: Any, k: int) -> Case:
    peers: dict[str, Any] = {"scikit-learn": partial(who.scikit_learn, "decomposition.PCA", n_components=k)}
    if scipy.sparse.issparse(x):
        peers["scranpy"] = partial(who.scranpy, "pca", number=k)
    else:
        peers["scikit-learn-intelex"] = partial(who.intel_pca, n_components=k)
    return Case(
        x, "variance kept", lambda z: z.var(0, dtype=float).sum(), ours("PCA", n_components=k) | peers
    )


MDS = {"stress": "MetricMDS", "sammon": "Sammon", "nonmetric": "NonmetricMDS"}


def mds(x: np.ndarray, kind: str) -> Case:
    peer = partial(
        who.scikit_learn, "manifold.MDS", init="classical_mds", n_init=1, metric_mds=kind != "nonmetric"
    )
    others: dict[str, Any] = (
        {"torchreduce, to convergence in float64": who.converged_sammon}
        if kind == "sammon"
        else {"scikit-learn": peer}
    )
    if kind == "nonmetric":  # scikit-learn needs minutes for thousands of rows
        others = (others if len(x) < 1000 else {}) | {"vegan": who.vegan}
    return Case(x, "stress", partial(measures.stress, kind, x), ours(MDS[kind]) | others)


def ties(n: int) -> Case:
    fits: dict[str, Any] = {
        name: partial(_one_of, place, "NonmetricMDS")
        for place, name in enumerate(("torchreduce", "torchreduce, before rounding"))
    }
    tables = synthetic.ratings(n, 20), synthetic.unrounded_ratings(n, 20)
    return Case(tables, "stress", lambda fit: measures.stress("nonmetric", tables[fit[0]], fit[1]), fits)


def _one_of(place: int, method: str, tables: Any, device: str) -> Any:
    return place, who.ours(method, tables[place], device)


def large_mds(data: Data, kind: str) -> Case:
    x = data.some(70_000)
    part = len(x) // 14

    def judge(z: np.ndarray) -> float:
        return measures.stress(kind, x[:part], z[:part])

    return Case(
        x,
        "stress on 5,000",
        judge,
        ours(MDS[kind]) | {"torchreduce, on those 5,000 alone": partial(_first_rows, MDS[kind])},
    )


def _first_rows(method: str, x: np.ndarray, device: str) -> np.ndarray:
    return who.ours(method, x[: len(x) // 14], device)


def kernel_pca(x: np.ndarray, with_peer: bool) -> Case:
    sigma = float(np.median(pdist(x[:2000])))
    peer = partial(
        who.scikit_learn,
        "decomposition.KernelPCA",
        n_components=10,
        kernel="rbf",
        gamma=0.5 / sigma**2,
        eigen_solver="arpack",
    )
    fit = ours("KernelPCA", n_components=10, sigma=sigma)
    if not with_peer:
        return Case(x, "10th eigenvalue", lambda z: np.square(z[:, 9], dtype=float).sum(), fit)
    exact = measures.rbf_eigenvalues(x, sigma, 10)
    return Case(
        x,
        "worst eigenvalue error",
        lambda z: np.abs(np.square(z, dtype=float).sum(0) / exact - 1).max(),
        fit | {"scikit-learn": peer},
    )


def ica(x: np.ndarray) -> Case:
    peers: dict[str, Any] = {
        "FastICA": partial(who.scikit_learn, "decomposition.FastICA", n_components=x.shape[1]),
        "Picard-O": who.picard,
    }
    return Case(x, "summed contrast", measures.contrast, ours("ICA", n_components=x.shape[1]) | peers)


def nmf(x: Any, k: int, loss: str = "frobenius") -> Case:
    measure = measures.relative_error if loss == "frobenius" else measures.mean_divergence
    fits = {"torchreduce": who.our_nmf, "scikit-learn": who.their_nmf}
    return Case(
        x,
        measure.__name__.replace("_", " "),
        partial(measure, x.toarray() if scipy.sparse.issparse(x) else x),
        {name: partial(fit, k=k, loss=loss) for name, fit in fits.items()},
    )


def autoencoder(data: Data) -> Case:
    parts = data.split(data.mnist.values)
    fits: dict[str, Any] = {
        name: partial(who.train_then_restore, method, n_components=30)
        for name, method in (("torchreduce", "Autoencoder"), ("torchreduce's PCA", "PCA"))
    }
    return Case(
        parts, "test error per image", lambda restored: np.square(restored - parts[1]).sum(1).mean(), fits
    )


def parametric_mds(data: Data, kind: str) -> Case:
    train, test = data.split(data.mnist.values)
    test = test[: len(test) // 5]
    fits: dict[str, Any] = {
        "torchreduce": partial(who.train_then_map, "ParametricMap", loss=kind),
        "torchreduce's MDS of the test rows": partial(who.fit_test_rows, MDS[kind]),
    }
    return Case((train, test), "test stress", lambda maps: measures.stress(kind, test, maps[1]), fits)


def search(x: np.ndarray, k: int, metric: str = "euclidean", with_peer: bool = True) -> Case:
    rows, peers = measures.queries(len(x)), {"rinnd": who.rinnd} if with_peer else {}
    return Case(
        x,
        "true neighbours found",
        lambda found: measures.overlap(measures.neighbors(_as_points(x, metric), rows, k), found[rows]),
        {
            name: partial(find, k=k, metric=metric)
            for name, find in ({"torchreduce": who.search} | peers).items()
        },
    )


def sparse_search(x: Any, k: int, metric: str) -> Case:
    finders: dict[str, Any] = {"torchreduce": who.search, "pynndescent": who.pynndescent}
    judge = partial(measures.sparse_recall, x, metric)
    return Case(
        x,
        "true neighbours found",
        judge,
        {name: partial(find, k=k, metric=metric) for name, find in finders.items()},
    )


def standardised_pca(x: Any, k: int) -> Case:
    fits = ours("PCA", n_components=k, standardize=True) | {"brisc": partial(who.brisc_pca, k=k)}
    return Case(x, "variance kept", lambda z: z.var(0, dtype=float).sum(), fits)


def median_nmf(x: np.ndarray, k: int) -> Case:
    case = nmf(x, k)
    case.contenders["torchreduce"] = partial(who.our_median_nmf, k=k)
    return case


def _as_points(x: np.ndarray, metric: str) -> np.ndarray:
    return x / np.linalg.norm(x, axis=1, keepdims=True) if metric == "cosine" else x


def umap(x: np.ndarray, peers: tuple[str, ...]) -> Case:
    known: dict[str, Any] = {
        "umap-learn": who.umap_learn,
        "manifolds-rs": partial(who.manifolds, "UMAP", min_dist=0.1),
        "scranpy": partial(who.scranpy, "umap", parallel_optimization=True),
    }
    return manifold(x, "UMAP", {name: known[name] for name in peers})


def pacmap(x: np.ndarray) -> Case:
    peers: dict[str, Any] = {"brisc": who.brisc_pacmap, "pacmap": who.pacmap}
    return manifold(x, "PaCMAP", peers)


def manifold(x: np.ndarray, method: str, peers: dict[str, Any], **params: Any) -> Case:
    return Case(x, "recall", partial(measures.recall, x), ours(method, **params) | peers)


def spectral(x: np.ndarray) -> Case:
    peer = partial(
        who.scikit_learn, "manifold.SpectralEmbedding", n_neighbors=15, eigen_solver="lobpcg", n_jobs=-1
    )
    return manifold(x, "SpectralEmbedding", {"scikit-learn": peer})


def isomap_landmarks(x: np.ndarray) -> Case:
    exact = pdist(who.ours("Isomap", x, "cpu"))
    fit = ours("Isomap", landmarks=min(1000, len(x) // 5))
    return Case(x, "correlation with the exact map", lambda z: np.corrcoef(pdist(z), exact)[0, 1], fit)


def phate_tree(n: int) -> Case:
    (x, paths), rows = synthetic.branching_tree(n, 60), np.arange(0, n, 1 + n // 1000)
    fits: dict[str, Any] = ours("PHATE") | {"phate": who.phate}
    return Case(
        x, "rank correlation with the tree", lambda z: spearmanr(pdist(z[rows]), paths(rows))[0], fits
    )


def pairs(x: Any, metric: str) -> Case:
    fits: dict[str, Any] = {"torchreduce": partial(who.our_pairs, metric=metric)}
    if metric == "gower":
        fits["gower"] = who.their_gower
    else:
        fits["scikit-learn" if metric == "euclidean" else "SciPy"] = partial(who.their_pairs, metric=metric)
    return Case(x, "mean", lambda d: d.mean(dtype=float), fits)


def csv(path: str) -> Case:
    return Case(path, "cells", np.prod, {"torchreduce": who.our_csv, "pandas": who.their_csv})


def choose_k(x: np.ndarray) -> Case:
    return Case(x, "k", float, {"torchreduce": who.choose_k})


def counts(data: Data) -> Case:
    fits: dict[str, Any] = {"torchreduce": who.our_counts, "scanpy": who.scanpy_counts}
    return Case(data.tenx_file(), "variance kept", lambda z: z.var(0, dtype=float).sum(), fits)
