"""The two steps of k-means."""

from torch import Tensor
from torch.nn.functional import pad

from torchreduce.ops.algebra.matrices import csr
from torchreduce.ops.algebra.sparse import sparse_product
from torchreduce.ops.pairs.distances import euclidean
from torchreduce.runtime.tiles import joined, row_tiles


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
