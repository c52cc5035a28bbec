"""A matrix to factorise, in tiles that are dense, dense with missing cells, or sparse.

Factors come in batches, one for each start: X ≈ left @ right.mT, with left (batch, n, k) and right
(batch, p, k). A tile's `values`, and anything made from them cell by cell, can be multiplied by
either factor.
"""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import csr, is_sparse, stored_values, take_rows, with_values
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.tiles import row_tiles


class DenseTile:
    def __init__(self, x: Tensor, has_missing: bool) -> None:
        self.observed = (~x.isnan()).to(x.dtype)[None] if has_missing else None
        self.values = (x.nan_to_num() if has_missing else x)[None]

    def predict(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ right.mT

    def times(self, cells: Tensor, factor: Tensor, transpose: bool = False) -> Tensor:
        """cells @ factor, or cells.mT @ factor."""
        if len(cells) > 1:
            return (factor.mT @ (cells if transpose else cells.mT)).mT
        columns = _side_by_side(factor)  # one product serves the whole batch
        return _stacked((columns.T @ cells[0]).T if transpose else cells[0] @ columns, len(factor))

    def row_sums(self, cells: Tensor) -> Tensor:
        return cells.sum(2)


class SparseTile:
    observed = None

    def __init__(self, x: Tensor) -> None:
        self.x, self.values, self.starts = x, x.values()[None], x.crow_indices().long()
        self.rows = torch.repeat_interleave(self.starts.diff(), output_size=self.values.shape[1])

    def predict(self, left: Tensor, right: Tensor) -> Tensor:
        products = (
            torch.sparse.sampled_addmm(self.x, a, b.T, beta=0) for a, b in zip(left, right, strict=True)
        )
        return torch.stack([product.values() for product in products])

    def times(self, cells: Tensor, factor: Tensor, transpose: bool = False) -> Tensor:
        if len(cells) > 1:
            return torch.cat(
                [self.times(c[None], f[None], transpose) for c, f in zip(cells, factor, strict=True)]
            )
        if transpose:
            order, starts, rows = self._by_column
            matrix = csr(starts, rows, cells[0].index_select(0, order), self.x.shape[::-1])
        else:
            matrix = with_values(self.x, cells[0])
        return _stacked(matrix @ _side_by_side(factor), len(factor))

    def row_sums(self, cells: Tensor) -> Tensor:
        return torch.segment_reduce(cells.T, "sum", offsets=self.starts, unsafe=True).T

    @functools.cached_property
    def _by_column(self) -> tuple[Tensor, Tensor, Tensor]:
        columns, order = interruptible(torch.sort)(self.x.col_indices(), stable=True)
        starts = torch.searchsorted(columns, torch.arange(self.x.shape[1] + 1).to(columns))
        return order, starts.int(), self.rows[order].int()


Tile = DenseTile | SparseTile


class Cells:
    """The rows of `x`, for factors with `cells_per_row` working cells for each row of a dense tile."""

    def __init__(
        self, x: Tensor, cells_per_row: int, dtype: torch.dtype, unit: float, shard: Shard = ALONE
    ) -> None:
        self.x, self.n, self.dtype, self.unit = x, x.shape[0], dtype, unit
        if is_sparse(x):
            cells_per_row = cells_per_row * (1 + len(x.values()) // max(1, self.n)) // (4 * x.shape[1])
        self.ranges = list(row_tiles(self.n, cells_per_row, x.device))
        self.has_missing = bool(shard.sum(stored_values(x).sum()).isnan())
        # Dense tiles that need converting are made afresh, so that the data is never held twice.
        keep = is_sparse(x) or x.numel() <= 2**24
        self._kept = [self._tile(rows) for rows in self.ranges] if keep else None

    def __iter__(self) -> Iterator[tuple[slice, Tile]]:
        return zip(self.ranges, self._kept or map(self._tile, self.ranges), strict=True)

    def _tile(self, rows: slice) -> Tile:
        x = take_rows(self.x, rows)
        if is_sparse(x) and not self.has_missing:
            return SparseTile(with_values(x, self._scaled(x.values())))
        return DenseTile(self._scaled(x.to_dense()), self.has_missing)

    def _scaled(self, values: Tensor) -> Tensor:
        return (values if self.unit == 1 else values.double() / self.unit).to(self.dtype)


def outer_products(factor: Tensor) -> Tensor:
    """Each row's outer product with itself, flat: a weighted sum of these is a Gram matrix."""
    return (factor[..., :, None] * factor[..., None, :]).flatten(2)


def _side_by_side(factor: Tensor) -> Tensor:
    return factor.transpose(0, 1).flatten(1)


def _stacked(columns: Tensor, batch: int) -> Tensor:
    return columns.unflatten(1, (batch, -1)).transpose(0, 1)
