"""Passes over a sparse (CSR) matrix that never make it dense."""

from collections.abc import Iterable

import scipy.sparse
import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import (
    SparseRows,
    column_medians,
    csr,
    dense_rows,
    is_sparse,
    with_values,
)
from torchreduce.runtime.dispatch import example_rows, is_traced, operation
from torchreduce.runtime.shard import ALONE, Shard


def _is_large(dense: Tensor, x: Tensor, *_: Tensor) -> bool:
    return not is_traced(dense) and len(x.values()) * dense.shape[1] >= 2**18


def row_sums(x: Tensor) -> Tensor:
    """In float64, without NaN."""
    return sums_between(x.values(), x.crow_indices())


def totals_of(x: Tensor) -> Tensor:
    """`row_sums`, for dense rows too."""
    return row_sums(x) if is_sparse(x) else x.nansum(1, dtype=torch.float64)


@operation(cpu=2**20)
def sums_between(values: Tensor, starts: Tensor) -> Tensor:
    return torch.segment_reduce(values.double().nan_to_num(), "sum", offsets=starts.long(), unsafe=True)


def scaled_rows(x: Tensor, factors: Tensor | None) -> Tensor:
    """Dense or sparse rows, each times its factor if there are any."""
    if factors is None:
        return x
    if not is_sparse(x):
        return x * factors.to(x.dtype)[:, None]
    return with_values(x, scale_between(x.values(), x.crow_indices(), factors.to(x.dtype)))


@operation(cpu=2**20)
def scale_between(values: Tensor, starts: Tensor, factors: Tensor) -> Tensor:
    return values * factors.repeat_interleave(starts.diff(), output_size=len(values))


def column_moments(tiles: Iterable[Tensor], shard: Shard = ALONE) -> tuple[Tensor, Tensor, Tensor]:
    """Each column's count, mean and variance (n - 1) over its cells that are not NaN, in float64."""
    moments = ColumnMoments()
    for tile in tiles:
        moments.add(tile)
    return moments.result(shard, tile)


class ColumnMoments:
    """`column_moments`, for tiles that are handed over one by one."""

    def __init__(self) -> None:
        self.origin: Tensor | None = None
        self.sums = torch.zeros((), device="cpu")

    def add(self, tile: Tensor) -> None:
        if self.origin is None:  # measured from one of its values, a constant column sums to exactly 0
            self.origin = column_medians(dense_rows(tile, slice(0, 16)).double()).nan_to_num()
        origin = self.origin
        if is_sparse(tile):
            stored = stored_moments(tile.values(), tile.col_indices(), origin)
            zeros = tile.shape[0] - stored[0] - stored[3]
            self.sums = self.sums + stored[:3] + zeros * torch.stack([origin**0, -origin, origin**2])
        else:
            offsets = tile - origin
            self.sums = self.sums + torch.stack(
                [(~offsets.isnan()).sum(0), offsets.nansum(0), offsets.square().nansum(0)]
            )

    def result(self, shard: Shard, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`like` is any tile, since this process may have added none."""
        if self.origin is None:
            self.add(torch.full((1, like.shape[1]), torch.nan, device=like.device))
        counts, first, second = self.sums
        mean, spread = self.origin + first / counts, (second - first * (first / counts)).clamp_min(0)
        if shard.world > 1:
            parts, means, spreads = shard.joined(torch.stack([counts, mean, spread])[None]).unbind(1)
            counts, origin = parts.sum(0), column_medians(means)
            mean = origin + (parts * (means - origin)).nansum(0) / counts
            spread = (spreads + parts * (means - mean).square()).nansum(0)
        return counts, mean, spread / (counts - 1).clamp_min(1)


@operation(cpu=2**16)
def stored_moments(values: Tensor, columns: Tensor, origin: Tensor) -> Tensor:
    """Each column's count, sum and sum of squares of entries, measured from `origin`; and its NaNs apart."""
    offsets = values.double() - origin[columns]
    terms = torch.stack(
        [~offsets.isnan(), offsets.nan_to_num(), offsets.nan_to_num().square(), offsets.isnan()], dim=1
    )
    order = columns.argsort(stable=True)  # atomic adds would differ from run to run
    lengths = torch.bincount(columns, minlength=len(origin))
    return torch.segment_reduce(terms[order], "sum", lengths=lengths, unsafe=True).T.nan_to_num()


@operation(cpu=2**20)
def select_columns(values: Tensor, x: Tensor, places: Tensor) -> SparseRows:
    """`x` with these `values`, and each column j moved to `places[j]`, or left out where that is -1."""
    columns = places[x.col_indices()]
    kept = columns >= 0
    starts = torch.nn.functional.pad(kept.cumsum(0), (1, 0))[x.crow_indices()]
    return SparseRows(starts, columns[kept], values[kept])


def _product_example(like: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    counts = torch.arange(19, device=like.device) * 5
    entries = torch.arange(int(counts.sum()), device=like.device)
    index_type = x.col_indices().dtype
    starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    columns = entries - starts[:-1].repeat_interleave(counts)
    return example_rows(like, 90), csr(
        starts.to(index_type), columns.to(index_type), (entries % 5).to(x.dtype), (19, 90)
    )


@operation(cpu=_is_large, cuda=_product_example, cuda_if=lambda dense, x: not is_traced(dense))
def sparse_product(dense: Tensor, x: Tensor) -> Tensor:
    """x @ dense, in the dtype of `dense`."""
    return with_values(x, x.values().to(dense.dtype)) @ dense


@operation(cpu=_is_large)
def centred_gram_product(dense: Tensor, x: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """With T = x @ dense - shift: xᵀT and the column sums of T, both in float64."""
    return centred_gram_by_transpose(dense, x, transposed(x), shift)


def centred_gram_by_transpose(
    dense: Tensor, x: Tensor, flipped: Tensor, shift: Tensor
) -> tuple[Tensor, Tensor]:
    """The same, with xᵀ at hand."""
    scores = sparse_product(dense, x) - shift
    return sparse_product(scores, flipped).double(), scores.sum(0, dtype=torch.float64)


@operation(cpu=lambda left, right, x: len(x.values()) >= 2**13)
def sampled_product(left: Tensor, right: Tensor, x: Tensor) -> Tensor:
    """The cells of `left @ right.T` at which `x` has entries."""
    return torch.sparse.sampled_addmm(
        with_values(x, x.values().to(left.dtype)), left, right.T, beta=0
    ).values()


def transposed(x: Tensor) -> Tensor:
    if x.is_cpu:  # SciPy counts where torch would sort
        parts = (part.numpy() for part in (x.values(), x.col_indices(), x.crow_indices()))
        matrix = scipy.sparse.csr_array(tuple(parts), shape=x.shape).tocsc()
        starts, rows, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
        return csr(starts, rows, values, x.shape[::-1])
    return x.t().to_sparse_csr()
