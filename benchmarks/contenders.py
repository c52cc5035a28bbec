"""What is timed. Each function takes the data and the device, and imports its library when called."""

import importlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.timing import OwnClock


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


def intel_tsne(x: np.ndarray, device: str) -> np.ndarray:
    return importlib.import_module("sklearnex.manifold").TSNE(random_state=0).fit_transform(x)


def intel_pca(x: np.ndarray, device: str, n_components: int) -> np.ndarray:
    return importlib.import_module("sklearnex.decomposition").PCA(n_components).fit_transform(x)


def manifolds(method: str, x: np.ndarray, device: str, **params: Any) -> np.ndarray:
    return getattr(importlib.import_module("manifolds_rs"), method)(**params).fit_transform(x)


def scranpy(method: str, x: Any, device: str, **params: Any) -> np.ndarray:
    """It takes samples in columns, and gives them so for PCA alone."""
    run = getattr(importlib.import_module("scranpy"), f"run_{method}")
    x = scipy.sparse.csc_matrix(x.T, dtype=float) if scipy.sparse.issparse(x) else x.T.astype(float)
    result = run(x, num_threads=int(os.environ["OMP_NUM_THREADS"]), **params)
    return result["components"].T if method == "pca" else result


def vegan(x: np.ndarray, device: str) -> OwnClock:
    """From the classical start, as ours. R times the fit itself, without that start."""
    if not shutil.which("Rscript"):
        raise ModuleNotFoundError(name="R and vegan")
    script = """d <- dist(read.table("x")); start <- as.matrix(read.table("start")); library(vegan)
        cat(system.time(fit <- monoMDS(d, start))[["elapsed"]])
        write.table(fit$points, "z", col.names=FALSE)"""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "x"), x)
        np.savetxt(Path(folder, "start"), scikit_learn("decomposition.PCA", x, device, n_components=2))
        done = subprocess.run(["Rscript", "-e", script], cwd=folder, check=True, capture_output=True)
        return OwnClock(np.loadtxt(Path(folder, "z"), usecols=(1, 2)), float(done.stdout))


def our_nmf(x: Any, device: str, k: int, loss: str) -> Any:
    model = build("NMF", device, n_components=k, loss=loss)
    return model.fit_transform(x), model.components_


def our_median_nmf(x: Any, device: str, k: int) -> OwnClock:
    fits = []
    for seed in range(5):
        model, started = build("NMF", device, n_components=k, random_state=seed), time.perf_counter()
        fits.append(OwnClock((model.fit_transform(x), model.components_), time.perf_counter() - started))
    return sorted(fits, key=lambda fit: fit.seconds)[2]


def their_nmf(x: Any, device: str, k: int, loss: str) -> Any:
    settings = {"beta_loss": "kullback-leibler", "solver": "mu"} if loss == "kl" else {}
    model = importlib.import_module("sklearn.decomposition").NMF(k, random_state=0, **settings)
    return model.fit_transform(x), model.components_


def our_pairs(x: Any, device: str, metric: str) -> np.ndarray:
    return importlib.import_module("torchreduce").dissimilarity(x, metric=metric, device=device)


def their_pairs(x: np.ndarray, device: str, metric: str) -> np.ndarray:
    if metric == "euclidean":
        return importlib.import_module("sklearn.metrics").pairwise_distances(x)
    scipy_distance = importlib.import_module("scipy.spatial.distance")
    return scipy_distance.squareform(scipy_distance.pdist(x > 0 if metric == "jaccard" else x, metric))


def choose_k(x: np.ndarray, device: str) -> int:
    return importlib.import_module("torchreduce").analysis.choose_k(x, device=device).suggestion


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


def pynndescent(x: Any, device: str, k: int, metric: str) -> np.ndarray:
    index = importlib.import_module("pynndescent").NNDescent(
        scipy.sparse.csr_matrix(x), metric=metric, n_neighbors=k + 1, n_jobs=-1
    )
    return index.neighbor_graph[0][:, 1:]


def brisc_pca(x: Any, device: str, k: int) -> np.ndarray:
    return _brisc_cells(x).pca(QC_column=None, hvg_column=None, num_PCs=k).obsm["pca"]


def brisc_from_counts(path: str, device: str) -> float:
    """The seconds from counts in memory to 50 components of 2,000 variable genes."""
    threads = int(os.environ["OMP_NUM_THREADS"])
    cells = importlib.import_module("brisc").SingleCell(path, num_threads=threads).skip_qc()
    started = time.perf_counter()
    cells.hvg(num_genes=2000).normalize(method="logCP10k", inplace=True).pca(num_PCs=50)
    return time.perf_counter() - started


def brisc_pacmap(x: np.ndarray, device: str) -> np.ndarray:
    cells = _brisc_cells(scipy.sparse.csr_array((len(x), 1), dtype=np.float32), obsm={"pca": x})
    return cells.neighbors(QC_column=None).pacmap(QC_column=None).obsm["pacmap"]


def _brisc_cells(x: Any, **parts: Any) -> Any:
    obs, var = (
        importlib.import_module("polars").DataFrame({"id": np.arange(size).astype(str)}) for size in x.shape
    )
    steps, threads = {"QCed": True, "normalized": True}, int(os.environ["OMP_NUM_THREADS"])
    return importlib.import_module("brisc").SingleCell(
        X=x, obs=obs, var=var, uns=steps, num_threads=threads, **parts
    )


def umap_stages(x: np.ndarray, device: str) -> tuple[float, float]:
    """The seconds of the search; and of the layout, with its weights and its start."""
    model = build("UMAP", device)
    solver = model.solver_for(model.check_input(x))
    started = time.perf_counter()
    found = solver.search.find(solver.shard)
    searched = time.perf_counter()
    solver.search.find = lambda _: found
    while not solver.done:
        solver.step()
    return searched - started, time.perf_counter() - searched


def umap_learn(x: np.ndarray, device: str) -> np.ndarray:
    """Its quickest form: the new layout, and no seed, which would hold it to one thread."""
    return importlib.import_module("umap").UMAP(compatibility_layout=False).fit_transform(x)


def pacmap(x: np.ndarray, device: str) -> np.ndarray:
    return importlib.import_module("pacmap").PaCMAP().fit_transform(x)


def their_isomap(x: np.ndarray, device: str) -> np.ndarray:
    return importlib.import_module("sklearn.manifold").Isomap(n_neighbors=10, n_jobs=-1).fit_transform(x)


def phate(x: np.ndarray, device: str) -> np.ndarray:
    return importlib.import_module("phate").PHATE(n_jobs=-1, random_state=0, verbose=0).fit_transform(x)


def scanpy_diffusion(x: np.ndarray, device: str) -> np.ndarray:
    """With the exact search, as ours. The default one fails with recent versions of pynndescent."""
    scanpy = importlib.import_module("scanpy")
    scanpy.pp.neighbors(data := scanpy.AnnData(x), use_rep="X", transformer="sklearn")
    scanpy.tl.diffmap(data)
    return data.obsm["X_diffmap"][:, 1:3]


def our_csv(path: str, device: str) -> tuple[int, int]:
    return importlib.import_module("torchreduce").read(path).values.shape


def their_csv(path: str, device: str) -> tuple[int, int]:
    return importlib.import_module("pandas").read_csv(path, index_col=0).shape


def our_counts(path: str, device: str) -> np.ndarray:
    counts = importlib.import_module("torchreduce").read(path).named()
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
