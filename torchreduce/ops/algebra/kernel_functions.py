"""The kernels of kernel PCA. Each may be off by a constant, which centring removes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import condensed
from torchreduce.ops.algebra.products import gram, product, squared_lengths
from torchreduce.ops.pairs.distances import euclidean
from torchreduce.runtime.dispatch import is_traced, operation
from torchreduce.runtime.tiles import empty

KERNELS = ("rbf", "polynomial", "cosine", "linear", "precomputed")
KERNEL_CELLS = 2**17
LEAST_EXPONENT = -40.0  # its exponential is below float64's rounding


@dataclass
class KernelFunction:
    name: str
    sigma: float
    degree: int = 3
    coef0: float = 1.0

    def prepare(self, x: Tensor, origin: Tensor) -> Tensor:
        """Rows as `__call__` takes them. Where a shift changes nothing, `origin` saves their digits."""
        if self.name == "cosine":
            return torch.nn.functional.normalize(x.double(), eps=1e-300)
        rows = empty(x, *x.shape, dtype=torch.float64).copy_(x)
        rows = rows if self.name == "polynomial" else rows.sub_(origin)
        return rows if self.name == "linear" else rows.div_(self.sigma)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        is_wide_square = not is_traced(a, b) and a.shape[1] > len(a) and a.is_set_to(b)
        products = gram(a.T).to(a.dtype) if is_wide_square else product(a, b.T)
        if self.name == "rbf":
            gaussian = gaussian_less_one.definition if is_traced(a, b) else gaussian_less_one
            squares = [products.diagonal().clone()] * 2 if is_wide_square else map(squared_lengths, (a, b))
            return gaussian(products, *squares)
        return (products + self.coef0) ** self.degree if self.name == "polynomial" else products


@operation(cpu=KERNEL_CELLS)
def gaussian_less_one(products: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """exp(-‖a - b‖² / 2) - 1, in place of a·b, given each side's squares.

    A wide kernel keeps its digits that way.
    """
    return products.sub_(across / 2).sub_(down[:, None] / 2).clamp_(LEAST_EXPONENT, 0).expm1_()


@operation(cpu=KERNEL_CELLS)
def products_both_ways(block: Tensor, right: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
    """`block @ right` and `block.T @ left`, where those have equally many columns, and few."""
    return product(block, right), product(left.T, block).T


def median_distance(rows: Tensor) -> float:
    """The median distance between rows; between different rows if most are equal; else 1."""
    distances = condensed(euclidean(rows, rows)).cpu().numpy()
    if not distances.any():
        return 1.0
    return _median(distances) or _median(distances[distances > 0])


def _median(values: np.ndarray) -> float:
    """NumPy's own selects three ranks, which is many times slower than one."""
    values.partition(middle := len(values) // 2)
    return float(values[middle] + values[: middle + len(values) % 2].max()) / 2
