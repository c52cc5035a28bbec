"""The timed stage of `gpu_check`, for one library. Each result is printed as soon as it is known."""

import importlib.util
import json
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import torchreduce as tr
from benchmarks import measures, synthetic
from benchmarks.data import Data
from torchreduce.exceptions import KernelFallbackWarning
from torchreduce.methods import METHODS

WARM_UP_ROWS, PRETEND_EFFORT = (
    25_000,
    {"max_iter": 3, "early_iter": 1, "max_epochs": 1, "n_epochs": 3, "n_init": 1},
)
# The class and the rows.
JOBS = {f"{kind.__name__}, 70,000": (kind.__name__, 70_000) for kind in METHODS.values()}
JOBS |= {f"{name}, a million": (name, 1_000_000) for name in ("UMAP", "TSNE")}
SEARCH = "faiss" if importlib.util.find_spec("faiss") else None  # TorchDR's default needs it
FLASHLIB: dict[str, dict[str, Any]] = {"PCA": {"n_components": 2}, "UMAP": {}, "TSNE": {}}
TORCHDR: dict[str, tuple[str, dict[str, Any]]] = {
    "PCA": ("PCA", {}),
    "UMAP": ("UMAP", {"n_neighbors": 15, "backend": SEARCH}),
    "PaCMAP": ("PACMAP", {"backend": SEARCH}),
    "TSNE": ("TSNE", {}),
}


class Flashlib:
    """Its methods take and give only tensors on the GPU."""

    def __init__(self, name: str) -> None:
        self.model = getattr(importlib.import_module("flashlib"), name)(**FLASHLIB[name])

    def fit_transform(self, x: np.ndarray) -> np.ndarray:
        return self.model.fit_transform(torch.from_numpy(x).cuda()).float().cpu().numpy()


def report(name: str, text: str) -> None:
    print(json.dumps([name, text]), flush=True)


def tables(root: Path, shrink: int) -> tuple[str, Callable[[int], np.ndarray]]:
    """Nothing is downloaded."""
    if not (root / "MNIST").is_dir():
        return "ten made-up clouds", lambda n: synthetic.clustered(max(60, n // shrink), 50)
    data = Data(root, shrink)
    return "MNIST", lambda n: data.reduced if n <= 70_000 else data.shifted(n)


def maker(library: str, name: str, is_pretend: bool) -> Callable[[], Any] | None:
    if library == "torchreduce":
        model = getattr(tr, name)(device="cuda")
        effort = {
            key: value for key, value in PRETEND_EFFORT.items() if is_pretend and key in model.get_params()
        }
        return lambda: model.set_params(**effort)
    if library == "flashlib":
        return (lambda: Flashlib(name)) if name in FLASHLIB and not is_pretend else None
    if name not in TORCHDR:
        return None
    kind, settings = getattr(importlib.import_module(library), TORCHDR[name][0]), TORCHDR[name][1]
    effort = {"max_iter": 3} if is_pretend and name != "PCA" else {}
    return lambda: kind(device="cpu" if is_pretend else "cuda", random_state=0, **settings, **effort)


def timed(make: Callable[[], Any], x: np.ndarray) -> str:
    """From an array on the host to a map on the host, after a smaller fit has compiled the kernels."""
    make().fit_transform(x[:WARM_UP_ROWS])
    started = time.perf_counter()
    z = np.asarray(make().fit_transform(x))
    return f"{time.perf_counter() - started:.3g} | recall {measures.recall(x, z, most_queries=2000):.3f}"


def main(library: str, gpu: str, root: str, shrink: str) -> None:
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", KernelFallbackWarning)
    if gpu == "pretend" and library == "torchreduce":
        importlib.import_module("tests.gpu.pretend").install()
    source, table = tables(Path(root), int(shrink))
    if library == "torchreduce":
        smaller = f", at 1/{shrink} of each size" * (shrink != "1")
        report(
            "setting",
            f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {source} in 50 dimensions{smaller}.",
        )
    # A peer's larger jobs may use up all the time, so they come last.
    for job, (name, rows) in sorted(JOBS.items(), key=lambda job: (job[1][1], job[1][0] == "TSNE")):
        try:
            make = maker(library, name, gpu == "pretend")
            report(job, timed(make, abs(table(rows)) if name == "NMF" else table(rows)) if make else " | ")
        except Exception as error:  # the other jobs are still worth their minutes
            traceback.print_exc()
            report(job, f"failed: {type(error).__name__} | ")


if __name__ == "__main__":
    main(*sys.argv[1:])
