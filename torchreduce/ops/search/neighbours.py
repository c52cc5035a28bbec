"""Nearest neighbours."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchreduce.ops.pairs.distances import euclidean
from torchreduce.runtime.dispatch import operation
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.tiles import row_tiles

MOST_EXACT_ROWS = 200_000  # on the CPU


def search_is_exact(x: Tensor) -> bool:
    return not x.is_cpu or len(x) <= MOST_EXACT_ROWS


@operation()
def nearest_neighbours(
    x: Tensor, k: int, queries: Tensor | None = None, shard: Shard = ALONE
) -> tuple[Tensor, Tensor]:
    """Each query's `k` nearest rows of `x`: Euclidean distances, and int32 indices, nearest first.

    Without `queries`, each row's nearest other rows. Squares must fit the dtype: scale `x` first.
    The CPU kernel finds about 98% of those when there are more than 200,000 rows.
    """
    asked = x if queries is None else queries
    shape = (len(asked), len(x))
    return smallest_in_rows(lambda tile: euclidean(asked[tile], x), shape, k, x, queries is None, shard)


def smallest_in_rows(
    matrix_rows: Callable[[slice], Tensor],
    shape: tuple[int, int],
    k: int,
    like: Tensor,
    skip_diagonal: bool,
    shard: Shard,
) -> tuple[Tensor, Tensor]:
    """The `k` smallest values of each row, and their columns, of a matrix made a tile at a time."""
    own = shard.share(shape[0])
    values = like.new_empty(own.stop - own.start, k)
    columns = torch.empty_like(values, dtype=torch.int32)
    for tile in row_tiles(len(values), shape[1], like.device, least=256):
        block = matrix_rows(slice(own.start + tile.start, own.start + tile.stop))
        if skip_diagonal:
            block.diagonal(own.start + tile.start).fill_(torch.nan)  # which sorts last
        values[tile], columns[tile] = block.topk(k, dim=1, largest=False)
    return shard.gather(values, shape[0]), shard.gather(columns, shape[0])
