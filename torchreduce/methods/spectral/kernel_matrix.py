"""Products with a centred kernel matrix, of which only one triangle is ever computed."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from torchreduce.ops.algebra.kernel_functions import products_both_ways
from torchreduce.ops.rows import Selection
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.tiles import square_side

# A new matrix of the kernel between some training rows and others, with at least the digits of a dtype.
KernelRows = Callable[[Selection, Selection, torch.dtype], Tensor]

PROBES = 32


class KernelMatrix:
    """J K J / `unit`, in square blocks that are shared among the processes.

    Unless `keep`, every product computes its blocks afresh. `like` has a row for each sample.
    """

    def __init__(
        self, kernel: KernelRows, like: Tensor, dtype: torch.dtype, keep: bool, shard: Shard
    ) -> None:
        self.kernel = kernel
        self.dtype = dtype
        self.shard = shard
        n = len(like)
        self.probes = torch.arange(0, n, max(1, n // PROBES), device=like.device)
        self.probe_rows = kernel(self.probes, slice(None), torch.float64)
        self.unit = float(self.probe_rows.abs().max()) or 1.0
        # Subtracting rough means keeps the blocks precise. The exact centring later cancels their error.
        means = self.probe_rows.mean(0)
        self.shifts = means - means.mean() / 2
        side = min(square_side(like.device), -(-n // shard.world))
        ranges = [slice(start, start + side) for start in range(0, n, side)]
        self.places = list(itertools.combinations_with_replacement(ranges, 2))[shard.rank :: shard.world]
        self.kept = [self._block(*place) for place in self.places] if keep else None

    def times(self, vectors: Tensor) -> Tensor:
        vectors = vectors - vectors.mean(0)
        product = torch.zeros_like(vectors)
        blocks = self.kept or itertools.starmap(self._block, self.places)
        for (rows, columns), block in zip(self.places, blocks, strict=True):
            down, across = products_both_ways(block, vectors[columns], vectors[rows])
            product[rows] += down
            if rows != columns:
                product[columns] += across
        product = self.shard.sum(product)
        return product - product.mean(0)

    def offset(self, weights: Tensor, positions: Tensor) -> Tensor:
        """What `K @ weights` exceeds `positions` by, which is the same in every row."""
        return (self.probe_rows @ weights - positions[self.probes]).mean(0)

    def _block(self, rows: slice, columns: slice) -> Tensor:
        block = self.kernel(rows, columns, self.dtype)
        block.sub_(self.shifts[rows, None].to(block.dtype)).sub_(self.shifts[columns].to(block.dtype))
        return block.div_(self.unit).to(self.dtype)
