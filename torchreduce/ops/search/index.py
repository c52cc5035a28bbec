"""Finding nearest neighbours by comparing all pairs, which every quicker index must agree with."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchreduce.runtime.tiles import row_tiles


class Index:
    """Finds neighbours among `n` rows, here by looking at them all.

    `distances_from` gives a new matrix from some queries, or some of the rows' numbers, to all the rows.
    """

    order: Tensor  # of the rows: one that keeps neighbours near each other in memory, if any is known

    def __init__(
        self, n: int, like: Tensor, distances_from: Callable[[Tensor, Tensor | None], Tensor]
    ) -> None:
        self.order = torch.arange(n, device=like.device)
        self.like = like
        self.distances_from = distances_from

    def search(
        self, k: int, rows: Tensor | None = None, queries: Tensor | None = None, probe_radius: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """Distances and int32 indices, nearest first: of `queries`, or else of `rows` among the other rows.

        A `probe_radius` below 1 allows an approximate search.
        """
        if rows is None:
            rows = torch.arange(
                len(self.order) if queries is None else queries.shape[0], device=self.order.device
            )
        values = self.like.new_empty(len(rows), k)
        columns = torch.empty_like(values, dtype=torch.int32)
        for tile in row_tiles(len(rows), len(self.order), rows.device, least=256):
            block = self.distances_from(rows[tile], queries)
            if queries is None:
                block.scatter_(1, rows[tile, None], torch.nan)  # which sorts last
            values[tile], columns[tile] = block.topk(k, dim=1, largest=False)
        return values, columns

    def whole_blocks(self, share: slice) -> slice:
        """That range of `order`, widened until an approximate search finds what it would among all of it."""
        return share

    def probe_radius_for(self, recall: float, rows: Tensor, distances: Tensor, indices: Tensor) -> float:
        """The radius that finds this share of the true neighbours of `rows`; 1 if that saves no time."""
        return 1.0
