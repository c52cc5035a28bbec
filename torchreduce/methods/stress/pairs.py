"""The pairs that a stress sums over: all of them, or a sample when there are too many."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space, matrix_at_offsets
from torchreduce.ops.search.duplicates import join_groups
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.tiles import row_tiles

BLOCK_PAIRS = 2**25
FEWEST_BLOCK_OFFSETS = 512


def block_height(n: int) -> int:
    """The offsets that are summed at once. Sums go by these blocks whatever is kept, so no bit differs."""
    return max(FEWEST_BLOCK_OFFSETS, BLOCK_PAIRS // n)


class Pairs:
    """This process's pairs, in the layout of `ops.pairs.stress`. Point i is row `order[i]`.

    Unless `keep`, their dissimilarities are measured afresh, a block at a time, whenever they are needed.
    """

    def __init__(
        self, space: Space, weights: Tensor | None, order: Tensor, offsets: Tensor, keep: bool, shard: Shard
    ) -> None:
        self.space = space
        self.order = order
        self.shard = shard
        self.offset_count = len(offsets)
        self.offsets = offsets[shard.share(len(offsets))]
        self.weights = None
        if weights is not None:
            self.weights = matrix_at_offsets(weights, order, self.offsets).div_(weights.max()).to(space.dtype)
        height = block_height(space.n)
        self.blocks = [slice(start, start + height) for start in range(0, max(1, len(self.offsets)), height)]
        self._kept = self._measure(slice(None)) if keep else None

    def dissimilarities(self, block: slice = slice(None)) -> Tensor:
        """NaN for a pair that does not count."""
        return self._measure(block) if self._kept is None else self._kept[block]

    def _measure(self, block: slice) -> Tensor:
        n = self.space.n
        offsets = self.offsets[block]
        d = self.space.at_offsets(self.order, offsets)
        if n % 2 == 0:  # the offset n / 2 lists each of its pairs twice
            d[offsets == n // 2, n // 2 :] = torch.nan
        return d if self.weights is None else d.masked_fill_(self.weights[block] == 0, torch.nan)

    def tiles(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Offsets, dissimilarities and weights, some at a time; both are 0 where a pair does not count."""
        for block in self.blocks:
            offsets = self.offsets[block]
            d = self.dissimilarities(block)
            for tile in row_tiles(len(d), 4 * len(self.order), self.order.device):
                w = (~d[tile].isnan()).to(d.dtype)
                yield (
                    offsets[tile],
                    d[tile].nan_to_num(),
                    w if self.weights is None else w * self.weights[block][tile],
                )
            del d  # frees this tile before the next is made

    def as_matrices(self) -> tuple[Tensor, Tensor]:
        """Every process's dissimilarities and weights, as symmetric matrices that are 0 where `tiles` is."""
        n = len(self.order)
        points = torch.arange(len(self.order), device=self.order.device)
        halves = points.new_zeros(2, n, n, dtype=torch.float64)
        for offsets, d, w in self.tiles():
            halves[:, points, (points + offsets[:, None]) % n] = torch.stack([d, w]).double()
        halves = self.shard.sum(halves)
        return halves[0] + halves[0].T, halves[1] + halves[1].T

    def rows_of(self, offsets: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The two rows of each chosen pair of a tile."""
        s, i = chosen.nonzero().T
        return self.order[i], self.order[(i + offsets[s]) % len(self.order)]

    def merge(self, originals: Tensor) -> Tensor:
        """The groups of rows that any process has joined."""
        everyone = self.shard.gather(originals[None], self.shard.world)
        rows = torch.arange(len(originals), device=originals.device).repeat(len(everyone))
        return join_groups(originals, rows, everyone.flatten()) if self.shard.world > 1 else originals

    def check_connected(self) -> None:
        originals = torch.arange(len(self.order), device=self.order.device)
        for offsets, _, w in self.tiles():
            for rows in (slice(0, 8), slice(8, None)):  # eight offsets nearly always connect the rows
                if originals.any():
                    originals = join_groups(originals, *self.rows_of(offsets[rows], w[rows] > 0))
            if not originals.any():
                break
        if (originals := self.merge(originals)).any():
            raise ValueError(
                f"No chain of known pairs with positive weight links row {row_name(0)} to row "
                f"{row_name(originals.max())}, so their distance would be arbitrary. Map each group alone."
            )

    def with_near_duplicates(self, originals: Tensor, space: Space, gap: float) -> Tensor:
        """Also join rows within `gap` of each other whose dissimilarities to all others agree."""
        for offsets, d, w in self.tiles():
            first, second = self.rows_of(offsets, (d <= gap) & (w > 0))
            for batch in row_tiles(len(first), space.n, first.device):
                apart = originals[first[batch]] != originals[second[batch]]
                if apart.any():
                    ends = first[batch][apart], second[batch][apart]
                    a, b = (space.to_rows(space.rows[end]) for end in ends)
                    same = torch.isclose(a, b, rtol=1e-6, atol=gap, equal_nan=True).all(1)
                    originals = join_groups(originals, ends[0][same], ends[1][same])
        return self.merge(originals)
