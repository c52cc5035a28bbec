"""Products of sparse rows from each column's list of rows, so that only shared columns cost time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import is_sparse, with_values
from torchreduce.ops.algebra.sparse import row_sums, transposed
from torchreduce.ops.search.index import Index
from torchreduce.ops.search.sparse_index import SPARSE_METRICS
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import cell, prefetch

EUCLIDEAN, COSINE, JACCARD, CZEKANOWSKI = range(len(SPARSE_METRICS))
ALL_ENTRIES = 2**62


class SparsePoints(NamedTuple):
    """Sparse rows as the kernels take them."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    squares: np.ndarray  # of the rows' lengths, in float64
    width: int
    metric: int

    @classmethod
    def of(cls, x: Tensor, metric: int) -> "SparsePoints":
        squares = row_sums(with_values(x, x.values().double().square()))
        return cls(*_parts_of(x), array(squares), x.shape[1], metric)

    def blank_query(self) -> np.ndarray:
        return np.zeros(self.width, self.values.dtype)

    def set_query(self, query: np.ndarray, own: int, last: int) -> None:
        for entry in range(self.starts[last], self.starts[last + 1]):
            query[self.columns[entry]] = 0
        for entry in range(self.starts[own], self.starts[own + 1]):
            query[self.columns[entry]] = self.values[entry]

    def measure(self, query: np.ndarray, own: int, others: np.ndarray, gaps: np.ndarray) -> None:
        for place in range(len(others)):
            first = cell(self.starts, cell(others, place))
            prefetch(self.columns, first), prefetch(self.columns, first + 16)
            prefetch(self.values, first), prefetch(self.values, first + 16)
        for place in range(len(others)):
            row, product = cell(others, place), 0.0
            for entry in range(cell(self.starts, row), cell(self.starts, row + 1)):
                product += np.float64(cell(self.values, entry)) * cell(query, cell(self.columns, entry))
            gaps[place] = _gap(self.metric, self.squares[own], cell(self.squares, row), product)


def _parts_of(x: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return array(x.crow_indices().long()), array(x.col_indices().int()), array(x.values())


@inline
def _gap(metric: int, first: float, second: float, product: float) -> float:
    """From two squared lengths: the dissimilarity, or a Euclidean one's square. Mere rounding gives 0."""
    if metric == COSINE:
        gap = 1 - product / math.sqrt(first * second)
        return gap if gap > 1e-14 else 0.0
    gap = first + second - 2 * product
    if gap <= 1e-14 * (first + second):
        return 0.0
    return gap if metric == EUCLIDEAN else gap / (first + second - product * (metric == JACCARD))


def build_sparse_index(
    values: Tensor, x: Tensor, metric: str, encode: Callable[[Tensor], Tensor], plain: Index
) -> Index:
    index = ListIndex(x, SPARSE_METRICS.index(metric), encode, plain)
    index.search(1, index.order[:1])  # a kernel that cannot be built must fail here, where dispatch sees it
    return index


class ListIndex(Index):
    def __init__(self, x: Tensor, metric: int, encode: Callable[[Tensor], Tensor], plain: Index) -> None:
        super().__init__(x.shape[0], plain.like, plain.distances_from)
        self.encode = encode
        self.x = with_values(x, encode(x.values()))
        self.points = SparsePoints.of(self.x, metric)
        self._lists = _parts_of(transposed(self.x))

    def search(
        self, k: int, rows: Tensor | None = None, queries: Tensor | None = None, probe_radius: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        asked = self.points
        if queries is not None:
            if not is_sparse(queries) or queries.values().isnan().any():
                return super().search(k, rows, queries)
            asked = SparsePoints.of(with_values(queries, self.encode(queries.values())), asked.metric)
        numbers = np.arange(len(asked.squares)) if rows is None else array(rows)
        indices = np.zeros((len(numbers), k), np.int32)
        return self.as_distances(self.scan(asked, numbers, ALL_ENTRIES, indices)), torch.from_numpy(indices)

    def scan(
        self, asked: SparsePoints, rows: np.ndarray, most_entries: int, indices: np.ndarray
    ) -> np.ndarray:
        """Fill `indices`, and give their gaps. With `most_entries`, only a row's rarest columns count."""
        gaps = np.full(indices.shape, np.inf)
        squares = self.points.squares
        cost = 5 * len(rows) * min(most_entries, len(squares))
        arguments = asked, rows, asked is self.points, squares, self._lists, most_entries, gaps, indices
        in_parallel(_scan, len(rows), cost, *arguments)
        return gaps

    def as_distances(self, gaps: np.ndarray) -> Tensor:
        return torch.from_numpy(np.sqrt(gaps) if self.points.metric == EUCLIDEAN else gaps).to(
            self.like.dtype
        )


@kernel
def _scan(
    start: int,
    stop: int,
    asked: SparsePoints,
    rows: np.ndarray,
    skip_self: bool,
    squares: np.ndarray,
    lists: Any,
    most_entries: int,
    gaps: np.ndarray,
    indices: np.ndarray,
) -> None:
    starts, holders, values = lists
    n = len(squares)
    is_exact = most_entries == ALL_ENTRIES
    products, touched = np.zeros(n), np.empty(min(n, most_entries) + 1, np.int32)
    for place in range(start, stop):
        own = rows[place]
        first, last = asked.starts[own], asked.starts[own + 1]
        lengths = np.empty(last - first, np.int64)
        for at in range(last - first):
            lengths[at] = starts[asked.columns[first + at] + 1] - starts[asked.columns[first + at]]
        count, left = 0, most_entries
        for turn in range(last - first):
            at = turn if is_exact else int(lengths.argmin())
            length, value = min(left, lengths[at]), np.float64(asked.values[first + at])
            # Rows read different stretches of a long list, or its first rows would be everyone's neighbours.
            top = starts[asked.columns[first + at]] + (lengths[at] - length) * own // n
            for entry in range(top, top + length):
                row: Any = np.uint32(cell(holders, entry))
                if not is_exact:
                    touched[min(count, n)] = row
                    count += products[row] == 0
                products[row] += value * cell(values, entry)
            left -= length
            lengths[at] = ALL_ENTRIES
            if not left:
                break
        for turn in range(n if is_exact else min(count, n)):
            other = turn if is_exact else cell(touched, turn)
            gap = _gap(asked.metric, asked.squares[own], cell(squares, other), cell(products, other))
            products[np.uint64(other)] = 0
            slot = gaps.shape[1] - 1
            if gap < gaps[place, slot] and not (skip_self and other == own):
                while slot and gaps[place, slot - 1] > gap:
                    gaps[place, slot], indices[place, slot] = gaps[place, slot - 1], indices[place, slot - 1]
                    slot -= 1
                gaps[place, slot], indices[place, slot] = gap, other
