"""The everyday jobs of each method: its fit, and the placing of new rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.spatial.distance import pdist
from sklearn import decomposition, manifold

import torchreduce as tr
from benchmarks import measures, synthetic
from benchmarks.everyday.job import INSTANT, WITH_RESTARTS, Job
from benchmarks.everyday.tables import Tables

Model = Callable[[Any], Any]  # makes an estimator for a table


class Method(NamedTuple):
    ours: Model
    peer: Model | None
    judge: Callable[[Any, Any, Any], float]  # of the table, the model and its map
    beside_peer: str  # kinds of table
    alone: str = ""  # those that the peer needs minutes for, or cannot take
    make: Callable[..., Any] = synthetic.clustered
    quick_enough: float = INSTANT


def _k(x: Any) -> int:
    return min(10, x.shape[1] - 1)


def _dense(x: Any) -> np.ndarray:
    return x.toarray() if scipy.sparse.issparse(x) else x


def _variance(x: Any, model: Any, z: np.ndarray) -> float:
    return z.var(0, dtype=float).sum()


def _recall(x: Any, model: Any, z: np.ndarray) -> float:
    return measures.recall(_dense(x), z, most_queries=2000)


def _counts(n: int, p: int, seed: int) -> np.ndarray:
    return synthetic.counts(n, p, seed, density=0.5).toarray()


def _sigma(x: Any) -> float:
    return float(np.median(pdist(x[:30])))


def _nmf(loss: str, beside_peer: str, alone: str = "") -> Method:
    theirs = {"frobenius": {}, "kl": {"beta_loss": "kullback-leibler", "solver": "mu"}}[loss]
    measure = measures.relative_error if loss == "frobenius" else measures.mean_divergence
    return Method(
        lambda x: tr.NMF(min(8, x.shape[1] // 2), loss),
        lambda x: decomposition.NMF(min(8, x.shape[1] // 2), random_state=0, **theirs),
        lambda x, model, w: measure(_dense(x), (w, model.components_)),
        beside_peer,
        alone,
        _counts,
        WITH_RESTARTS,
    )


def _mds(ours: Any, kind: str, beside_peer: str, alone: str) -> Method:
    return Method(
        lambda x: ours(),
        lambda x: manifold.MDS(init="classical_mds", n_init=1, metric_mds=kind == "stress"),
        lambda x, model, z: measures.stress(kind, x, z),
        beside_peer,
        alone,
        quick_enough=WITH_RESTARTS,
    )


def _alone(ours: Any, kinds: str) -> Method:
    return Method(lambda x: ours(), None, _recall, "", kinds)


GRAPH_KINDS = "tiny iris.csv medium wide large sparse mammoth.npy"
METHODS = {
    "PCA": Method(
        lambda x: tr.PCA(_k(x)),
        lambda x: decomposition.PCA(_k(x), random_state=0),
        _variance,
        "tiny small medium wide large sparse golub.csv pbmc.h5ad",
    ),
    "KernelPCA": Method(
        lambda x: tr.KernelPCA(_k(x), sigma=_sigma(x)),
        lambda x: decomposition.KernelPCA(
            _k(x), kernel="rbf", gamma=0.5 / _sigma(x) ** 2, eigen_solver="arpack", random_state=0
        ),
        _variance,
        "tiny iris.csv small medium wide",
        "large",
    ),
    "ICA": Method(
        lambda x: tr.ICA(min(20, x.shape[1])),
        lambda x: decomposition.FastICA(min(20, x.shape[1]), random_state=0),
        lambda x, model, z: measures.contrast(z),
        "tiny small medium large foetal_ecg.csv golub.csv",
        make=synthetic.mixtures,
        quick_enough=WITH_RESTARTS,
    ),
    "NMF": _nmf("frobenius", "tiny small medium wide large sparse golub.csv"),
    "NMF, KL": _nmf("kl", "tiny small medium wide sparse golub.csv", "large"),
    "ClassicalMDS": Method(
        lambda x: tr.ClassicalMDS(),
        lambda x: manifold.ClassicalMDS(),
        _variance,
        "tiny small medium wide",
        "large",
    ),
    "ClassicalMDS, Manhattan": Method(
        lambda x: tr.ClassicalMDS(metric="manhattan"),
        lambda x: manifold.ClassicalMDS(metric="cityblock"),
        _variance,
        "tiny dune.csv small medium wide",
    ),
    "MetricMDS": _mds(tr.MetricMDS, "stress", "tiny iris.csv small wide", "medium"),
    "Sammon": _mds(tr.Sammon, "sammon", "", "tiny iris.csv small medium wide"),
    "NonmetricMDS": _mds(tr.NonmetricMDS, "nonmetric", "tiny iris.csv dune.csv small wide", "medium"),
    "TSNE": Method(
        lambda x: tr.TSNE(perplexity=min(30, x.shape[0] // 4)),
        lambda x: manifold.TSNE(perplexity=min(30, x.shape[0] // 4), random_state=0, n_jobs=-1),
        _recall,
        "tiny iris.csv small medium wide",
        "large sparse mammoth.npy",
    ),
    "UMAP": _alone(tr.UMAP, GRAPH_KINDS),
    "PaCMAP": _alone(tr.PaCMAP, GRAPH_KINDS),
    "SpectralEmbedding": Method(
        lambda x: tr.SpectralEmbedding(),
        lambda x: manifold.SpectralEmbedding(n_neighbors=15, random_state=0, n_jobs=-1),
        _recall,
        "tiny iris.csv small medium wide mammoth.npy",
        "large sparse",
    ),
    "Isomap": Method(
        lambda x: tr.Isomap(),
        lambda x: manifold.Isomap(n_neighbors=10, n_jobs=-1),
        _recall,
        "tiny iris.csv small medium wide",
        "large mammoth.npy",
    ),
    "DiffusionMap": _alone(tr.DiffusionMap, GRAPH_KINDS),
    "PHATE": _alone(tr.PHATE, "tiny medium wide large mammoth.npy"),
    "Autoencoder": _alone(tr.Autoencoder, "tiny medium"),
    "ParametricMap": _alone(tr.ParametricMap, "small"),
}


def jobs(name: str, method: Method, tables: Tables) -> Iterator[Job]:
    for kinds, peer in ((method.beside_peer, method.peer), (method.alone, None)):
        for table, x in tables.each(name, kinds, method.make):
            ours, theirs = method.ours(x).set_params(device=tables.device), peer and peer(x)
            judge = partial(_judged, method.judge, x)
            yield Job(
                table, partial(_fit, ours, x), theirs and partial(_fit, theirs, x), judge, method.quick_enough
            )
            new = x[:300] * 1.01
            their_map = partial(theirs.transform, new) if theirs and hasattr(theirs, "transform") else None
            yield Job(f"{new.shape[0]} new rows, {table}", partial(ours.transform, new), their_map)


def _fit(model: Any, x: Any) -> Any:
    return model, model.fit_transform(x)


def _judged(judge: Callable[..., float], x: Any, fitted: Any) -> float:
    return judge(x, *fitted)


GROUPS = {name: partial(jobs, name, method) for name, method in METHODS.items()}
