"""The search of a large table on the CPU: a rough graph, and then a walk along it from each row.

Its time grows little faster than the rows. A sample whose true neighbours are known sets how far a walk goes.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space, TableSpace
from torchreduce.graph.recall import (
    AIMED_RECALL,
    LEAST_RECALL,
    RECALL_SAMPLE,
    Neighbors,
    count_right,
    search_outliers_again,
)
from torchreduce.ops.algebra.matrices import inverse_of, looked_up
from torchreduce.ops.rows import TensorRows
from torchreduce.ops.search.sparse_index_cpu import ListIndex
from torchreduce.ops.search.walk.dense import DenseSource
from torchreduce.ops.search.walk.links import FORWARD, linked, walk
from torchreduce.ops.search.walk.sparse import SparseSource
from torchreduce.runtime.compiling import array
from torchreduce.runtime.devices import CPU
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.stages import PIECES, all_rows_of, own_rows_of

Source = DenseSource | SparseSource
FEWEST_SOUGHT = 12  # a walk that seeks fewer neighbours is too easily stuck
LEAST_EFFORT, MOST_EFFORT = -1.5, 6  # each unit about doubles the rows whose links are followed
ROOM = 16  # the most that one row follows, as a multiple of the usual number
ROUND_WORK = 140  # about the rows that each row measures in a round that only improves the links
MOST_ROUNDS = 6
OUTLIER_EFFORT, OUTLIER_RECALL = 2, 0.85  # the further effort for outliers, and what a band of them needs
MOST_BLURRED = 0.02  # of the sample, whose codes are too coarse to walk by
WIDTHS = range(12, 2**17)  # with fewer columns, an index rules out nearly all rows; with more, sums overflow


def walked_neighbors(source: Source, k: int, shard: Shard, seed: int) -> Neighbors | None:
    """None if a walk would not be the quickest search."""
    sample = RandomStream(seed, Purpose.RECALL_SAMPLE).subset(source.n, RECALL_SAMPLE, CPU)
    truth = source.search_exactly(sample, max(k, FEWEST_SOUGHT), shard)[0]
    if shard.from_first(source.is_blurred(sample, truth[:, k - 1]).float().mean().item() > MOST_BLURRED):
        return None
    graph = _Graph(source, k, shard.from_first(_growth(truth, source.power)), shard)
    places, truth, work = graph.places[sample].long(), truth[:, :k], math.inf
    for rounds in range(MOST_ROUNDS + 1):
        earlier_work = work
        effort, work = shard.from_first(graph.effort_for(places, truth))
        is_worth_a_round = work > 2 * ROUND_WORK + 6 * k and work < earlier_work - 2 * ROUND_WORK
        if rounds == MOST_ROUNDS or not is_worth_a_round:
            break
        graph.improve()
    if effort is None:
        return None
    distances, indices = own_rows_of(
        "walking", source.n, lambda some: graph.search(_numbers_in(some), effort)[:2], shard, CPU
    )
    found = Neighbors(graph.order, indices, distances)
    search_outliers_again(
        lambda some: graph.search(some, effort + OUTLIER_EFFORT)[:2], found, shard, OUTLIER_RECALL
    )
    own = graph.order[shard.share(source.n)]
    if (is_blurred := source.is_blurred(own, distances[:, -1])).any():
        distances[is_blurred], indices[is_blurred] = source.search_exactly(own[is_blurred], k)
    found = found.with_recall(places, truth, shard)
    return found if found.recall >= LEAST_RECALL else None


def source_of(space: Space, shard: Shard) -> Source | None:
    if isinstance(space, TableSpace) and space.has_coordinates:
        points, unit = space.points_and_unit()
        return DenseSource(TensorRows(points), unit, shard) if points.shape[1] in WIDTHS else None
    index = space.index(space.n)
    return SparseSource(index) if isinstance(index, ListIndex) else None


def _growth(truth: Tensor, power: int) -> float:
    """The factor on a walk's gaps, which are this power of the distances, as the neighbours double."""
    radii = truth[:, [truth.shape[1] // 2 - 1, -1]].double().nan_to_num(posinf=0).pow(power)
    return min(max(float((radii[:, 1] / radii[:, 0]).nanmedian().nan_to_num(1)), 1.01), 2)


class _Graph:
    """Links between the rows' places in `order`. Every process can read all of them."""

    def __init__(self, source: Source, k: int, growth: float, shard: Shard) -> None:
        self.source = source
        self.k = k
        self.growth = growth
        self.shard = shard
        self.order, near = source.rough_graph(FORWARD, RandomStream(0, Purpose.PARTITION).generator, shard)
        self._numbers = self.order.int()
        self.places = inverse_of(self.order)
        self._link(self._stage("numbering", lambda some: looked_up(self.places, near[some])))

    def improve(self) -> None:
        def nearest(some: slice) -> Tensor:
            asked = array(_numbers_in(some))
            found, _ = walk(self.source.points, self.links, asked, FORWARD, 1 / self.growth, FORWARD)
            return torch.from_numpy(found)

        near = self._stage("nearer neighbours", nearest)
        del self.links
        self._link(near)

    def _link(self, near: Tensor) -> None:
        links = self._stage("linking", lambda some: torch.from_numpy(linked(array(near), some)), pieces=2)
        self.links = array(links)

    def _stage(self, name: str, make: Callable[[slice], Tensor], pieces: int = PIECES) -> Tensor:
        return all_rows_of(name, self.source.n, lambda some: [make(some)], self.shard, pieces)[0]

    def search(self, places: Tensor, effort: float) -> tuple[Tensor, Tensor, float]:
        """Exact distances, the rows' numbers, and the work for each row."""
        count = max(self.k, FEWEST_SOUGHT) * 17 // 16 + 2  # with some to spare, since a walk's gaps are rough
        room = round(count * ROOM * 2 ** min(effort, 2))
        found, work = walk(self.source.points, self.links, array(places), count, self.growth**effort, room)
        candidates = looked_up(self._numbers, torch.from_numpy(found))
        distances, indices = self.source.nearest_of(self.order[places], candidates, self.k)
        return distances, indices, work

    def effort_for(self, places: Tensor, truth: Tensor) -> tuple[float | None, float]:
        """The least effort that finds enough of the truth, or None if that costs too much; and its work."""
        effort, work = LEAST_EFFORT, 0.0
        while effort <= MOST_EFFORT:
            distances, _, work = self.search(places, effort)
            if work > self.source.most_work:
                break
            if (recall := count_right(distances, truth) / truth.numel()) >= AIMED_RECALL:
                return effort, work
            effort += min(1, max(0.1, 0.4 * math.log2((1 - recall) / (1 - AIMED_RECALL))))
        return None, work


def _numbers_in(some: slice) -> Tensor:
    return torch.arange(some.start, some.stop, device=CPU)
