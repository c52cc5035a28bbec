"""Every figure of a report, as a function that gives a matplotlib figure."""

from torchreduce.report.checks import choice, confusion, consensus, curves, scree, shepard
from torchreduce.report.components import biplot, component_images, loadings, reconstructions, sources
from torchreduce.report.maps import embedding, embeddings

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
    "reconstructions",
    "scree",
    "shepard",
    "sources",
]
