"""Matrix products, of which the first factor can be measured from an origin without being copied.

An origin broadcasts against that factor, and may have a wider dtype.
"""

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import is_traced, operation
from torchreduce.runtime.tiles import tiles_of

KERNEL_TERMS = 2**22  # multiplications; for fewer, torch's lower cost of a call wins
SUMMED_ROWS = 4096  # of a long sum in float32, before they join a float64 total


def _is_large(a: Tensor, b: Tensor, origin: Tensor | None = None) -> bool:
    return not is_traced(a, b, origin) and a.numel() * max(b.shape[1], 16) >= KERNEL_TERMS


@operation(cpu=_is_large)
def product(a: Tensor, b: Tensor, origin: Tensor | None = None) -> Tensor:
    """(a - origin) @ b, in the dtype of `b`."""
    return (a if origin is None else a - origin).to(b.dtype) @ b


@operation(cpu=lambda a, origin=None: a.numel() * max(a.shape[1], 16) >= KERNEL_TERMS)
def gram(a: Tensor, origin: Tensor | None = None) -> Tensor:
    """The float64 matrix (a - origin)ᵀ(a - origin), from products in the dtype of that difference."""
    total = a.new_zeros(a.shape[1], a.shape[1], dtype=torch.float64)
    for rows in tiles_of(a, SUMMED_ROWS):
        tile = a[rows] if origin is None else a[rows] - origin.expand_as(a)[rows]
        total += tile.T @ tile
    return total


def squared_lengths(rows: Tensor) -> Tensor:
    """Without a copy of the rows."""
    return torch.linalg.vector_norm(rows, dim=1).square()
