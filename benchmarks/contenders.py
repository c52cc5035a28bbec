"""What is timed. Each function takes the data and the device, and imports its library when called."""

import importlib
import os
from typing import Any

import numpy as np


def ours(method: str, x: Any, device: str, **params: Any) -> Any:
    return build(method, device, **params).fit_transform(x)


def build(method: str, device: str, **params: Any) -> Any:
    return getattr(importlib.import_module("torchreduce"), method)(device=device, **params)


def scikit_learn(path: str, x: Any, device: str, **params: Any) -> Any:
    module, name = path.split(".")
    return getattr(importlib.import_module(f"sklearn.{module}"), name)(
        random_state=0, **params
    ).fit_transform(x)


def open_tsne(x: np.ndarray, device: str) -> np.ndarray:
    return np.asarray(
        importlib.import_module("openTSNE")
        .TSNE(n_jobs=int(os.environ["OMP_NUM_THREADS"]), random_state=0)
        .fit(x)
    )


def torchdr_tsne(x: np.ndarray, device: str) -> np.ndarray:
    return importlib.import_module("torchdr").TSNE(device=device, random_state=0).fit_transform(x)


def picard(x: np.ndarray, device: str) -> np.ndarray:
    return importlib.import_module("picard").picard(x.T, ortho=True, random_state=0)[2].T


def our_nmf(x: np.ndarray, device: str) -> Any:
    model = build("NMF", device, n_components=32)
    return model.fit_transform(x), model.components_


def their_nmf(x: np.ndarray, device: str) -> Any:
    model = importlib.import_module("sklearn.decomposition").NMF(32, random_state=0)
    return model.fit_transform(x), model.components_


def our_gower(x: Any, device: str) -> np.ndarray:
    return importlib.import_module("torchreduce").dissimilarity(x, metric="gower", device=device)


def their_gower(x: Any, device: str) -> np.ndarray:
    return importlib.import_module("gower").gower_matrix(
        x.to_numpy(), cat_features=(x.dtypes == "object").to_numpy()
    )


def train_then_map(method: str, parts: Any, device: str, **params: Any) -> Any:
    model = build(method, device, **params)
    return model.fit_transform(parts[0]), model.transform(parts[1])


def train_then_restore(method: str, parts: Any, device: str, **params: Any) -> np.ndarray:
    model = build(method, device, **params).fit(parts[0])
    return model.inverse_transform(model.transform(parts[1])).reshape(parts[1].shape)


def fit_test_rows(method: str, parts: Any, device: str) -> Any:
    return None, ours(method, parts[1], device)


def converged_sammon(x: np.ndarray, device: str) -> np.ndarray:
    """Our own solver, forced into float64 and run until rounding stops it."""
    importlib.import_module("torchreduce.methods.stress.budget").MOST_FLOAT64_ROWS = len(x)  # type: ignore[attr-defined]
    return ours("Sammon", x.astype(float), device, tol=1e-13, max_iter=20_000)


def search(x: np.ndarray, device: str, k: int, metric: str) -> np.ndarray:
    return importlib.import_module("torchreduce").neighbors(x, k, metric, device=device).indices


def rinnd(x: np.ndarray, device: str, k: int, metric: str) -> np.ndarray:
    index = importlib.import_module("rinnd").RINND(x, metric=metric, n_neighbors=k + 1, graph_only=True)
    return index.neighbor_graph[0][:, 1:]


def umap_learn(x: np.ndarray, device: str, **params: Any) -> np.ndarray:
    """Its quickest form: the new layout, and no seed, which would hold it to one thread."""
    return importlib.import_module("umap").UMAP(compatibility_layout=False, **params).fit_transform(x)


def pacmap(x: np.ndarray, device: str) -> np.ndarray:
    return importlib.import_module("pacmap").PaCMAP().fit_transform(x)


def our_csv(path: str, device: str) -> tuple[int, int]:
    return importlib.import_module("torchreduce.io.reader").FileReader(path).read().values.shape


def their_csv(path: str, device: str) -> tuple[int, int]:
    return importlib.import_module("pandas").read_csv(path, index_col=0).shape


def our_counts(path: str, device: str) -> np.ndarray:
    counts = importlib.import_module("torchreduce.io.reader").FileReader(path).read().named()
    steps = importlib.import_module("torchreduce").Preprocess(10_000, log1p=True, top_features=2000)
    return ours("PCA", steps.fit_transform(counts), device, n_components=50)


def scanpy_counts(path: str, device: str) -> np.ndarray:
    scanpy = importlib.import_module("scanpy")
    data = scanpy.read_10x_h5(path)
    scanpy.pp.normalize_total(data, target_sum=10_000)
    scanpy.pp.log1p(data)
    scanpy.pp.highly_variable_genes(data, n_top_genes=2000)
    scanpy.pp.pca(data, 50)
    return data.obsm["X_pca"]
