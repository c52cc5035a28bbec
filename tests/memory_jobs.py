"""Runs in a process of its own: for each job, what the memory checks promised, and the measured peak."""

import json
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

import torchreduce as tr
from torchreduce.methods.steps.preprocess import Preprocess
from torchreduce.runtime import memory


def dense(n, p, dtype=np.float32):
    return lambda shrink: (
        np.random.default_rng(0).random((n // shrink, p), dtype) / np.arange(1, p + 1, dtype=dtype)
    )


def sparse(n, p, density):
    def make(shrink):
        x = scipy.sparse.random_array(
            (n // shrink, p), density=density, dtype=np.float32, random_state=np.random.default_rng(0)
        )
        return (x @ scipy.sparse.diags_array(1 / np.arange(1, p + 1, dtype=np.float32))).tocsr()

    return make


def square(n):
    return lambda shrink: tr.dissimilarity(dense(n, 3)(shrink))


TALL, WIDE, SPARSE = dense(250_000, 100), dense(1500, 16_000), sparse(60_000, 5000, 0.03)
BRIEF = {"max_iter": 2, "n_init": 1}
JOBS = {
    "standardising": (Preprocess(standardize=True).fit_transform, TALL),
    "imputing": (Preprocess(log1p=True, impute="median").fit_transform, TALL),
    "PCA by SVD": (tr.PCA(solver="svd").fit, WIDE),
    "PCA, wide": (tr.PCA().fit, WIDE),
    "PCA, scatter": (tr.PCA(solver="scatter").fit, dense(12_000, 2500)),
    "PCA, sparse": (tr.PCA(200).fit, SPARSE),
    "PCA in batches": (lambda x: tr.PCA().partial_fit(x), TALL),
    "ICA": (tr.ICA(100, **BRIEF).fit_transform, dense(600_000, 100)),
    "NMF": (tr.NMF(40, **BRIEF).fit_transform, lambda shrink: TALL(shrink) ** 0.1 % 0.01),
    "NMF, sparse": (tr.NMF(10, "kl", **BRIEF).fit, SPARSE),
    "kernel PCA": (tr.KernelPCA().fit, dense(12_000, 2000)),
    "kernel PCA, landmarks": (tr.KernelPCA(landmarks=500).fit, TALL),
    "kernel PCA, many landmarks": (tr.KernelPCA(landmarks=3000).fit, dense(12_000, 5)),
    "classical MDS": (tr.ClassicalMDS().fit, lambda shrink: 9 * TALL(shrink)),
    "classical MDS, cosine": (tr.ClassicalMDS(metric="cosine", landmarks=100).fit, TALL),
    "classical MDS, a matrix": (tr.ClassicalMDS(metric="precomputed").fit, square(6000)),
    "metric MDS": (tr.MetricMDS(**BRIEF).fit, TALL),
    "metric MDS, wide": (tr.MetricMDS(**BRIEF).fit, WIDE),
    "Sammon, a matrix": (tr.Sammon(metric="precomputed", **BRIEF).fit, square(6000)),
    "nonmetric MDS": (tr.NonmetricMDS(**BRIEF).fit, dense(5000, 5)),
    "nonmetric MDS, ties": (lambda x: tr.NonmetricMDS(**BRIEF).fit((x * 9).round()), dense(5000, 5)),
    "t-SNE": (tr.TSNE(early_iter=0, max_iter=1).fit, dense(150_000, 5)),
    "t-SNE, wide": (tr.TSNE(early_iter=0, max_iter=1).fit, WIDE),
    "UMAP": (tr.UMAP(n_neighbors=50, n_epochs=2).fit, dense(300_000, 5)),
    "autoencoder": (tr.Autoencoder(hidden=(3000, 3000), max_epochs=1).fit, dense(1200, 100)),
    "dissimilarity": (lambda x: tr.dissimilarity(x, metric="cosine"), dense(8000, 3000)),
}


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(name):
    """The most that any check would have let the process grow by, and what it grew by."""
    job, make = JOBS[name]
    job(make(10))  # so that libraries and kernels are loaded
    x, allowed = make(1), [0]

    def note(needed, device, *_):
        allowed.append(resident("VmRSS") - before + needed)
        return True

    for module in list(sys.modules.values()):
        if module.__name__.startswith("torchreduce") and hasattr(module, "fits"):
            module.fits = note
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = resident("VmRSS")
    job(x)
    return max(allowed) + memory.WORKSPACE_BYTES["cpu"], resident("VmHWM") - before


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.cuda.is_available = lambda: False
    print(json.dumps(measure(sys.argv[1])))
