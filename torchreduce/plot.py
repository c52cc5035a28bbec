"""Every figure of a report, as a function that gives a matplotlib figure."""

from torchreduce.report.checks import choice, confusion, consensus, curves, scree, shepard
from torchreduce.report.components import component_images, loadings, markers, reconstructions, sources
from torchreduce.report.maps import biplot, embedding, embeddings

__all__ = [
    "biplot",
    "choice",
    "component_images",
    "confusion",
    "consensus",
    "curves",
    "embedding",
    "embeddings",
    "loadings",
    "markers",
    "reconstructions",
    "scree",
    "shepard",
    "sources",
]
