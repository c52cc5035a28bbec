"""Products by NumPy, in pieces that the shapes alone decide, so that no sum depends on the threads."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra.products import SUMMED_ROWS
from torchreduce.runtime.blas import map_products, summed_products

PIECE_CELLS = 2**17  # a piece of this size is still in cache when it has been measured from the origin
FEWEST_PIECES = 8


def product(a: Tensor, b: Tensor, origin: Tensor | None = None) -> Tensor:
    m, depth = a.shape
    right = b.detach().numpy()
    n = right.shape[1]
    left = _reader(a, origin, right.dtype)
    if depth > 4 * max(m, n):
        return _summed(lambda part: left(np.s_[:, part]) @ right[part], depth, m, n).to(b.dtype)
    result = np.empty((m, n), right.dtype)
    if m >= n:
        parts = _pieces(m, max(PIECE_CELLS // depth, min(n, 1024), 64))
        map_products(
            lambda part: np.matmul(left(part), right, out=result[part]), parts, a.numel() * max(n, 16)
        )
    else:
        whole = left(np.s_[:])
        parts = _pieces(n, 1024)
        map_products(
            lambda part: np.matmul(whole, right[:, part], out=result[:, part]), parts, b.numel() * max(m, 16)
        )
    return torch.from_numpy(result)


def gram(a: Tensor, origin: Tensor | None = None) -> Tensor:
    read = _reader(a, origin)

    def term(part: slice) -> np.ndarray:
        tile = read(part)
        return tile.T @ tile  # NumPy sees the symmetry, and multiplies one triangle

    return _summed(term, len(a), a.shape[1], a.shape[1])


def _reader(a: Tensor, origin: Tensor | None, dtype: np.dtype | None = None) -> Callable[..., np.ndarray]:
    """The function that gives a part of `a - origin`."""
    values = a.detach().numpy()
    if origin is None:
        return lambda part: np.asarray(values[part], dtype)
    origins = np.broadcast_to(origin.detach().numpy(), values.shape)
    return lambda part: np.asarray(values[part] - origins[part], dtype)


def _pieces(count: int, most: int) -> list[slice]:
    pieces = min(count, max(-(-count // most), min(FEWEST_PIECES, 2 * -(-count // 1024))))
    pieces += pieces % 2 * (pieces < count)
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def _summed(term: Callable[[slice], np.ndarray], depth: int, m: int, n: int) -> Tensor:
    # Each piece costs a pass over the result, so a large result needs long pieces.
    length = min(max(4 * PIECE_CELLS // max(m, n), 16 * min(m, n)), 64 * PIECE_CELLS // max(m, n))
    parts = _pieces(depth, min(max(length, 64), 4 * SUMMED_ROWS))
    return torch.from_numpy(summed_products(term, parts, depth * max(m, 16) * max(n, 16), m * n))
