"""A set of rows with their dissimilarities, which are computed when asked for."""

import abc
import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchreduce.dissimilarities.coding import ANGULAR, COLUMN_RULES, EUCLIDEAN, PRESENCE_METRICS, Coding
from torchreduce.ops.algebra.matrices import (
    dense_rows,
    is_sparse,
    pick_rows,
    stored_values,
    take_rows,
    with_values,
)
from torchreduce.ops.algebra.sparse import row_sums, sparse_product
from torchreduce.ops.algebra.units import distance_unit, power_of_two_unit
from torchreduce.ops.pairs import distances
from torchreduce.ops.search.index import Index
from torchreduce.ops.search.neighbors import build_index
from torchreduce.ops.search.sparse_index import SPARSE_METRICS, build_sparse_index
from torchreduce.runtime.devices import moved
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.tiles import LARGEST_TILE_CELLS, empty, row_tiles, tiles_of

FEW_QUERIES = 2000
SPARSE_SHARE = 0.15  # of a dense table's cells. With fewer ones, it is searched as a sparse table


class Space(abc.ABC):
    """Dissimilarities come divided by `unit`, so that their squares are safe in float32.

    A query is a row in the form of `rows`: encoded, or its dissimilarities to all the rows.
    """

    rows: Tensor
    unit: float
    n: int
    input_dtype: torch.dtype  # the precision of the input, whatever the precision of `rows`
    dtype: torch.dtype  # of the dissimilarities
    is_euclidean = False  # the dissimilarities are the distances between `rows`
    has_coordinates = False  # `rows` are points whose distances order the dissimilarities

    @abc.abstractmethod
    def to_rows(self, queries: Tensor, among: Tensor | None = None) -> Tensor:
        """A new matrix of the dissimilarities of queries to all rows, or to the rows `among`."""

    def take(self, rows: slice | Tensor) -> Tensor:
        """Some of the rows, as queries."""
        return self.rows[rows]

    def at_offsets(self, order: Tensor, offsets: Tensor) -> Tensor:
        """Entry (s, i) is the dissimilarity of rows `order[i]` and `order[(i + offsets[s]) % n]`."""
        result, place = order.new_empty(len(offsets), self.n, dtype=self.dtype), order.argsort()
        for tile in row_tiles(self.n, self.n, order.device):
            partners = order[(place[tile, None] + offsets) % self.n]
            result[:, place[tile]] = self.to_rows(self.take(tile)).gather(1, partners).T
        return result

    def as_type(self, dtype: torch.dtype) -> "Space":
        """The same space, giving dissimilarities in `dtype`."""
        other = copy.copy(self)
        other.dtype = dtype
        return other

    def index(self, query_count: int) -> Index:
        """Its queries come from `for_index`, and its distances go through `from_index`."""

        def distances_from(rows: Tensor, queries: Tensor | None) -> Tensor:
            asked = self.take(rows) if queries is None else pick_rows(queries, rows)
            return self.to_rows(asked).nan_to_num_(torch.inf)

        return Index(self.n, torch.empty(0, dtype=self.dtype, device=self.rows.device), distances_from)

    def for_index(self, queries: Tensor) -> Tensor:
        return queries

    def from_index(self, distances: Tensor) -> Tensor:
        return distances


class TableSpace(Space):
    """Encoded rows of a table, under a metric."""

    def __init__(self, rows: Tensor, coding: Coding, unit: float | None = None) -> None:
        self.rows = rows
        self.n = len(rows)
        self.metric = coding.metric
        self.rules = coding.rules(rows)
        self.input_dtype = self.dtype = rows.dtype
        self.is_euclidean = coding.metric in EUCLIDEAN
        self.is_angular = coding.metric in ANGULAR
        self.has_coordinates = self.is_euclidean or self.is_angular
        has_units = COLUMN_RULES[coding.metric] <= distances.ABSOLUTE and not self.is_angular
        self.unit = (unit or distance_unit(rows)) if has_units else 1.0
        # Subtracting one row makes a constant column zero, so that a small unit cannot overflow it.
        self._origin = rows[0] if has_units else rows.new_zeros(())

    def to_rows(self, queries: Tensor, among: Tensor | None = None) -> Tensor:
        is_everyone = among is None and queries.is_set_to(self.rows)  # then half the pairs are enough
        if is_everyone and self._is_wide_and_tame:
            return distances.euclidean(self.rows, self.rows).div_(self.unit)
        if not self.has_coordinates:
            b = self._scaled if among is None else self._scale(self.rows[among])
            return distances.between(b if is_everyone else self._scale(queries), b, self.rules)
        b = self.for_index(self.rows if among is None else self.rows[among])
        a = b if is_everyone else self.for_index(queries)
        # The second operand is laid out anew, which costs more than a few queries do.
        lengths = distances.euclidean(b, a).T if len(a) <= 32 < len(b) else distances.euclidean(a, b)
        return self.from_index(lengths.contiguous())

    def at_offsets(self, order: Tensor, offsets: Tensor) -> Tensor:
        if self.has_coordinates and 2 * len(offsets) + 2 > self.n <= self.rows.shape[1]:
            # For wide rows, matrix products are quicker.
            return matrix_at_offsets(self.to_rows(self.rows), order, offsets)
        # Here `order` may have only some of the rows, which then make a circle of their own.
        rows = self._scaled[order] if len(order) == self.n else self._scale(self.rows[order])
        return self._finish(distances.at_offsets(rows, offsets, self.rules))

    def points_and_unit(self) -> tuple[Tensor, float]:
        """Coordinates, and what their distances must be divided by. If it is safe, they are not a copy."""
        return (self.rows, self.unit) if self._is_safe_unscaled else (self._scaled, 1.0)

    def index(self, query_count: int) -> Index:
        if self.has_coordinates:
            return build_index(self.for_index(self.rows), query_count)
        plain = super().index(query_count)
        has_lists = self.metric in PRESENCE_METRICS and self.rows.is_cpu and query_count > FEW_QUERIES
        if has_lists and self.rows.mean() < SPARSE_SHARE:
            rows = self.rows.to_sparse_csr()
            return build_sparse_index(rows.values(), rows, self.metric, torch.sign, plain)
        return plain

    def for_index(self, queries: Tensor) -> Tensor:
        if not self.has_coordinates:
            return queries
        if self._scales_distances:
            return queries.to(self.dtype)
        return self._scaled if queries is self.rows else self._scale(queries)

    def from_index(self, distances: Tensor) -> Tensor:
        return self._finish(distances.div_(self.unit) if self._scales_distances else distances)

    def as_type(self, dtype: torch.dtype) -> Space:
        other = super().as_type(dtype)
        vars(other).pop("_scaled", None)
        return other

    @property
    def _is_wide_and_tame(self) -> bool:
        """Whether the distances are less to scale than the rows, whose squares are safe as they are."""
        is_wide = self.is_euclidean and self.n < self.rows.shape[1] and self.dtype == self.rows.dtype
        return is_wide and self.unit > 2**-10 and self.unit + float(self._origin.abs().max()) < 2**20

    @property
    def _is_safe_unscaled(self) -> bool:
        return 2**-10 < self.unit < 2**18 and self.dtype == self.rows.dtype and not self._offset.any()

    @property
    def _scales_distances(self) -> bool:
        """In place of the rows, since a GPU may have no room for a scaled copy of a large table."""
        is_large = self.rows.is_cuda and self.rows.numel() > LARGEST_TILE_CELLS
        return is_large and self.has_coordinates and self._is_safe_unscaled

    @functools.cached_property
    def _scaled(self) -> Tensor:
        return self._scale(self.rows)

    @property
    def _offset(self) -> Tensor:
        """Only columns far from zero are moved: for them the subtraction is exact."""
        return self._origin.where(self._origin.abs() > 2 * self.unit, 0)

    def _scale(self, rows: Tensor) -> Tensor:
        wide = torch.promote_types(rows.dtype, self.rows.dtype)
        origin = self._offset
        if self.unit == 1 and not origin.any():
            return rows.to(self.dtype)
        scaled = empty(rows, *rows.shape, dtype=wide)
        if origin.any() or rows.dtype != wide:
            return scaled.copy_(rows).sub_(origin).div_(self.unit).to(self.dtype)
        return torch.div(rows, self.unit, out=scaled).to(self.dtype)

    def _finish(self, lengths: Tensor) -> Tensor:
        return lengths.square_().div_(2).clamp_max_(2) if self.is_angular else lengths


class MatrixSpace(Space):
    """A ready matrix. To place new rows only its size and unit are needed, so `rows` may be empty."""

    def __init__(self, rows: Tensor, unit: float | None = None) -> None:
        self.rows = rows
        self.n = rows.shape[1]
        self.input_dtype = self.dtype = rows.dtype
        self.unit = unit or float(power_of_two_unit(max(t.nan_to_num().max() for t in rows.split(256))))

    def to_rows(self, queries: Tensor, among: Tensor | None = None) -> Tensor:
        return ((queries if among is None else queries[:, among]) / self.unit).to(self.dtype)

    def at_offsets(self, order: Tensor, offsets: Tensor) -> Tensor:
        return matrix_at_offsets(self.rows, order, offsets).div_(self.unit).to(self.dtype)


def matrix_at_offsets(matrix: Tensor, order: Tensor, offsets: Tensor) -> Tensor:
    result = matrix.new_empty(len(offsets), len(order))
    twice = order.repeat(2)
    for start in range(0, len(offsets), 64):
        partners = twice.unfold(0, len(order), 1)[offsets[start : start + 64]]
        result[start : start + 64] = matrix[order, partners]
    return result


def refuse_undefined(values: Tensor, pair: Callable[[int, int], tuple[int, int]], method: str) -> None:
    """For methods that cannot skip a pair. `pair` names the rows behind an entry of `values`."""
    if (undefined := values.isnan()).any():
        first, second = pair(*undefined.nonzero()[0].tolist())
        raise ValueError(
            f"The dissimilarity of rows {row_name(first)} and {row_name(second)} is missing (NaN, or no "
            f"column in common), and {method} needs every pair. Drop a row, "
            "or use MetricMDS, Sammon or NonmetricMDS."
        )


class FunctionSpace(Space):
    """Rows under a function that compares two batches of them, giving (len(first), len(second))."""

    def __init__(self, rows: Tensor, compare: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.rows = rows
        self.n = len(rows)
        self.compare = compare
        self.input_dtype = self.dtype = rows.dtype
        self.unit = float(
            power_of_two_unit(compare(rows[:1], rows[:: max(1, len(rows) // 256)]).nan_to_num().max())
        )

    def to_rows(self, queries: Tensor, among: Tensor | None = None) -> Tensor:
        return (self.compare(queries, self.rows if among is None else self.rows[among]) / self.unit).to(
            self.dtype
        )


class SparseSpace(Space):
    """Sparse rows as they were given, which are encoded a tile at a time. Such rows can be queries too.

    Euclidean and cosine distances come from sparse products, in float64.
    """

    def __init__(self, rows: Tensor, coding: Coding) -> None:
        self.rows = rows
        self.n = rows.shape[0]
        self.coding = coding
        self.input_dtype = self.dtype = rows.dtype
        self._squares = row_sums(with_values(rows, rows.values().double().square()))
        self.is_euclidean = coding.metric == "euclidean"
        has_units = coding.metric in ("euclidean", "manhattan")
        self.unit = float(power_of_two_unit(self._squares.max().sqrt())) if has_units else 1.0

    def take(self, rows: slice | Tensor) -> Tensor:
        return take_rows(self.rows, rows) if isinstance(rows, slice) else pick_rows(self.rows, rows)

    def to_rows(self, queries: Tensor, among: Tensor | None = None) -> Tensor:
        rows = self.rows if among is None else pick_rows(self.rows, among)
        result = torch.empty(queries.shape[0], rows.shape[0], dtype=self.dtype, device=rows.device)
        for tile in tiles_of(queries, 64):
            asked = self.coding.encode(dense_rows(queries, tile))
            if self.coding.metric in ("euclidean", "cosine"):
                result[tile] = self._by_products(
                    asked.double(), rows, self._squares if among is None else self._squares[among]
                )
                continue
            for some in tiles_of(rows, 64):
                space = space_of_rows(self.coding.encode(dense_rows(rows, some)), self.coding)
                result[tile, some] = space.to_rows(asked.to(space.rows.dtype)) * (space.unit / self.unit)
        return result

    def index(self, query_count: int) -> Index:
        plain, values, metric = super().index(query_count), self.rows.values(), self.coding.metric
        if metric not in SPARSE_METRICS or values.isnan().any():
            return plain
        encode = torch.sign if metric in PRESENCE_METRICS else lambda given: given / self.unit
        return build_sparse_index(values, self.rows, metric, encode, plain)

    def _by_products(self, queries: Tensor, rows: Tensor, squares: Tensor) -> Tensor:
        products = sparse_product(queries.T, rows).T
        if self.coding.metric == "cosine":
            gaps = 1 - products / (squares.sqrt() * queries.norm(dim=1, keepdim=True))
            return gaps.where(gaps > 1e-14, 0)
        sizes = squares + queries.square().sum(1, keepdim=True)
        gaps = sizes - 2 * products
        return gaps.where(gaps > 1e-14 * sizes, 0).sqrt_() / self.unit


def euclidean_space(rows: Tensor) -> Space:
    """Plain distances. With missing cells, those over the columns that both rows have, scaled up to all."""
    if not stored_values(rows).sum().isnan():
        return space_of_rows(rows, Coding("euclidean"))
    rows = rows.to_dense()

    def over_known_cells(first: Tensor, second: Tensor) -> Tensor:
        (a, has_a), (b, has_b) = ((t.nan_to_num(), (~t.isnan()).double()) for t in (first, second))
        squares = a.square() @ has_b.T + has_a @ b.square().T - 2 * a @ b.T
        return (squares.clamp_min_(0) * a.shape[1] / (has_a @ has_b.T)).sqrt_()

    return FunctionSpace(rows.double() - rows.double().nanmean(0), over_known_cells)


def space_of_rows(rows: Tensor, coding: Coding, unit: float | None = None) -> Space:
    """`rows` are what `coding.encode_all` gives. `unit` is that of a dense table, if it is known."""
    if is_sparse(rows):
        return SparseSpace(rows, coding)
    if coding.metric == "function":
        return FunctionSpace(rows, coding.compare)
    return MatrixSpace(rows) if coding.metric == "precomputed" else TableSpace(rows, coding, unit)


def space_of(x: Any, coding: Coding, device: torch.device, sparse: bool = False) -> Space:
    """The space of a table, or of a ready matrix, as a user passes it."""
    rows = coding.encode_all(x, sparse).detach()
    return space_of_rows(moved(rows, device), coding)
