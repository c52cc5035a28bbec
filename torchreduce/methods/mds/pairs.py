"""The pairs that a stress sums over: all of them, or a sample when there are too many."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space, matrix_at_offsets
from torchreduce.ops.sampling import Draws
from torchreduce.ops.shard import Shard
from torchreduce.ops.tiles import row_tiles
from torchreduce.ops.twins import join_groups


@dataclass
class Pairs:
    """This process's pairs, in the layout of `ops.stress`. Point i is row `order[i]`."""

    order: Tensor
    offsets: Tensor
    dissimilarities: Tensor  # NaN for a pair that does not count
    weights: Tensor | None
    offset_count: int  # over all processes
    shard: Shard

    @classmethod
    def draw(
        cls,
        space: Space,
        weights: Tensor | None,
        order: Tensor,
        offset_count: int,
        draws: Draws,
        shard: Shard,
    ) -> "Pairs":
        n = space.n
        offsets = draws.subset(n // 2, offset_count, order.device).sort().values + 1
        own = offsets[shard.share(len(offsets))]
        d = space.at_offsets(order, own)
        if n % 2 == 0:  # half way round, each pair comes up from both ends
            d[own == n // 2, n // 2 :] = torch.nan
        if weights is not None:
            weights = matrix_at_offsets(weights, order, own).div_(weights.max()).to(d.dtype)
            d.masked_fill_(weights == 0, torch.nan)
        return cls(order, own, d, weights, len(offsets), shard)

    def tiles(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Offsets, dissimilarities and weights, some at a time; both are 0 where a pair does not count."""
        for tile in row_tiles(len(self.offsets), 4 * len(self.order), self.order.device):
            d = self.dissimilarities[tile]
            w = (~d.isnan()).to(d.dtype)
            yield self.offsets[tile], d.nan_to_num(), w if self.weights is None else w * self.weights[tile]

    def rows_of(self, offsets: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The two rows of each chosen pair of a tile."""
        s, i = chosen.nonzero().T
        return self.order[i], self.order[(i + offsets[s]) % len(self.order)]

    def merge(self, leaders: Tensor) -> Tensor:
        """The groups of rows that any process has joined."""
        everyone = self.shard.gather(leaders[None], self.shard.world)
        rows = torch.arange(len(leaders), device=leaders.device).repeat(len(everyone))
        return join_groups(leaders, rows, everyone.flatten()) if self.shard.world > 1 else leaders

    def check_connected(self) -> None:
        leaders = torch.arange(len(self.order), device=self.order.device)
        for offsets, _, w in self.tiles():
            for rows in (slice(0, 8), slice(8, None)):  # the first few nearly always do
                if leaders.any():
                    leaders = join_groups(leaders, *self.rows_of(offsets[rows], w[rows] > 0))
            if not leaders.any():
                break
        if (leaders := self.merge(leaders)).any():
            raise ValueError(
                f"No chain of known pairs with positive weight links row 0 to row {int(leaders.max())}, "
                "so their distance on a map would be arbitrary. Map the groups separately."
            )

    def with_near_twins(self, leaders: Tensor, space: Space, gap: float) -> Tensor:
        """Also join rows within `gap` of each other whose dissimilarities to all others agree."""
        for tile in row_tiles(len(self.offsets), len(self.order), self.order.device):
            first, second = self.rows_of(self.offsets[tile], self.dissimilarities[tile] <= gap)
            for batch in row_tiles(len(first), space.n, first.device):
                apart = leaders[first[batch]] != leaders[second[batch]]
                if apart.any():
                    ends = first[batch][apart], second[batch][apart]
                    a, b = (space.to_rows(space.rows[end]) for end in ends)
                    same = torch.isclose(a, b, rtol=1e-6, atol=gap, equal_nan=True).all(1)
                    leaders = join_groups(leaders, ends[0][same], ends[1][same])
        return self.merge(leaders)
