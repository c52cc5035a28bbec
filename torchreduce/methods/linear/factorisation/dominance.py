"""Data in which an offset, or a few rows or columns, outweigh all the rest.

From a random start every component takes a share of such a part, which then holds them so tightly that
the loss looks settled while the rest is still unfitted.
"""

import torch
from torch import Tensor

from torchreduce.methods.linear.factorisation.cells import Cells
from torchreduce.methods.linear.factorisation.divergences import Frobenius
from torchreduce.methods.linear.factorisation.penalty import Penalty
from torchreduce.ops.rows import Rows
from torchreduce.runtime.naming import column_name, row_name
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.shard import Shard

FEWEST_SWEEPS, MOST_SWEEPS = 8, 500  # for each component
STALLED = 0.998  # a sweep that keeps this share of the loss has made no progress


def heaviest_rows_share(cells: Cells, shard: Shard) -> float:
    """Of the sum of squares, the share that the largest row holds."""
    largest = total = torch.zeros((), dtype=torch.float64, device=cells.device)
    for _, tile in cells:
        squares = tile.row_sums(tile.values.square())
        largest = largest.maximum(squares.max())
        total = total + squares.sum(dtype=torch.float64)
    return float((shard.max(largest) / shard.sum(total)).nan_to_num())


def grow(cells: Cells, left: Tensor, right: Tensor, n: int, shard: Shard) -> tuple[Tensor, Tensor] | None:
    """Positive factors, fitted one component at a time from random ones of size 1. `n` counts all rows.

    Each starts at the size of what is still unexplained. None if no fewer components dominate the data.
    """
    k = right.shape[2]
    squares = Frobenius(Penalty(0, 0), Penalty(0, 0), 0, shard)
    size = shard.sum(sum((squares.offset(tile) for _, tile in cells), right.new_zeros(())))
    loss = size.repeat(len(right))
    levels = torch.empty_like(right[:, :1])
    gain = loss
    for count in range(1, k + 1):
        # Each component gains less than the last. Stop if even equal gains could not give a close fit.
        if (loss - (k - count) * gain).min() >= squares.close_fit * size:
            return None
        levels[:, 0, count - 1] = ((loss / (n * right.shape[1])).sqrt() / k).sqrt()
        for factor in (left, right):
            factor[:, :, count - 1] *= levels[:, :, count - 1]
        earlier = loss
        grown = [factor[:, :, :count].contiguous() for factor in (left, right)]
        for sweep in range(1, MOST_SWEEPS + 1):
            *grown, unexplained = squares.sweep(cells, *grown)
            before = loss
            loss = (unexplained + size).clamp_min(1e-15 * size)
            if sweep >= FEWEST_SWEEPS and (loss >= STALLED * before).all():
                break
        left[:, :, :count], right[:, :, :count] = grown
        gain = (earlier - loss).clamp_min(0)
    # Under KL a factor of 0 can never grow. These floors are too small to change the fit.
    least = 1e-2 * levels.amin(2, keepdim=True) ** 2
    left_top, right_top = (torch.cat([factor, levels], 1).amax(1, keepdim=True) for factor in (left, right))
    return left.maximum(least / right_top), right.maximum(least / shard.max(left_top))


def detail_share(x: Rows, k: int, seed: int) -> float:
    """Of the sum of squares, the share outside an offset and the k - 1 largest rows and columns."""
    n, p = x.shape
    chosen = RandomStream(seed, Purpose.NMF_DETAIL).subset(n, max(4 * k, 2**22 // p), x.device).sort().values
    sample = x.take(chosen).to_dense().double()
    total = sum(float(values.double().square().nansum()) for values in x.stored_values())
    for side in (0, 1):
        sizes = sample.square().nansum(1 - side)
        # Leave out the rows, and then the columns, that are large enough to take a component each.
        count = min(k - 1, int((sizes > 1e4 * sizes.quantile(0.25)).sum()))
        sample = sample.index_select(side, sizes.argsort(descending=True)[count:])
    return float((sample - sample.nanmean(0)).square().nansum()) * n / len(chosen) / total


def name_dominant_part(x: Rows) -> str:
    rows = []
    columns = torch.zeros(x.shape[1], dtype=torch.float64, device=x.device)
    for tile in x.tiles(x.shape[1]):
        squares = tile.to_dense().double().square()
        rows.append(squares.nansum(1))
        columns += squares.nansum(0)
    row_sizes = torch.cat(rows)
    column = int(columns.argmax())
    if row_sizes.max() > columns.max():
        return f"Row {row_name(row_sizes.argmax())}"
    if columns.max() < 4 * columns.median():
        return "An offset"
    return f"Column {column_name(column)}"
