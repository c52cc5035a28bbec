"""Dimension reduction in PyTorch. Every method is a torch module and a scikit-learn estimator."""

from torchreduce.dissimilarities.matrix import dissimilarity
from torchreduce.methods.pca import PCA
from torchreduce.methods.tsne import TSNE
from torchreduce.saving import load

__version__ = "0.1.0"
__all__ = ["PCA", "TSNE", "dissimilarity", "load"]
