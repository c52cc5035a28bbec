"""The map of methods that centre the rows and multiply them by a matrix."""

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space, euclidean_space
from torchreduce.ops.algebra.matrices import is_sparse
from torchreduce.ops.algebra.products import product
from torchreduce.ops.algebra.sparse import sparse_product


def project(x: Tensor, mean: Tensor, weights: Tensor) -> Tensor:
    """(x - mean) @ weights.T, in the dtype of `x`. Sparse rows stay sparse."""
    if not is_sparse(x):
        head = mean.to(x.dtype)  # what this rounds away is subtracted from the product, as `rest`
        rest = weights.double() @ (mean - head).double()
        return product(x, weights.to(x.dtype).T, head) - rest.to(x.dtype)
    weights64 = weights.double().T
    return (sparse_product(weights64, x) - mean.double() @ weights64).to(x.dtype)


def restore(z: Tensor, mean: Tensor, patterns: Tensor) -> Tensor:
    """z @ patterns + mean, in the dtype of `z`."""
    return (z @ patterns.to(z.dtype) + mean).to(z.dtype)


def whitened_space(x: Tensor, mean: Tensor, scale: Tensor, weights: Tensor) -> Space:
    """The rows, stretched as `project` stretches them; all other directions as its narrowest one."""
    centred = (x.double() - mean) / scale
    weights = weights.double() * scale
    _, gains, axes = torch.linalg.svd(weights[weights.any(1)], full_matrices=False)
    scores = centred @ axes.T
    if len(axes) in (0, x.shape[1]):
        return euclidean_space(scores * gains if len(axes) else centred)
    return euclidean_space(torch.cat([scores * gains, (centred - scores @ axes) * gains[0]], dim=1))
