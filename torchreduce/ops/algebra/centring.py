"""Centring a matrix a tile at a time, without a copy and without losing digits to a large mean."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import take_rows
from torchreduce.ops.algebra.products import SUMMED_ROWS, gram, product
from torchreduce.ops.algebra.sparse import (
    centred_gram_by_transpose,
    centred_gram_product,
    scaled_rows,
    sparse_product,
    stored_moments,
    transposed,
)
from torchreduce.ops.algebra.units import power_of_two_unit
from torchreduce.ops.rows import Rows, TensorRows, as_rows
from torchreduce.runtime.devices import stored_bytes
from torchreduce.runtime.dispatch import operation
from torchreduce.runtime.memory import fits
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.tiles import cached_tiles, joined

KERNEL_CELLS = 2**20


def subtract_mean(x: Tensor, mean: Tensor) -> Tensor:
    """`x - mean` in the dtype of `x`, with the part of a float64 mean that float32 cannot hold."""
    head = mean.to(x.dtype)
    return (x - head).sub_((mean - head).to(x.dtype))


def double_centred(matrix: Tensor) -> Tensor:
    """J M J, for a symmetric M."""
    means = matrix.mean(0)
    return (matrix - means).sub_((means - means.mean())[:, None])


@operation(cpu=KERNEL_CELLS)
def column_summary(x: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's float64 sum and sum of squares, measured from `origin`."""
    sums, squares = torch.zeros_like(origin), torch.zeros_like(origin)
    for tile in cached_tiles(x):
        offsets = x[tile].to(torch.float64, copy=True).sub_(origin)
        sums += offsets.sum(0)
        squares += offsets.square_().sum(0)
    return sums, squares


class Centred:
    """The matrix (x - mean) / scale, restricted to the columns of x that vary.

    `scale` is each column's standard deviation, or one power of two for all that brings the
    largest near 1. Tiles and results are on `device`, by default that of x. Unless `center`, the mean is
    taken to be 0.
    """

    def __init__(
        self,
        x: Tensor | Rows,
        standardize: bool = False,
        shard: Shard = ALONE,
        device: torch.device | None = None,
        center: bool = True,
    ) -> None:
        self.center = center
        self.rows = as_rows(x)
        self.shard = shard
        self.n = x.shape[0]
        self.device = device or x.device
        self.own = self.rows.subset(shard.share(self.n))
        self.input_dtype = x.dtype  # the precision that the values came in
        origin, sums, squares = self._sparse_moments() if self.rows.is_sparse else self._dense_moments()
        mean, spread = origin + sums / self.n, (squares - sums * (sums / self.n)).clamp_min(0)
        if not center:
            mean, spread = torch.zeros_like(mean), spread + self.n * mean.square()
        self._set_scale(mean, spread / (self.n - 1), standardize)

    def _set_scale(self, mean: Tensor, variance: Tensor, standardize: bool) -> None:
        self.mean = mean
        self.deviation = variance.sqrt()
        self.columns = self.deviation.nonzero()[:, 0]
        self.unit = mean.new_ones(()) if standardize else power_of_two_unit(self.deviation.max())
        self.scale = self.deviation[self.columns] if standardize else self.unit.repeat(len(self.columns))
        self.shape = (self.n, len(self.columns))
        self.summary: dict[str, Tensor] = {}  # XᵀX or a factor R of it, once `principal_axes` has formed one

    def tiles(self, dtype: torch.dtype, own: bool = True, least_rows: int = 256) -> Iterator[Tensor]:
        """This process's rows, or else all rows."""
        mean = self.mean[self.columns]
        factor = (1 / self.scale).to(dtype)
        for stored in (self.own if own else self.rows).tiles(len(self.mean), self.device, least_rows):
            tile = stored.to_dense()
            tile = tile if len(self.columns) == len(self.mean) else tile.index_select(1, self.columns)
            yield subtract_mean(tile.to(dtype), mean).mul_(factor)

    def scatter(self, dtype: torch.dtype) -> Tensor:
        """The float64 matrix XᵀX, from products in `dtype`."""
        if not self._can_scale_afterwards:
            nothing = self.mean.new_zeros(self.shape[1], self.shape[1])
            return self.shard.sum(sum(map(gram, self.tiles(dtype, least_rows=SUMMED_ROWS)), nothing))
        # Means that are small beside the spread cost no digits, and are cheaper to remove afterwards.
        is_near_zero = dtype == self.rows.dtype and (self.mean.abs() <= 2 * self.deviation).all()
        origin = None if is_near_zero else self.mean.to(dtype)
        missed = self.mean if origin is None else self.mean - origin
        scatter = self._summed(lambda part: gram(part, origin)).addr_(missed, missed, alpha=-self.n)
        if len(self.columns) < len(scatter):
            scatter = scatter[self.columns][:, self.columns]
        return scatter.div_(self.scale).div_(self.scale[:, None])

    def row_products(self, dtype: torch.dtype) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """For wide data: the float64 matrix XXᵀ, and the function U → XᵀU for columns that sum to 0."""
        if not self.has_one_scale:
            matrix = joined(self.tiles(dtype, own=False), self.n).T
            return gram(matrix), lambda block: product(matrix, block.to(dtype)).double()
        origin = self.mean.to(dtype)[:, None]
        x = self.rows.whole().to(self.device)
        products = double_centred(gram(x.T, origin)) / self.unit**2  # which also cancels the origin's error
        return (
            products,
            lambda block: product(x.T, block.to(dtype), origin)[self.columns].double() / self.unit,
        )

    def scatter_product(self) -> Callable[[Tensor], Tensor]:
        """The function V → XᵀXV. Sparse data is centred implicitly."""
        if not self.rows.is_sparse:
            return lambda block: self.shard.sum(
                sum(
                    (product(tile.T, product(tile, block)) for tile in self.tiles(block.dtype)),
                    torch.zeros_like(block),
                )
            )

        # A GPU sorts the entries to transpose them, which takes longer than both products.
        has_room = self.rows.device.type == "cuda" and fits(
            2 * sum(map(stored_bytes, self.own.blocks())), self.device
        )
        pairs = [(part, transposed(part)) for part in self.own.parts(self.device)] if has_room else None

        def multiply(block: Tensor) -> Tensor:
            weights = block.new_zeros(len(self.mean), block.shape[1])
            weights[self.columns] = (block / self.scale[:, None]).to(block.dtype)
            shift = (self.mean @ weights.double()).to(block.dtype)

            products = (
                (centred_gram_by_transpose(weights, *pair, shift) for pair in pairs)
                if pairs
                else (centred_gram_product(weights, part, shift) for part in self.own.parts(self.device))
            )
            terms = ((images - self.mean[:, None] * sums)[self.columns] for images, sums in products)
            return self.shard.sum(functools.reduce(Tensor.add_, terms)) / self.scale[:, None]

        return multiply

    def sparse_row_product(self) -> tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]:
        """For wide sparse data: the functions U → XXᵀU, and U → XᵀU. Processes share the columns."""
        factors = torch.zeros_like(self.mean).index_copy_(0, self.columns, 1 / self.scale)
        flipped = scaled_rows(transposed(self.rows.whole()), factors)
        own = take_rows(flipped, self.shard.share(len(factors)))

        def multiply(block: Tensor) -> Tensor:
            images, _ = centred_gram_product(block - block.mean(0), own, block.new_zeros(block.shape[1]))
            return self.shard.sum(images - images.mean(0))

        return multiply, lambda block: sparse_product(block - block.mean(0), flipped)[self.columns]

    @property
    def is_wide_and_sparse(self) -> bool:
        """Whether `sparse_row_product` has the shorter vectors, and room for its copy of the rows."""
        rows = self.rows
        is_at_hand = isinstance(rows, TensorRows) and rows.is_sparse and self.device.type == "cpu"
        is_wide = is_at_hand and self.center and self.suits_float32 and 2 * self.n <= self.shape[1]
        return is_wide and fits(24 * rows.stored_cells, self.device, self.shard)

    @property
    def has_one_scale(self) -> bool:
        """Whether `row_products` can multiply the rows as they are."""
        return self.center and self._can_scale_afterwards and bool((self.scale == self.unit).all())

    @property
    def suits_float32(self) -> bool:
        """Sparse data is centred after its products, which costs digits where the means are large."""
        if self.rows.dtype != torch.float32 or not self.rows.is_sparse:
            return self.rows.dtype == torch.float32
        means, spreads = (values[self.columns] / self.scale for values in (self.mean, self.deviation))
        return bool(means.norm() <= 4 * spreads.norm() and 1e-9 < self.scale.min() <= self.scale.max() < 1e9)

    @property
    def _can_scale_afterwards(self) -> bool:
        """Whether to multiply the rows as they are: their squares are in range, and most columns vary."""
        if self.rows.is_sparse or 4 * len(self.columns) < 3 * len(self.mean):
            return False
        low, high = self.scale.aminmax()
        return float(low) > 1e-9 and float(high) < 1e9

    def _summed(self, term: Callable[[Tensor], Tensor]) -> Tensor:
        return self.shard.sum(functools.reduce(Tensor.add_, map(term, self.own.parts(self.device))))

    def _dense_moments(self) -> tuple[Tensor, ...]:
        # Measured from one of the rows, a constant column sums to exactly 0.
        origin = self.rows.take(slice(0, 1))[0].double().to(self.device)
        sums, squares = self._summed(lambda part: torch.stack(column_summary(part, origin)))
        return origin, sums, squares

    def _sparse_moments(self) -> tuple[Tensor, ...]:
        origin = self.rows.take(slice(0, 1)).to_dense()[0].double().to(self.device)
        counts, sums, squares, _ = self._summed(
            lambda part: stored_moments(part.values(), part.col_indices(), origin)
        )
        return origin, sums - (self.n - counts) * origin, squares + (self.n - counts) * origin.square()
