"""Dimension reduction in PyTorch. Every method is a torch module and a scikit-learn estimator."""

import importlib
from types import ModuleType

from torchreduce.dissimilarities.matrix import dissimilarity
from torchreduce.methods.autoencoder import Autoencoder
from torchreduce.methods.classical_mds import ClassicalMDS
from torchreduce.methods.ica import ICA
from torchreduce.methods.kernel_pca import KernelPCA
from torchreduce.methods.metric_mds import MetricMDS
from torchreduce.methods.nmf import NMF
from torchreduce.methods.nonmetric_mds import NonmetricMDS
from torchreduce.methods.parametric import ParametricMap
from torchreduce.methods.pca import PCA
from torchreduce.methods.sammon import Sammon
from torchreduce.methods.tsne import TSNE
from torchreduce.saving import load

__version__ = "0.1.0"
__all__ = [
    "ICA",
    "NMF",
    "PCA",
    "TSNE",
    "Autoencoder",
    "ClassicalMDS",
    "KernelPCA",
    "MetricMDS",
    "NonmetricMDS",
    "ParametricMap",
    "Sammon",
    "dissimilarity",
    "load",
]


def __getattr__(name: str) -> ModuleType:
    """`analysis`, `losses` and `plot` load on first use."""
    if name in ("analysis", "losses", "plot"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
