"""k-means, and its two steps."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.ops.algebra.matrices import csr
from torchreduce.ops.algebra.sparse import sparse_product
from torchreduce.ops.pairs.distances import euclidean
from torchreduce.runtime.random_streams import RandomStream
from torchreduce.runtime.tiles import joined, row_tiles


def k_means(rows: Tensor, count: int, draws: RandomStream, rounds: int = 6) -> Tensor:
    """The centres. They start as in k-means++: each is a row, drawn by its square to those before it."""
    clocks = draws.uniform(count, len(rows), like=rows).clamp_min_(1e-30).log_().neg_()
    squares = torch.full_like(rows[:, 0], torch.inf)
    chosen = [clocks[0].argmin(keepdim=True)]
    for clock in clocks[1:]:
        squares = squares.minimum(torch.linalg.vector_norm(rows - rows[chosen[-1]], dim=1).square_())
        chosen.append((squares / clock).argmax(keepdim=True))
    centres = rows[torch.cat(chosen)]
    for _ in range(rounds):
        centres = moved_to_means(centres, rows, nearest_centres(rows, centres))
    return centres


def nearest_centres(rows: Tensor, centres: Tensor) -> Tensor:
    tiles = row_tiles(len(rows), max(rows.shape[1], len(centres)), rows.device)
    return joined((euclidean(rows[tile], centres).argmin(1) for tile in tiles), len(rows))


def moved_to_means(centres: Tensor, rows: Tensor, cell_ids: Tensor) -> Tensor:
    """A centre that is no row's home stays where it is."""
    sizes = cell_ids.bincount(minlength=len(centres))
    starts = pad(sizes.cumsum(0), (1, 0))
    shares = sizes.repeat_interleave(sizes).to(rows.dtype) ** -1
    members = csr(starts, cell_ids.argsort(stable=True), shares, (len(centres), len(rows)))
    return sparse_product(rows, members).where(sizes[:, None] > 0, centres)


def sums_by_cell(rows: Tensor, cell_ids: Tensor, sizes: Tensor) -> Tensor:
    """In a fixed order, which a GPU keeps only for rows that are sorted."""
    if rows.is_cpu:
        return rows.new_zeros(len(sizes), rows.shape[1]).index_add_(0, cell_ids, rows)
    return torch.segment_reduce(rows[cell_ids.argsort(stable=True)], "sum", lengths=sizes, unsafe=True)
