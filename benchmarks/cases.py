"""The benchmarks: for each, the data, who takes part, and how the results are judged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from benchmarks import contenders as who
from benchmarks import measures
from benchmarks.data import Data


@dataclass
class Case:
    x: Any
    measure: str
    judge: Callable[[Any], float]
    contenders: dict[str, Callable[..., Any]]  # ours comes first


def ours(method: str, **params: Any) -> dict[str, Callable[..., Any]]:
    return {"torchreduce": partial(who.ours, method, **params)}


def tsne(x: np.ndarray, peers: tuple[str, ...] = ("openTSNE",), **params: Any) -> Case:
    known: dict[str, Any] = {
        "openTSNE": who.open_tsne,
        "scikit-learn": partial(who.scikit_learn, "manifold.TSNE", n_jobs=-1),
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


def pca(data: Data) -> Case:
    x, peer = data.mnist.values, partial(who.scikit_learn, "decomposition.PCA", n_components=50)
    share = lambda z: z.var(0, dtype=float).sum() / x.var(0, dtype=float).sum()  # noqa: E731
    return Case(x, "variance kept", share, ours("PCA", n_components=50) | {"scikit-learn": peer})


MDS = {"stress": "MetricMDS", "sammon": "Sammon", "nonmetric": "NonmetricMDS"}


def mds(x: np.ndarray, kind: str) -> Case:
    peer = partial(
        who.scikit_learn, "manifold.MDS", init="classical_mds", n_init=1, metric_mds=kind != "nonmetric"
    )
    others: dict[str, Any] = (
        {"converged float64": who.converged_sammon} if kind == "sammon" else {"scikit-learn": peer}
    )
    return Case(x, "stress", partial(measures.stress, kind, x), ours(MDS[kind]) | others)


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
    landmarks = partial(who.ours, "KernelPCA", n_components=10, sigma=sigma, landmarks=len(x) // 5)
    fit = ours("KernelPCA", n_components=10, sigma=sigma)
    if not with_peer:
        return Case(x, "10th eigenvalue", lambda z: np.square(z[:, 9], dtype=float).sum(), fit)
    exact = measures.rbf_eigenvalues(x, sigma, 10)
    return Case(
        x,
        "worst eigenvalue error",
        lambda z: np.abs(np.square(z, dtype=float).sum(0) / exact - 1).max(),
        fit | {"scikit-learn": peer, "from landmarks": landmarks},
    )


def ica(x: np.ndarray) -> Case:
    peers: dict[str, Any] = {
        "FastICA": partial(who.scikit_learn, "decomposition.FastICA", n_components=50),
        "Picard-O": who.picard,
    }
    return Case(x, "summed contrast", measures.contrast, ours("ICA", n_components=50) | peers)


def nmf(x: np.ndarray) -> Case:
    return Case(
        x,
        "relative error",
        partial(measures.relative_error, x),
        {"torchreduce": who.our_nmf, "scikit-learn": who.their_nmf},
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


def umap(x: np.ndarray, with_peer: bool = True, **params: Any) -> Case:
    peers: dict[str, Any] = {"umap-learn": partial(who.umap_learn, **params)} if with_peer else {}
    judge = partial(measures.recall, _as_points(x, params.get("metric", "euclidean")))
    return Case(x, "recall", judge, ours("UMAP", **params) | peers)


def pacmap(x: np.ndarray) -> Case:
    return Case(x, "recall", partial(measures.recall, x), ours("PaCMAP") | {"pacmap": who.pacmap})


def gower(data: Data) -> Case:
    return Case(
        data.mixed(10_000),
        "mean",
        lambda d: d.mean(dtype=float),
        {"torchreduce": who.our_gower, "gower": who.their_gower},
    )


def csv(path: str) -> Case:
    return Case(path, "cells", np.prod, {"torchreduce": who.our_csv, "pandas": who.their_csv})


def counts(data: Data) -> Case:
    fits: dict[str, Any] = {"torchreduce": who.our_counts, "scanpy": who.scanpy_counts}
    return Case(data.tenx_file(), "variance kept", lambda z: z.var(0, dtype=float).sum(), fits)


CASES: dict[str, Callable[[Data], Case]] = {
    "tsne_5k": lambda data: tsne(data.some(5000), ("openTSNE", "scikit-learn", "TorchDR (GPU)")),
    "tsne_70k": lambda data: tsne(data.reduced),
    "tsne_fashion": lambda data: tsne(data.fashion()),
    "tsne_3d": lambda data: tsne(data.reduced, (), n_components=3),
    "tsne_new_rows": lambda data: placement(data, data.reduced, "TSNE"),
    "tsne_1m": lambda data: tsne(data.shifted(1_000_000), ()),
    "umap_5k": lambda data: umap(data.some(5000)),
    "umap_70k": lambda data: umap(data.reduced),
    "umap_fashion": lambda data: umap(data.fashion()),
    "umap_new_rows": lambda data: placement(data, data.reduced, "UMAP"),
    "umap_1m": lambda data: umap(data.shifted(1_000_000), with_peer=False),
    "pacmap_70k": lambda data: pacmap(data.reduced),
    "neighbours_15": lambda data: search(data.reduced, 15),
    "neighbours_90": lambda data: search(data.reduced, 90),
    "neighbours_15_pixels": lambda data: search(data.mnist.values, 15),
    "neighbours_1m": lambda data: search(data.shifted(1_000_000), 90, with_peer=False),
    "pca": pca,
    "metric_mds_5k": lambda data: mds(data.some(5000), "stress"),
    "sammon_5k": lambda data: mds(data.some(5000), "sammon"),
    "nonmetric_mds_2k": lambda data: mds(data.some(2000), "nonmetric"),
    "metric_mds_70k": partial(large_mds, kind="stress"),
    "sammon_70k": partial(large_mds, kind="sammon"),
    "nonmetric_mds_70k": partial(large_mds, kind="nonmetric"),
    "gower": gower,
    "csv_floats": lambda data: csv(data.csv_file("floats", 10_000, 1000, counts=False)),
    "csv_counts": lambda data: csv(data.csv_file("counts", 100, 20_000, counts=True)),
    "counts_to_pca": counts,
    "kernel_pca_10k": lambda data: kernel_pca(data.some(10_000), True),
    "kernel_pca_70k": lambda data: kernel_pca(data.reduced, False),
    "ica": lambda data: ica(data.reduced),
    "nmf": lambda data: nmf(data.mnist.values),
    "autoencoder": autoencoder,
    "parametric_tsne": lambda data: placement(data, data.mnist.values, "ParametricMap"),
    **{f"parametric_{kind}": partial(parametric_mds, kind=kind) for kind in MDS},
}
