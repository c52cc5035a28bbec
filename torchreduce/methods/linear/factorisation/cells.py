"""A matrix to factorise, in tiles that are dense, dense with missing cells, or sparse.

Factors come in batches, one for each start: X ≈ left @ right.mT, with left (batch, n, k) and right
(batch, p, k). A tile's `values`, and anything made from them cell by cell, can be multiplied by the
right factor. Its `T` serves the left one in the same way.
"""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import is_sparse, stored_values, with_values
from torchreduce.ops.algebra.products import product
from torchreduce.ops.algebra.sparse import sampled_product, sparse_product, sums_between, transposed
from torchreduce.ops.rows import Rows
from torchreduce.runtime.memory import fits
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.tiles import STRIP, row_tiles

KEPT_CELLS = 2**24
SPARSE_BYTES = 40  # for each entry of a tile: its transpose, and what is predicted for it


class DenseTile:
    def __init__(self, values: Tensor, observed: Tensor | None) -> None:
        self.values = values
        self.observed = observed

    @classmethod
    def of(cls, x: Tensor, has_missing: bool) -> "DenseTile":
        return (
            cls(x.nan_to_num()[None], (~x.isnan()).to(x.dtype)[None]) if has_missing else cls(x[None], None)
        )

    @functools.cached_property
    def strips(self) -> Tensor:
        """The values as (strips, columns, STRIP), with rows of zeros to fill the last strip."""
        x = self.values[0]
        strips = x.new_zeros(-(-len(x) // STRIP), x.shape[1], STRIP)
        whole = len(x) // STRIP
        strips[:whole] = x[: whole * STRIP].unflatten(0, (whole, STRIP)).mT
        strips[whole:, :, : len(x) % STRIP] = x[whole * STRIP :].T
        return strips

    @functools.cached_property
    def T(self) -> "DenseTile":
        return DenseTile(self.values.mT, None if self.observed is None else self.observed.mT)

    def predict(self, left: Tensor, right: Tensor) -> Tensor:
        """In the memory order of `values`."""
        return left @ right.mT if self.values.stride(2) == 1 else (right @ left.mT).mT

    def times(self, cells: Tensor, factor: Tensor) -> Tensor:
        if len(cells) > 1:
            return (factor.mT @ cells.mT).mT.contiguous()
        return _stacked(product(cells[0], _side_by_side(factor)), len(factor))  # one product serves the batch

    def row_sums(self, cells: Tensor) -> Tensor:
        return cells.sum(2)

    def as_sparse(self) -> Tensor:
        return self.values[0].to_sparse_csr()


class SparseTile:
    observed = None

    def __init__(self, x: Tensor) -> None:
        self.x = x
        self.values = x.values()[None]

    @functools.cached_property
    def T(self) -> "SparseTile":
        return SparseTile(transposed(self.x))

    def predict(self, left: Tensor, right: Tensor) -> Tensor:
        products = [sampled_product(a, b, self.x) for a, b in zip(left, right, strict=True)]
        return torch.stack(products) if len(products) > 1 else products[0][None]

    def times(self, cells: Tensor, factor: Tensor) -> Tensor:
        if len(cells) > 1:
            return torch.cat([self.times(c[None], f[None]) for c, f in zip(cells, factor, strict=True)])
        return _stacked(sparse_product(_side_by_side(factor), with_values(self.x, cells[0])), len(factor))

    def row_sums(self, cells: Tensor) -> Tensor:
        return torch.stack([sums_between(row, self.x.crow_indices()) for row in cells]).to(cells.dtype)

    def as_sparse(self) -> Tensor:
        return self.x


Tile = DenseTile | SparseTile


class Cells:
    """The rows of `x`, for factors with `cells_per_row` working cells for each row of a dense tile."""

    def __init__(
        self,
        x: Rows,
        cells_per_row: int,
        dtype: torch.dtype,
        unit: float,
        shard: Shard = ALONE,
        device: torch.device | None = None,
    ) -> None:
        self.x = x
        self.n = x.shape[0]
        self.dtype = dtype
        self.unit = unit
        self.device = device or x.device  # of the tiles
        if x.is_sparse:
            cells_per_row = cells_per_row * (1 + x.stored_cells // max(1, self.n)) // (4 * x.shape[1])
        self.ranges = list(row_tiles(self.n, cells_per_row, self.device))
        self.has_missing = bool(
            shard.sum(torch.stack([stored_values(block).sum() for block in x.blocks()]).sum()).isnan()
        )
        # Dense tiles that need converting are made afresh, so that the data is never held twice.
        keep = x.device == self.device and (x.is_sparse or x.stored_cells <= KEPT_CELLS)
        if keep and x.is_sparse and x.device.type != "cpu":
            keep = fits(2 * SPARSE_BYTES * x.stored_cells, x.device)
        self._kept = [self._tile(rows) for rows in self.ranges] if keep else None

    def __iter__(self) -> Iterator[tuple[slice, Tile]]:
        return zip(self.ranges, self._kept or map(self._tile, self.ranges), strict=True)

    def _tile(self, rows: slice) -> Tile:
        x = self.x.take(rows).to(self.device)
        if is_sparse(x) and not self.has_missing:
            return SparseTile(with_values(x, self._scaled(x.values())))
        return DenseTile.of(self._scaled(x.to_dense()), self.has_missing)

    def _scaled(self, values: Tensor) -> Tensor:
        return (values if self.unit == 1 else values.double() / self.unit).to(self.dtype)


def outer_products(factor: Tensor) -> Tensor:
    """Each row's outer product with itself, flat: a weighted sum of these is a Gram matrix."""
    return (factor[..., :, None] * factor[..., None, :]).flatten(2)


def _side_by_side(factor: Tensor) -> Tensor:
    return factor.transpose(0, 1).flatten(1)


def _stacked(columns: Tensor, batch: int) -> Tensor:
    return columns.unflatten(1, (batch, -1)).transpose(0, 1).contiguous()


def gram_of(tile: Tile, factor: Tensor) -> Tensor:
    """The factor's Gram matrix; with missing cells, one for each row, over the cells that it has."""
    if tile.observed is None:
        return factor.mT @ factor
    return tile.times(tile.observed, outer_products(factor)).unflatten(2, (factor.shape[2], -1))


def mass_of(tile: Tile, factor: Tensor) -> Tensor:
    """The factor's column sums, in the same way."""
    return factor.sum(1, keepdim=True) if tile.observed is None else tile.times(tile.observed, factor)
