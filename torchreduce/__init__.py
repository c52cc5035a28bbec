"""Dimension reduction in PyTorch. Every method is a torch module and a scikit-learn estimator."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchreduce import analysis, callbacks, exceptions, losses, plot
    from torchreduce.dissimilarities.matrix import dissimilarity
    from torchreduce.graph.neighbor_graph import NeighborGraph, neighbors
    from torchreduce.inputs.objects import as_features
    from torchreduce.io.reader import read
    from torchreduce.methods import (
        ICA,
        NMF,
        PCA,
        PHATE,
        TSNE,
        UMAP,
        Autoencoder,
        ClassicalMDS,
        DiffusionMap,
        Harmony,
        Isomap,
        KernelPCA,
        MetricMDS,
        NonmetricMDS,
        PaCMAP,
        ParametricMap,
        Preprocess,
        RegressOut,
        Sammon,
        SpectralEmbedding,
        load,
    )
    from torchreduce.report.explorer import explore

__version__ = "0.2.0.dev0"
__all__ = [
    "ICA",
    "NMF",
    "PCA",
    "PHATE",
    "TSNE",
    "UMAP",
    "Autoencoder",
    "ClassicalMDS",
    "DiffusionMap",
    "Harmony",
    "Isomap",
    "KernelPCA",
    "MetricMDS",
    "NeighborGraph",
    "NonmetricMDS",
    "PaCMAP",
    "ParametricMap",
    "Preprocess",
    "RegressOut",
    "Sammon",
    "SpectralEmbedding",
    "analysis",
    "as_features",
    "callbacks",
    "dissimilarity",
    "exceptions",
    "explore",
    "load",
    "losses",
    "neighbors",
    "plot",
    "read",
]

_SUBMODULES = ("analysis", "callbacks", "exceptions", "losses", "plot")
# All else is in `methods`.
_HOMES = {
    "as_features": "inputs.objects",
    "dissimilarity": "dissimilarities.matrix",
    "explore": "report.explorer",
    "read": "io.reader",
    "neighbors": "graph.neighbor_graph",
    "NeighborGraph": "graph.neighbor_graph",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that the command line can check its options without waiting for torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'methods')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
