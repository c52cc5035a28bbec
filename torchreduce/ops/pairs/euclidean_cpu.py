"""Distances in many columns from matrix products. Where those would cancel, they come from differences."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra.products import gram, squared_lengths
from torchreduce.ops.pairs.blocks_cpu import fill_blocks
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.vectors import WIDE, cell, total, wide_load, wide_zeros

# A squared distance from products is used if it is at least this share of the rows' squared lengths.
# It has then lost at most 4 bits, or 10 in float64.
TRUSTED = {torch.float32: 2**-4, torch.float64: 2**-10}
ORIGIN_ROWS = 15
FEW_ROWS = 256


def by_products(a: Tensor, b: Tensor) -> Tensor:
    given = (array(a), array(b))
    origin = _origin(b)
    if a is b and a.shape[1] > 4 * len(a):  # too few blocks to share out, so the columns are shared
        products = array(gram(a.T, None if origin is None else origin[:, None]).to(a.dtype))
        squares = products.diagonal().copy()
        _finish(products, squares, squares, *given, TRUSTED[a.dtype])
        return torch.from_numpy(products)
    across = _reader(given[1], origin, len(a))
    down = across if a is b else _reader(given[0], origin, len(b))
    result = np.empty((len(a), len(b)), given[0].dtype)

    def fill(rows: slice, columns: slice) -> None:
        (left, left_squares), (right, right_squares) = down(rows), across(columns)
        products = left @ right.T
        _finish(products, left_squares, right_squares, given[0][rows], given[1][columns], TRUSTED[a.dtype])
        result[rows, columns] = products

    fill_blocks(result, fill, a is b, a.shape[1])
    return torch.from_numpy(result)


def _origin(rows: Tensor) -> Tensor | None:
    """Values that occur, so that whole numbers stay whole and their ties exact. None if zero will do."""
    sample = rows[:: -(-len(rows) // ORIGIN_ROWS)]
    spread = squared_lengths(sample - sample.mean(0)).sum()
    if spread >= 8 * TRUSTED[rows.dtype] * squared_lengths(sample).sum():
        return None
    return torch.from_numpy(np.sort(array(sample).T.copy())[:, len(sample) // 2].copy())


def _reader(
    rows: np.ndarray, origin: Tensor | None, others: int
) -> Callable[[slice], tuple[np.ndarray, ...]]:
    """Gives some of the rows from the origin, and their squares. Few `others` do not repay a copy."""

    def measured(part: slice) -> tuple[np.ndarray, ...]:
        values = rows[part] if origin is None else rows[part] - array(origin)
        return values, np.vecdot(values, values)

    if others <= FEW_ROWS < len(rows):
        return measured
    whole = measured(slice(None))
    return lambda part: tuple(values[part] for values in whole)


@kernel
def _finish(
    products: np.ndarray, down: np.ndarray, across: np.ndarray, a: np.ndarray, b: np.ndarray, trusted: float
) -> None:
    share = products.dtype.type(trusted)
    for i in range(len(down)):
        row = products[i]
        own = down[i]
        doubts = 0
        for j in range(len(row)):
            sizes = own + across[j]
            square = sizes - (row[j] + row[j])
            is_sure = square >= share * sizes
            row[j] = math.sqrt(square) if is_sure else -share
            doubts += not is_sure
        for j in range(len(row) if doubts else 0):
            if row[j] < 0:
                row[j] = math.sqrt(square_between(a, i, b, j))


@inline
def square_between(first: np.ndarray, i: int, second: np.ndarray, j: int) -> Any:
    width = first.shape[1]
    sums = wide_zeros(first)
    for axis in range(0, width - WIDE + 1, WIDE):
        gaps = wide_load(first, i * width + axis) - wide_load(second, j * width + axis)
        sums += gaps * gaps
    square = total(sums)
    for axis in range(width - width % WIDE, width):
        gap = cell(first, i * width + axis) - cell(second, j * width + axis)
        square += gap * gap
    return square
