"""The table of methods. A name here is the method's name in configs and in saved files."""

from torchreduce.methods.base import Reducer
from torchreduce.methods.pca import PCA
from torchreduce.methods.tsne import TSNE

METHODS: dict[str, type[Reducer]] = {
    "pca": PCA,
    "tsne": TSNE,
}
