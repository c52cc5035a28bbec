"""Judging a reduction and reading it: scores, checks, clusters, features, variables and tests of groups."""

from torchreduce.analysis.alignment import align, disparity
from torchreduce.analysis.batches import mixing
from torchreduce.analysis.choice import Choice, choose_k
from torchreduce.analysis.clustering import Clustering, cluster
from torchreduce.analysis.features import feature_scores, markers
from torchreduce.analysis.group_tests import Permanova, permanova
from torchreduce.analysis.quality_control import quality_control
from torchreduce.analysis.residuals import Shepard, point_stress, shepard
from torchreduce.analysis.scores import point_recall, quality
from torchreduce.analysis.transfer import transfer_labels
from torchreduce.analysis.tree import SpanningTree, spanning_tree
from torchreduce.analysis.variables import fit_variables

__all__ = [
    "Choice",
    "Clustering",
    "Permanova",
    "Shepard",
    "SpanningTree",
    "align",
    "choose_k",
    "cluster",
    "disparity",
    "feature_scores",
    "fit_variables",
    "markers",
    "mixing",
    "permanova",
    "point_recall",
    "point_stress",
    "quality",
    "quality_control",
    "shepard",
    "spanning_tree",
    "transfer_labels",
]
