"""Filling a matrix of pairs a block at a time, and a symmetric one from its upper blocks alone."""

import itertools
from collections.abc import Callable

import numpy as np

from torchreduce.runtime.blas import map_products

LONGEST_SIDE = 512
SHORTEST_SIDE = 64


def fill_blocks(
    result: np.ndarray, fill: Callable[[slice, slice], None], is_symmetric: bool, terms: float
) -> None:
    """`fill(rows, columns)` writes that block. `terms` is the work for one cell, in multiplications."""
    side = min(LONGEST_SIDE, SHORTEST_SIDE * -(-max(result.shape) // (3 * SHORTEST_SIDE)))
    down, across = ([slice(i, min(i + side, n)) for i in range(0, n, side)] for n in result.shape)
    blocks = (
        itertools.combinations_with_replacement(down, 2) if is_symmetric else itertools.product(down, across)
    )

    def task(block: tuple[slice, slice]) -> None:
        rows, columns = block
        fill(rows, columns)
        if is_symmetric and rows != columns:
            for top in range(rows.start, rows.stop, SHORTEST_SIDE):  # a band that stays in cache
                band = slice(top, min(top + SHORTEST_SIDE, rows.stop))
                result[columns, band] = result[band, columns].T

    map_products(task, list(blocks), result.size * (terms + 50) / (1 + is_symmetric))
