"""The table of methods. A name here is the method's name in configs and in saved files."""

from torchreduce.core.chain import Chain
from torchreduce.core.registry import register
from torchreduce.core.saving import load
from torchreduce.methods.linear.ica import ICA
from torchreduce.methods.linear.nmf import NMF
from torchreduce.methods.linear.pca import PCA
from torchreduce.methods.neighbors.pacmap import PaCMAP
from torchreduce.methods.neighbors.tsne import TSNE
from torchreduce.methods.neighbors.umap import UMAP
from torchreduce.methods.networks.autoencoder import Autoencoder
from torchreduce.methods.networks.parametric import ParametricMap
from torchreduce.methods.spectral.classical_mds import ClassicalMDS
from torchreduce.methods.spectral.diffusion_map import DiffusionMap
from torchreduce.methods.spectral.isomap import Isomap
from torchreduce.methods.spectral.kernel_pca import KernelPCA
from torchreduce.methods.spectral.laplacian import SpectralEmbedding
from torchreduce.methods.steps.harmony import Harmony
from torchreduce.methods.steps.preprocess import Preprocess
from torchreduce.methods.steps.regress_out import RegressOut
from torchreduce.methods.stress.metric import MetricMDS
from torchreduce.methods.stress.nonmetric import NonmetricMDS
from torchreduce.methods.stress.phate import PHATE
from torchreduce.methods.stress.sammon import Sammon

METHODS = register(
    pca=PCA,
    kernel_pca=KernelPCA,
    ica=ICA,
    nmf=NMF,
    classical_mds=ClassicalMDS,
    metric_mds=MetricMDS,
    sammon=Sammon,
    nonmetric_mds=NonmetricMDS,
    tsne=TSNE,
    umap=UMAP,
    pacmap=PaCMAP,
    spectral=SpectralEmbedding,
    diffusion_map=DiffusionMap,
    isomap=Isomap,
    phate=PHATE,
    autoencoder=Autoencoder,
    parametric=ParametricMap,
)
# These come before a method, and keep the number of columns or choose among them.
STEPS = register(preprocess=Preprocess, regress_out=RegressOut, harmony=Harmony)

# `load` is given out from here, where every class that a file may hold has been registered.
__all__ = ["METHODS", "STEPS", "Chain", "Preprocess", "load"]
