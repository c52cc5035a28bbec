"""Leading eigenvectors of a symmetric matrix that is known only by its products."""

import warnings
from collections.abc import Callable

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from torchreduce.ops.algebra.products import gram, product
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.random_streams import RandomStream

MOST_PRODUCTS = 500
BLOCKS_KEPT = 6
SMALL_MATRIX = 200  # rows of a matrix that is quicker to decompose whole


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
    if size <= max(columns, SMALL_MATRIX):
        matrix = multiply(torch.eye(size, dtype=like.dtype, device=like.device))
        return top_of_matrix(matrix.double(), k)
    epsilon = torch.finfo(like.dtype).eps
    tolerance = 1e-5 if like.dtype == torch.float32 else 1e-10
    fresh = RandomStream(seed).normal(size, width, like=like).double()
    basis, images = fresh.new_empty(2, columns, size).mT
    projected = fresh.new_zeros(columns, columns)
    used = 0
    for _ in range(MOST_PRODUCTS):
        fresh = _orthonormal_to(basis[:, :used], fresh)
        new = slice(used, used := used + fresh.shape[1])
        basis[:, new] = fresh
        images[:, new] = multiply(fresh.to(like.dtype).contiguous())
        projected[new, :used] = product(images[:, new].T, basis[:, :used])  # the lower triangle is enough
        values, mixes = top_of_matrix(projected[:used, :used], used)
        vectors = product(basis[:, :used], mixes[:, :width])
        residuals = product(images[:, :used], mixes[:, :width]).addcmul_(vectors, values[:width], value=-1)
        allowed = tolerance * values[:width].abs() + 16 * epsilon * values.abs().max()
        unsettled = residuals.square().sum(0) > allowed.square()
        if not unsettled[:k].any():
            break
        fresh = residuals if unsettled.all() else residuals[:, unsettled]
        if used + fresh.shape[1] > columns:
            for kept in (basis, images):
                kept[:, : 3 * width] = product(kept[:, :used], mixes[:, : 3 * width])
            used = 3 * width
            projected[:used, :used] = values[:used].diag()
    else:
        message = f"The eigenvector search reached its limit of {MOST_PRODUCTS} iterations."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return values[:k], vectors[:, :k]


def _orthonormal_to(basis: Tensor, block: Tensor) -> Tensor:
    for _ in range(3):
        block = orthonormal(block)
        overlap = product(basis.T, block)
        block = block - product(basis, overlap)
        if (size := float(overlap.norm())) < 0.5:  # else it nearly lay in the basis, so go round again
            break
    if size > 1e-4:
        return orthonormal(block)
    return block.addmm(block, overlap.T @ overlap, alpha=0.5)  # a first-order repair is exact here


def orthonormal(columns: Tensor) -> Tensor:
    """Q of the QR decomposition, up to signs.

    Cholesky's route takes two products, where Householder's is slow on many rows. It squares the
    condition number, so it serves only columns that are far from dependent.
    """
    if columns.numel() >= 2**16:
        products = gram(columns)
        factor, failed = torch.linalg.cholesky_ex(products, upper=True)
        inverse = torch.linalg.solve_triangular(factor, torch.eye(len(factor)).to(factor), upper=True)
        if not failed and (products.diagonal() @ inverse.square().sum(1)) < 100 * len(factor):
            return product(columns, inverse)
    return interruptible(torch.linalg.qr)(columns).Q


def search_memory(size: int, k: int, spare: int) -> int:
    return 40 * size * min(size, BLOCKS_KEPT * _block_width(k, spare))


def _block_width(k: int, spare: int) -> int:
    """A wide block fills whole vectors of 16, which the products would pad it to anyway."""
    width = k + max(spare, k // 6)
    return width if width <= 24 else -(-width // 16) * 16


def top_of_matrix(matrix: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `top_eigenpairs`, for a small matrix at hand."""
    # A GPU's float32 solver for small matrices leaves the vectors' lengths out by 1 in 50,000.
    values, vectors = interruptible(torch.linalg.eigh)(matrix.double() if matrix.is_cuda else matrix)
    return values.flip(0)[:k].to(matrix.dtype), vectors.flip(1)[:, :k].to(matrix.dtype)


def leading_signs(vectors: Tensor) -> Tensor:
    """The sign that makes each column's largest entry positive; near-ties go to the first."""
    sizes = vectors.abs()
    leader = (sizes >= sizes.amax(0) * (1 - 1e-5)).int().argmax(0, keepdim=True)
    return torch.where(vectors.gather(0, leader)[0] < 0, -1, 1)
