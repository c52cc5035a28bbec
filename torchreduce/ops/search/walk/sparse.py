"""What a walk needs of sparse rows. Their first neighbours are the rows that share their rarest columns."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import pick_rows
from torchreduce.ops.search.affinities import locality_order
from torchreduce.ops.search.sparse_index_cpu import EUCLIDEAN, ListIndex, SparsePoints
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.threads import in_parallel

FIRST_ENTRIES = 4000  # of the columns' lists, that a row reads to find its first neighbours


class SparseSource:
    def __init__(self, index: ListIndex) -> None:
        self.index = index
        self.points = index.points
        self.n = len(index.order)
        self.power = 2 if self.points.metric == EUCLIDEAN else 1
        # An exact search reads each column's list for each of its rows. A walk reads whole rows, at random.
        listed = np.square(np.bincount(self.points.columns), dtype=float).sum() / self.n
        self.most_work = (listed + 3 * self.n) / (30 + 2 * len(self.points.columns) / self.n)

    def rough_graph(self, count: int, draws: np.random.Generator, shard: Shard) -> tuple[Tensor, Tensor]:
        own = shard.share(self.n)
        # Random rows stay where too few share a column.
        near = draws.integers(self.n, size=(self.n, count), dtype=np.int32)[own]
        self.index.scan(self.points, np.arange(own.start, own.stop), FIRST_ENTRIES, near)
        everyone = shard.gather(torch.from_numpy(near), self.n)
        order = locality_order(everyone)
        self.points = SparsePoints.of(pick_rows(self.index.x, order), self.points.metric)
        return order, everyone[order]

    def is_blurred(self, rows: Tensor, radii: Tensor) -> Tensor:
        return torch.zeros_like(rows, dtype=torch.bool)

    def nearest_of(self, rows: Tensor, candidates: Tensor, k: int) -> tuple[Tensor, Tensor]:
        points, gaps = self.index.points, np.empty(candidates.shape)
        arguments = points, points.blank_query(), array(rows), array(candidates), gaps
        in_parallel(_measure, len(rows), 50 * gaps.size, *arguments)
        distances, best = self.index.as_distances(gaps).topk(k, largest=False)
        return distances, candidates.gather(1, best)

    def search_exactly(self, rows: Tensor, k: int, _: Shard = ALONE) -> tuple[Tensor, Tensor]:
        return self.index.search(k, rows)


_set_query, _measure_some = inline(SparsePoints.set_query), inline(SparsePoints.measure)


@kernel
def _measure(
    start: int,
    stop: int,
    points: SparsePoints,
    blank: np.ndarray,
    rows: np.ndarray,
    candidates: np.ndarray,
    gaps: np.ndarray,
) -> None:
    query = blank.copy()
    for place in range(start, stop):
        _set_query(points, query, rows[place], rows[max(start, place - 1)])
        _measure_some(points, query, rows[place], candidates[place], gaps[place])
