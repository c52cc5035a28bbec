"""Centring a matrix a tile at a time, without a copy and without losing digits to a large mean."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import dense_rows, is_sparse, take_rows
from torchreduce.ops.algebra.sparse import centred_gram_product, stored_moments
from torchreduce.ops.algebra.units import power_of_two_unit
from torchreduce.runtime.dispatch import operation
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.tiles import tiles_of

KERNEL_CELLS = 2**24  # below this, loading numba takes longer than it saves


def subtract_mean(x: Tensor, mean: Tensor) -> Tensor:
    """`x - mean` in the dtype of `x`, with the part of a float64 mean that float32 cannot hold."""
    head = mean.to(x.dtype)
    return (x - head).sub_((mean - head).to(x.dtype))


@operation(cpu=KERNEL_CELLS)
def column_summary(x: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's float64 sum and sum of squares, measured from `origin`."""
    sums, squares = torch.zeros_like(origin), torch.zeros_like(origin)
    for tile in tiles_of(x):
        offsets = x[tile].double() - origin
        sums += offsets.sum(0)
        squares += offsets.square().sum(0)
    return sums, squares


def centred_tiles(
    x: Tensor, columns: Tensor, mean: Tensor, factor: Tensor, least_rows: int
) -> Iterator[Tensor]:
    """`(x[:, columns] - mean) * factor`, dense and in the dtype of `factor`, some rows at a time."""
    for rows in tiles_of(x, least_rows):
        tile = dense_rows(x, rows)
        tile = tile if len(columns) == x.shape[1] else tile.index_select(1, columns)
        yield subtract_mean(tile.to(factor.dtype), mean).mul_(factor)


@operation(cpu=KERNEL_CELLS)
def scatter_matrix(x: Tensor, columns: Tensor, mean: Tensor, factor: Tensor) -> Tensor:
    """The float64 product TᵀT of `centred_tiles`. Only one triangle is multiplied."""
    p = len(columns)
    band = 64 if x.is_cpu else p
    lower = mean.new_zeros(p, p)
    for tile in centred_tiles(x, columns, mean, factor, 4096):
        for start in range(0, p, band):
            lower[start:, start : start + band] += tile[:, start:].T @ tile[:, start : start + band]
    return lower.tril() + lower.tril(-1).T


class Centred:
    """The matrix (x - mean) / scale, restricted to the columns of x that vary.

    `scale` is each column's standard deviation, or one power of two for all that brings the
    largest near 1.
    """

    def __init__(self, x: Tensor, standardize: bool = False, shard: Shard = ALONE) -> None:
        self.x, self.shard, self.n = x, shard, x.shape[0]
        self.own = take_rows(x, shard.share(self.n))
        self.known_to = x.dtype  # the precision that the values came in
        origin, sums, squares = self._sparse_moments() if is_sparse(x) else self._dense_moments()
        variance = (squares - sums * (sums / self.n)).clamp_min(0) / (self.n - 1)
        self._set_scale(origin + sums / self.n, variance, standardize)

    def _set_scale(self, mean: Tensor, variance: Tensor, standardize: bool) -> None:
        self.mean, self.deviation = mean, variance.sqrt()
        self.columns = self.deviation.nonzero()[:, 0]
        self.unit = mean.new_ones(()) if standardize else power_of_two_unit(self.deviation.max())
        self.scale = self.deviation[self.columns] if standardize else self.unit.repeat(len(self.columns))
        self.shape = (self.n, len(self.columns))

    def tiles(self, dtype: torch.dtype, own: bool = True, least_rows: int = 256) -> Iterator[Tensor]:
        """This process's rows, or else all rows."""
        return centred_tiles(self.own if own else self.x, *self._recipe(dtype), least_rows)

    def scatter(self, dtype: torch.dtype) -> Tensor:
        """The float64 matrix XᵀX, from products in `dtype`."""
        return self.shard.sum(scatter_matrix(self.own, *self._recipe(dtype)))

    def scatter_product(self) -> Callable[[Tensor], Tensor]:
        """The function V → XᵀXV. Sparse data is centred implicitly."""
        if not is_sparse(self.x):
            return lambda block: self.shard.sum(
                functools.reduce(
                    lambda total, tile: total.addmm_(tile.T, tile @ block),
                    self.tiles(block.dtype),
                    torch.zeros_like(block),
                )
            )

        def multiply(block: Tensor) -> Tensor:
            weights = block.new_zeros(len(self.mean), block.shape[1])
            weights[self.columns] = (block / self.scale[:, None]).to(block.dtype)
            product, sums = centred_gram_product(
                weights, self.own, (self.mean @ weights.double()).to(block.dtype)
            )
            return self.shard.sum((product - self.mean[:, None] * sums)[self.columns] / self.scale[:, None])

        return multiply

    @property
    def suits_float32(self) -> bool:
        """Sparse data is centred after its products, which costs digits where a mean is large."""
        if self.x.dtype != torch.float32 or not is_sparse(self.x):
            return self.x.dtype == torch.float32
        return bool(
            (self.mean.abs() <= 8 * self.deviation).all()
            and 1e-9 < self.scale.min() <= self.scale.max() < 1e9
        )

    def _recipe(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        return self.columns, self.mean[self.columns], (1 / self.scale).to(dtype)

    def _dense_moments(self) -> tuple[Tensor, ...]:
        origin = self.x[0].double()  # a real row: from it a constant column sums to exactly 0
        sums, squares = self.shard.sum(torch.stack(column_summary(self.own, origin)))
        return origin, sums, squares

    def _sparse_moments(self) -> tuple[Tensor, ...]:
        origin = dense_rows(self.x, slice(0, 1))[0].double()
        counts, sums, squares, _ = self.shard.sum(
            stored_moments(self.own.values(), self.own.col_indices(), origin)
        )
        return origin, sums - (self.n - counts) * origin, squares + (self.n - counts) * origin.square()
