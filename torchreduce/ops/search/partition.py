"""Rows cut into parts by k-means, so that a search can skip each part whose border is beyond its reach."""

import math

from torch import Tensor

from torchreduce.ops.algebra.matrices import column_medians
from torchreduce.ops.pairs.distances import euclidean
from torchreduce.ops.search.index import Index
from torchreduce.ops.search.k_means import moved_to_means, nearest_centres
from torchreduce.ops.search.kd_tree import tree_order
from torchreduce.runtime.random_streams import Purpose, RandomStream

SAMPLE_PER_PART, ROUNDS = 32, 4  # of k-means
ROUNDING = 1e-5  # the greatest relative error of a squared distance


class PartitionedIndex(Index):
    """A subclass defines `search`. `cell_ids` gives each row's part, and `order` lists the parts in turn."""

    part_rows: int  # on average, or 0.7 √n if that is more

    def __init__(self, x: Tensor, query_count: int) -> None:
        self.x = x.contiguous()
        n = len(x)
        count = max(1, n // max(self.part_rows, int(0.7 * math.sqrt(n))))
        self._find_centres(count if query_count > 2 * count else 1)
        self.cell_ids = self._cell_ids_of(self.x)
        self.order = self.cell_ids.argsort(stable=True)
        self.sizes = self.cell_ids.bincount(minlength=len(self.centres))
        self.apart = euclidean(self.centres, self.centres)

    def probe_radius_for(self, recall: float, rows: Tensor, distances: Tensor, indices: Tensor) -> float:
        needed = (self._borders_met_by(rows) / distances[:, -1:]).nan_to_num_(0, 2)
        probe_radius = float(needed.gather(1, self.cell_ids[indices]).quantile(recall))
        approximate, exact = (((needed <= limit) * self.sizes).sum() for limit in (probe_radius, 1))
        return probe_radius if exact > 2 * approximate + 2000 * len(rows) else 1.0

    def _borders(self, squares: Tensor, cell_ids: Tensor) -> Tensor:
        """From squares to the centres, the distance to the plane half way between home and each part."""
        beyond = squares.sub_(squares.gather(1, cell_ids[:, None]), alpha=1 + 2 * ROUNDING)
        return beyond.div_(self.apart[cell_ids]).div_(2).nan_to_num_(0, 0, 0)  # equal centres give no bound

    def _borders_met_by(self, rows: Tensor) -> Tensor:
        """Those that decide which parts a search for each row looks into."""
        return self._borders(euclidean(self.x[rows], self.centres).square_(), self.cell_ids[rows])

    def _find_centres(self, count: int) -> None:
        sample = self.x[
            RandomStream(0, Purpose.PARTITION).subset(len(self.x), SAMPLE_PER_PART * count, self.x.device)
        ]
        self._set_centres(sample[:count] if count > 1 else column_medians(sample)[None])
        for _ in range(ROUNDS if count > 1 else 0):
            self._set_centres(moved_to_means(self.centres, sample, self._cell_ids_of(sample)))
        # In this order, nearby rows are near in memory too.
        self._set_centres(self.centres[tree_order(self.centres.cpu().numpy(), 2)])

    def _set_centres(self, centres: Tensor) -> None:
        self.centres = centres

    def _cell_ids_of(self, asked: Tensor) -> Tensor:
        return nearest_centres(asked, self.centres)
