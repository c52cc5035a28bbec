"""The kernels of kernel PCA. Each may be off by a constant, which centring removes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

KERNELS = ("rbf", "polynomial", "cosine", "linear", "precomputed")


@dataclass
class KernelFunction:
    name: str
    sigma: float
    degree: int = 3
    coef0: float = 1.0

    def prepare(self, x: Tensor, origin: Tensor) -> Tensor:
        """Rows as `__call__` takes them. Where a shift changes nothing, `origin` saves their digits."""
        x = x.double()
        if self.name == "cosine":
            return torch.nn.functional.normalize(x, eps=1e-300)
        if self.name == "linear":
            return x - origin
        return (x - origin if self.name == "rbf" else x) / self.sigma

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        if self.name == "rbf":
            exponent = torch.addmm(b.square().sum(1) / -2, a, b.T).sub_(a.square().sum(1, keepdim=True) / 2)
            return exponent.clamp_(-100, 0).expm1_()  # less 1, so that a wide kernel keeps its digits
        products = a @ b.T
        return (products + self.coef0) ** self.degree if self.name == "polynomial" else products


def median_distance(rows: Tensor) -> float:
    """The median distance between rows; between different rows if most are equal; else 1."""
    distances = torch.pdist(rows).cpu().numpy()
    for candidates in (distances, distances[distances > 0]):
        if len(candidates) and (median := float(np.median(candidates))):
            return median
    return 1.0
