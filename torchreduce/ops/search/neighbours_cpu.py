"""Neighbour search that abandons most pairs after a few coordinates.

Rows are turned to their principal axes and sorted into the leaves of a k-d tree. Each leaf of queries
visits the nearest leaves first, so its thresholds soon tighten; from then on the leading axes alone
put most pairs out of reach. Past 200,000 rows, the search among the rows themselves stops after as
many leaves as find 98% of the true neighbours in a sample.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.search.kd_tree import tree_order
from torchreduce.ops.search.neighbours import search_is_exact
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import WIDE, any_at_most, cell, store, wide_load, wide_zeros

LEAF = 128
PANEL = WIDE  # rows compared at once with each of a group of queries
GROUP = 4
STAGE = 8  # coordinates added between tests of the thresholds
LEADING = 32  # axes that shape the tree
RECALL, PROBES = 0.98, 100  # the aim past that size, and the leaves searched exactly to set it
BLOCK = 512  # rows turned in one product


def nearest_neighbours(
    x: Tensor, k: int, queries: Tensor | None = None, shard: Shard = ALONE
) -> tuple[Tensor, Tensor]:
    frame = _Frame(x)
    rows = _Leaves(frame.express(x))
    asked = rows if queries is None else _Leaves(frame.express(queries))
    leaves = len(asked.points) // LEAF
    turns = np.argsort(np.arange(leaves) % shard.world, kind="stable")  # dealt out, since their costs vary
    groups, panels = asked.interleaved(GROUP).reshape(leaves, -1), rows.interleaved(PANEL)
    own = (rows.order if queries is None else np.full(len(asked.points), -1)).reshape(leaves, LEAF)

    def search(chosen: Sequence[int], most_visits: int) -> tuple[np.ndarray, np.ndarray]:
        squares = array(x.new_full((len(chosen), LEAF, k), torch.inf))
        indices = array(x.new_full(squares.shape, len(x), dtype=torch.int32))

        def search_leaves(start: int, stop: int) -> None:
            for slot in range(start, stop):
                leaf = chosen[slot]
                visits, floors = rows.nearest_first(asked, leaf)
                _search_leaf(
                    groups[leaf],
                    own[leaf],
                    panels,
                    rows.order,
                    visits[:most_visits],
                    floors,
                    squares[slot],
                    indices[slot],
                )

        in_parallel(search_leaves, len(chosen), len(chosen) * LEAF**2 * most_visits * (1 + x.shape[1] / 50))
        return squares, indices

    visits = len(rows.centre)
    if queries is None and not search_is_exact(x):
        probes = range(0, leaves, max(1, leaves // PROBES))
        visits = max(rows.visits_for_recall(probes, search(probes, visits)[1]), 2 + k // LEAF)
    place = torch.from_numpy(turns.argsort()[asked.place // LEAF] * LEAF + asked.place % LEAF)
    squares, indices = map(torch.from_numpy, search(turns[shard.share(leaves)].tolist(), visits))
    squares = shard.gather(squares, leaves).flatten(0, 1).index_select(0, place)
    indices = shard.gather(indices, leaves).flatten(0, 1).index_select(0, place)
    return squares.sqrt_(), indices.clamp_max_(len(x) - 1)


class _Frame:
    """The principal axes of the data, where finding them pays."""

    def __init__(self, x: Tensor) -> None:
        sample = x[:: max(1, len(x) // 4096)].double()
        self.origin = sample.median(dim=0).values
        self.axes = None
        if x.shape[1] > STAGE and len(x) >= max(2048, 8 * x.shape[1]):
            scatter = interruptible(torch.cov)(sample.T)
            self.axes = interruptible(torch.linalg.eigh)(scatter).eigenvectors.flip(1)

    def express(self, x: Tensor) -> np.ndarray:
        if self.axes is None:
            return array(x)
        result = x.new_empty(x.shape)
        # A product of one shape rounds a row the same way in any batch, so ties break the same way.
        block = self.origin.new_zeros(BLOCK, x.shape[1])
        for given, turned in zip(x.split(BLOCK), result.split(BLOCK), strict=True):
            block[: len(given)].copy_(given).sub_(self.origin)
            turned.copy_((block @ self.axes)[: len(given)])
        return array(result)


class _Leaves:
    """Points in k-d tree order, with the last leaf filled by repeats whose index is -1."""

    def __init__(self, points: np.ndarray) -> None:
        order = tree_order(np.ascontiguousarray(points[:, :LEADING]), LEAF)
        padding = (0, -len(points) % LEAF)
        self.place = np.argsort(order)
        self.order = np.pad(order, padding, constant_values=-1)
        self.points = points[np.pad(order, padding, mode="edge")]
        leaves = self.points.reshape(-1, LEAF, points.shape[1])[:, :, :LEADING]
        self.low, self.high, self.centre = leaves.min(1), leaves.max(1), leaves.mean(1)

    def interleaved(self, rows: int) -> np.ndarray:
        """Runs of `rows` points, a coordinate at a time: (runs, coordinates, rows)."""
        runs = self.points.reshape(-1, rows, self.points.shape[1])
        return np.ascontiguousarray(runs.transpose(0, 2, 1))

    def nearest_first(self, asked: "_Leaves", leaf: int) -> tuple[np.ndarray, np.ndarray]:
        """The order in which to visit the leaves, and a floor on each one's squared distance."""
        offsets = self.centre - asked.centre[leaf]
        gaps = np.maximum(self.low - asked.high[leaf], asked.low[leaf] - self.high).clip(min=0)
        floors = 0.999 * np.einsum("ij,ij->i", gaps, gaps)  # below the kernel's sum, however rounded
        return np.einsum("ij,ij->i", offsets, offsets).argsort(), floors

    def visits_for_recall(self, probes: Sequence[int], true_neighbours: np.ndarray) -> int:
        turns = [
            self.nearest_first(self, leaf)[0].argsort()[self.place[found] // LEAF]
            for leaf, found in zip(probes, true_neighbours, strict=True)
        ]
        return int(np.quantile(turns, RECALL)) + 1


@kernel
def _search_leaf(
    groups: np.ndarray,
    own: np.ndarray,
    panels: np.ndarray,
    order: np.ndarray,
    visits: np.ndarray,
    floors: np.ndarray,
    squares: np.ndarray,
    indices: np.ndarray,
) -> None:
    found = np.empty((GROUP, PANEL), squares.dtype)
    reach = np.inf
    for visit in visits:
        if floors[visit] > reach:
            continue
        reach = 0.0
        for first in range(0, LEAF, GROUP):
            for panel in range(visit * LEAF // PANEL, (visit + 1) * LEAF // PANEL):
                if not _compare(groups, first, panels, panel, squares, found):
                    continue
                for member in range(GROUP):
                    query = first + member
                    for column in range(PANEL):
                        square = found[member, column]
                        if square > squares[query, 0]:
                            continue
                        index = order[panel * PANEL + column]
                        closer = _before(square, index, squares[query, 0], indices[query, 0])
                        if closer and index >= 0 and index != own[query]:
                            _replace_top(squares, indices, query, squares.shape[1], square, index)
            for query in range(first, first + GROUP):
                reach = max(reach, squares[query, 0])
    for query in range(LEAF):  # heap sort
        for size in range(squares.shape[1] - 1, 0, -1):
            square, index = squares[query, size], indices[query, size]
            squares[query, size], indices[query, size] = squares[query, 0], indices[query, 0]
            _replace_top(squares, indices, query, size, square, index)


@inline
def _compare(
    groups: np.ndarray,
    first: int,
    panels: np.ndarray,
    panel: int,
    squares: np.ndarray,
    found: np.ndarray,
) -> bool:
    """Put a group's squared distances to a panel in `found`, unless all exceed their thresholds."""
    width, k = panels.shape[1], squares.shape[1]
    a = b = c = d = wide_zeros(panels)
    for stage in range(0, width, STAGE):
        for axis in range(stage, min(stage + STAGE, width)):
            row, at = wide_load(panels, (panel * width + axis) * PANEL), first * width + axis * GROUP
            p, q = row - cell(groups, at), row - cell(groups, at + 1)
            r, s = row - cell(groups, at + 2), row - cell(groups, at + 3)
            a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
        if not (
            any_at_most(a, cell(squares, first * k))
            | any_at_most(b, cell(squares, (first + 1) * k))
            | any_at_most(c, cell(squares, (first + 2) * k))
            | any_at_most(d, cell(squares, (first + 3) * k))
        ):
            return False
    for member, sums in enumerate((a, b, c, d)):
        store(found, member * PANEL, sums)
    return True


@inline
def _before(square: float, index: int, other_square: float, other_index: int) -> bool:
    """Ties go to the earlier row, so that the result does not depend on the order of visits."""
    return (square < other_square) | ((square == other_square) & (index < other_index))


@inline
def _replace_top(
    squares: np.ndarray, indices: np.ndarray, query: int, size: int, square: float, index: int
) -> None:
    """Drop the farthest entry of a query's max-heap, and add a new one."""
    heap, parent = query * squares.shape[1], 0
    while 2 * parent + 1 < size:
        left, right = heap + 2 * parent + 1, heap + min(2 * parent + 2, size - 1)
        child = left + _before(
            cell(squares, left), cell(indices, left), cell(squares, right), cell(indices, right)
        )
        if not _before(square, index, cell(squares, child), cell(indices, child)):
            break
        squares[query, parent], indices[query, parent] = cell(squares, child), cell(indices, child)
        parent = child - heap
    squares[query, parent], indices[query, parent] = square, index
