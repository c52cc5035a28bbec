"""The map of methods that centre the rows and multiply them by a matrix."""

from torch import Tensor

from torchreduce.ops.centring import subtract_mean
from torchreduce.ops.matrices import is_sparse, with_values


def project(x: Tensor, mean: Tensor, weights: Tensor) -> Tensor:
    """(x - mean) @ weights.T, in the dtype of `x`. Sparse rows stay sparse."""
    if not is_sparse(x):
        return subtract_mean(x, mean) @ weights.to(x.dtype).T
    wide = weights.double().T
    return (with_values(x, x.values().double()) @ wide - mean.double() @ wide).to(x.dtype)


def restore(z: Tensor, mean: Tensor, patterns: Tensor) -> Tensor:
    """z @ patterns + mean, in the dtype of `z`."""
    return (z @ patterns.to(z.dtype) + mean).to(z.dtype)
