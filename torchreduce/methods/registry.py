"""The table of methods. A name here is the method's name in configs and in saved files."""

from typing import Any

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

METHODS: dict[str, Any] = {
    "pca": PCA,
    "kernel_pca": KernelPCA,
    "ica": ICA,
    "nmf": NMF,
    "classical_mds": ClassicalMDS,
    "metric_mds": MetricMDS,
    "sammon": Sammon,
    "nonmetric_mds": NonmetricMDS,
    "tsne": TSNE,
    "autoencoder": Autoencoder,
    "parametric": ParametricMap,
}
