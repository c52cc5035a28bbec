"""The kernels of kernel PCA. Each may be off by a constant, which centring removes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.pairs.distances import euclidean
from torchreduce.runtime.dispatch import operation

KERNELS = ("rbf", "polynomial", "cosine", "linear", "precomputed")
KERNEL_CELLS = 2**19  # for less, loading numba takes longer than it saves
LEAST_EXPONENT = -40.0  # its exponential is below float64's rounding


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
            traced = torch.compiler.is_compiling() or a.requires_grad or b.requires_grad
            gaussian = gaussian_less_one.definition if traced else gaussian_less_one
            return gaussian(a @ b.T, a.square().sum(1), b.square().sum(1))
        products = a @ b.T
        return (products + self.coef0) ** self.degree if self.name == "polynomial" else products


@operation(cpu=KERNEL_CELLS)
def gaussian_less_one(products: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """exp(-‖a - b‖² / 2) - 1, from a·b and each side's squares. A wide kernel keeps its digits that way."""
    return (products - across / 2).sub_(down[:, None] / 2).clamp_(LEAST_EXPONENT, 0).expm1_()


@operation(cpu=KERNEL_CELLS)
def products_both_ways(block: Tensor, right: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
    """`block @ right` and `block.T @ left`, where those have equally many columns, and few."""
    return block @ right, (left.T @ block).T


def median_distance(rows: Tensor) -> float:
    """The median distance between rows; between different rows if most are equal; else 1."""
    if rows.numel() < KERNEL_CELLS:
        distances = torch.pdist(rows).cpu().numpy()
    else:
        distances = euclidean(rows, rows).cpu().numpy()[np.triu_indices(len(rows), 1)]
    if not distances.any():
        return 1.0
    return float(np.median(distances) or np.median(distances[distances > 0]))
