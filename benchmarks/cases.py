"""The benchmarks: for each, the data, who takes part, and how the results are judged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits

from benchmarks import contenders as who
from benchmarks import measures, synthetic
from benchmarks.data import Data


@dataclass
class Case:
    x: Any
    measure: str
    judge: Callable[[Any], float]
    contenders: dict[str, Callable[..., Any]]  # ours comes first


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
    return Case(
        x,
        "recall",
        partial(measures.recall, x),
        ours("TSNE", **params) | {name: known[name] for name in peers},
    )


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
        {"converged float64": who.converged_sammon} if kind == "sammon" else {"scikit-learn": peer}
    )
    if kind == "nonmetric":  # scikit-learn needs minutes for thousands of rows
        others = (others if len(x) < 1000 else {}) | {"vegan": who.vegan}
    return Case(x, "stress", partial(measures.stress, kind, x), ours(MDS[kind]) | others)


def ties(n: int) -> Case:
    fits: dict[str, Any] = {
        name: partial(_one_of, place, "NonmetricMDS")
        for place, name in enumerate(("torchreduce", "without ties"))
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
        x, "stress on 5,000", judge, ours(MDS[kind]) | {"those rows alone": partial(_first_rows, MDS[kind])}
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
        for name, method in (("torchreduce", "Autoencoder"), ("our PCA", "PCA"))
    }
    return Case(
        parts, "test error per image", lambda restored: np.square(restored - parts[1]).sum(1).mean(), fits
    )


def parametric_mds(data: Data, kind: str) -> Case:
    train, test = data.split(data.mnist.values)
    test = test[: len(test) // 5]
    fits: dict[str, Any] = {
        "torchreduce": partial(who.train_then_map, "ParametricMap", loss=kind),
        "direct fit": partial(who.fit_test_rows, MDS[kind]),
    }
    return Case((train, test), "test stress", lambda maps: measures.stress(kind, test, maps[1]), fits)


def search(x: np.ndarray, k: int, metric: str = "euclidean", with_peer: bool = True) -> Case:
    rows, peers = measures.queries(len(x)), {"rinnd": who.rinnd} if with_peer else {}
    return Case(
        x,
        "true neighbours found",
        lambda found: measures.overlap(measures.neighbours(_as_points(x, metric), rows, k), found[rows]),
        {
            name: partial(find, k=k, metric=metric)
            for name, find in ({"torchreduce": who.search} | peers).items()
        },
    )


def _as_points(x: np.ndarray, metric: str) -> np.ndarray:
    return x / np.linalg.norm(x, axis=1, keepdims=True) if metric == "cosine" else x


def umap(x: np.ndarray, with_peer: bool = True) -> Case:
    peers: dict[str, Any] = {
        "umap-learn": who.umap_learn,
        "manifolds-rs": partial(who.manifolds, "UMAP", min_dist=0.1),
        "scranpy": partial(who.scranpy, "umap", parallel_optimization=True),
    }
    return Case(x, "recall", partial(measures.recall, x), ours("UMAP") | (peers if with_peer else {}))


def pacmap(x: np.ndarray) -> Case:
    peers: dict[str, Any] = {"pacmap": who.pacmap, "manifolds-rs": partial(who.manifolds, "PaCMAP")}
    return Case(x, "recall", partial(measures.recall, x), ours("PaCMAP") | peers)


def manifold(x: np.ndarray, method: str, peers: dict[str, Any]) -> Case:
    return Case(x, "recall", partial(measures.recall, x), ours(method) | peers)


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


def counts(data: Data) -> Case:
    fits: dict[str, Any] = {"torchreduce": who.our_counts, "scanpy": who.scanpy_counts}
    return Case(data.tenx_file(), "variance kept", lambda z: z.var(0, dtype=float).sum(), fits)


TSNE_PEERS = ("scikit-learn-intelex", "scranpy", "manifolds-rs", "openTSNE")
CASES: dict[str, Callable[[Data], Case]] = {
    "tsne_5k": lambda data: tsne(data.some(5000), (*TSNE_PEERS, "scikit-learn", "TorchDR (GPU)")),
    "tsne_70k": lambda data: tsne(data.reduced, TSNE_PEERS),
    "tsne_fashion": lambda data: tsne(data.fashion(), ("scikit-learn-intelex",)),
    "tsne_3d": lambda data: tsne(data.reduced, (), n_components=3),
    "tsne_new_rows": lambda data: placement(data, data.reduced, "TSNE"),
    "tsne_1m": lambda data: tsne(data.shifted(1_000_000), ()),
    "umap_5k": lambda data: umap(data.some(5000)),
    "umap_70k": lambda data: umap(data.reduced),
    "umap_fashion": lambda data: umap(data.fashion()),
    "umap_new_rows": lambda data: placement(data, data.reduced, "UMAP"),
    "umap_1m": lambda data: umap(data.shifted(1_000_000), with_peer=False),
    "pacmap_70k": lambda data: pacmap(data.reduced),
    "spectral_20k": lambda data: manifold(
        data.some(20_000),
        "SpectralEmbedding",
        {
            "scikit-learn": partial(
                who.scikit_learn,
                "manifold.SpectralEmbedding",
                n_neighbors=15,
                eigen_solver="lobpcg",
                n_jobs=-1,
            )
        },
    ),
    "diffusion_20k": lambda data: manifold(
        data.some(20_000), "DiffusionMap", {"scanpy": who.scanpy_diffusion}
    ),
    "isomap_5k": lambda data: manifold(data.some(5000), "Isomap", {"scikit-learn": who.their_isomap}),
    "isomap_landmarks": lambda data: isomap_landmarks(data.some(5000)),
    "isomap_70k": lambda data: manifold(data.reduced, "Isomap", {}),
    "phate_20k": lambda data: manifold(data.some(20_000), "PHATE", {"phate": who.phate}),
    "phate_tree": lambda data: phate_tree(data.size(3000)),
    "neighbours_15": lambda data: search(data.reduced, 15),
    "neighbours_90": lambda data: search(data.reduced, 90),
    "neighbours_15_pixels": lambda data: search(data.mnist.values, 15),
    "neighbours_1m": lambda data: search(data.shifted(1_000_000), 90, with_peer=False),
    "pca": lambda data: pca(data.mnist.values, 50),
    "pca_dense": lambda data: pca(synthetic.dense(data.size(70_000), 784), 50),
    "pca_small": lambda data: pca(synthetic.dense(2000, 100), 10),
    "pca_wide": lambda data: pca(synthetic.dense(500, 20_000), 10),
    "pca_sparse": lambda data: pca(synthetic.counts(data.size(20_000), 10_000).log1p(), 50),
    "choose_k": lambda data: Case(synthetic.dense(2000, 2000), "k", float, {"torchreduce": who.choose_k}),
    "metric_mds_50": lambda data: mds(data.reduced[:50], "stress"),
    "metric_mds_200": lambda data: mds(data.reduced[:200], "stress"),
    "nonmetric_mds_50": lambda data: mds(data.reduced[:50], "nonmetric"),
    "nonmetric_mds_ties": lambda data: ties(data.size(3000)),
    "metric_mds_5k": lambda data: mds(data.some(5000), "stress"),
    "sammon_5k": lambda data: mds(data.some(5000), "sammon"),
    "nonmetric_mds_2k": lambda data: mds(data.some(2000), "nonmetric"),
    "metric_mds_70k": partial(large_mds, kind="stress"),
    "sammon_70k": partial(large_mds, kind="sammon"),
    "nonmetric_mds_70k": partial(large_mds, kind="nonmetric"),
    "gower": lambda data: pairs(synthetic.mixed(data.size(10_000)), "gower"),
    "euclidean": lambda data: pairs(synthetic.dense(data.size(8000), 768), "euclidean"),
    "braycurtis": lambda data: pairs(synthetic.counts(data.size(3000), 2000).toarray(), "braycurtis"),
    "jaccard": lambda data: pairs(synthetic.counts(data.size(3000), 2000).toarray(), "jaccard"),
    "csv_floats": lambda data: csv(data.csv_file("floats", 10_000, 1000, counts=False)),
    "csv_counts": lambda data: csv(data.csv_file("counts", 100, 20_000, counts=True)),
    "counts_to_pca": counts,
    "kernel_pca_2k": lambda data: kernel_pca(synthetic.dense(2000, 50), True),
    "kernel_pca_10k": lambda data: kernel_pca(data.some(10_000), True),
    "kernel_pca_70k": lambda data: kernel_pca(data.reduced, False),
    "ica": lambda data: ica(data.reduced),
    "ica_small": lambda data: ica(synthetic.mixtures(2000, 8)),
    "nmf": lambda data: nmf(data.mnist.values, 32),
    "nmf_small": lambda data: nmf(load_digits().data, 10),
    "nmf_sparse": lambda data: nmf(synthetic.counts(data.size(10_000), 2000), 20),
    "nmf_sparse_kl": lambda data: nmf(synthetic.counts(data.size(10_000), 2000), 20, "kl"),
    "autoencoder": autoencoder,
    "parametric_tsne": lambda data: placement(data, data.mnist.values, "ParametricMap"),
    **{f"parametric_{kind}": partial(parametric_mds, kind=kind) for kind in MDS},
}
