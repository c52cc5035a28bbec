"""Judging a reduction: quality scores, checks of a map, the number of components, and clusters."""

from torchreduce.analysis.choice import Choice, choose_k
from torchreduce.analysis.clustering import Clustering, cluster
from torchreduce.analysis.residuals import Shepard, point_stress, shepard
from torchreduce.analysis.scores import quality
from torchreduce.analysis.tree import SpanningTree, spanning_tree

__all__ = [
    "Choice",
    "Clustering",
    "Shepard",
    "SpanningTree",
    "choose_k",
    "cluster",
    "point_stress",
    "quality",
    "shepard",
    "spanning_tree",
]
