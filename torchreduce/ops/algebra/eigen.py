"""Leading eigenvectors of a symmetric matrix that is known only by its products."""

import warnings
from collections.abc import Callable

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.random_streams import RandomStream

MOST_PRODUCTS = 500
BLOCKS_KEPT = 6


def top_eigenpairs(
    multiply: Callable[[Tensor], Tensor], size: int, k: int, like: Tensor, seed: int, spare: int = 6
) -> tuple[Tensor, Tensor]:
    """The `k` largest eigenvalues, falling, and their vectors as columns; both float64.

    A restarted block Krylov search from a random start, run until the residuals are small.
    `multiply` takes and gives blocks of columns with the dtype and device of `like`. A block has at
    least `spare` columns beyond `k`.
    """
    width = _block_width(k, spare)
    columns = min(size, BLOCKS_KEPT * width)
    require_memory(
        search_memory(size, k, spare), like.device, "The eigenvector search", "Ask for fewer components."
    )
    if size == columns:
        matrix = multiply(torch.eye(size, dtype=like.dtype, device=like.device))
        return top_of_matrix(matrix.double(), k)
    epsilon = torch.finfo(like.dtype).eps
    tolerance = 1e-5 if like.dtype == torch.float32 else 1e-10
    fresh = RandomStream(seed).normal(size, width, like=like).double()
    basis = images = fresh[:, :0]
    for _ in range(MOST_PRODUCTS):
        for _ in range(2):  # once is not enough when the block nearly lies in the basis
            fresh = interruptible(torch.linalg.qr)(fresh - basis @ (basis.T @ fresh)).Q
        basis = torch.cat([basis, fresh], dim=1)
        images = torch.cat([images, multiply(fresh.to(like.dtype).contiguous()).double()], dim=1)
        projected = basis.T @ images
        values, mixes = top_of_matrix((projected + projected.T) / 2, len(projected))
        vectors = basis @ mixes[:, :width]
        residuals = images @ mixes[:, :width] - vectors * values[:width]
        allowed = tolerance * values[:width].abs() + 16 * epsilon * values.abs().max()
        unsettled = residuals.norm(dim=0) > allowed
        if not unsettled[:k].any():
            break
        if basis.shape[1] + width > columns:
            basis, images = basis @ mixes[:, : 3 * width], images @ mixes[:, : 3 * width]
        fresh = residuals[:, unsettled]
    else:
        message = f"The eigenvector search reached its limit of {MOST_PRODUCTS} iterations."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return values[:k], vectors[:, :k]


def search_memory(size: int, k: int, spare: int) -> int:
    return 40 * size * min(size, BLOCKS_KEPT * _block_width(k, spare))


def _block_width(k: int, spare: int) -> int:
    return k + max(spare, k // 4)


def top_of_matrix(matrix: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `top_eigenpairs`, for a small matrix at hand."""
    values, vectors = interruptible(torch.linalg.eigh)(matrix)
    return values.flip(0)[:k], vectors.flip(1)[:, :k]


def leading_signs(vectors: Tensor) -> Tensor:
    """The sign that makes each column's largest entry positive; near-ties go to the first."""
    sizes = vectors.abs()
    leader = (sizes >= sizes.amax(0) * (1 - 1e-5)).int().argmax(0, keepdim=True)
    return torch.where(vectors.gather(0, leader)[0] < 0, -1, 1)
