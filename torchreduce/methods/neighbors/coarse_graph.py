"""A graph of small groups of neighbours, which stands for one that is too large for any process to gather."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchreduce.graph.affinities import Affinities
from torchreduce.graph.recall import Neighbors
from torchreduce.ops.algebra.matrices import SparseRows, looked_up
from torchreduce.runtime.devices import CPU
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.tiles import row_tiles

GROUP_ROWS = 64  # on average
GROWING_ROUNDS = 4
FOLLOWED = 14  # the neighbours through which a row may join a group
COUNTED = slice(1, FOLLOWED, 6)  # those that count as edges
AVERAGED, SMOOTHING_ROUNDS = 5, 2


class CoarseGraph:
    """Groups grow from evenly spaced rows, as each row joins that of its nearest neighbour that has one."""

    def __init__(self, neighbors: Neighbors, shard: Shard) -> None:
        self.neighbors = neighbors
        self.shard = shard
        self.order = neighbors.order
        self.n = len(self.order)
        self.own = self.order[shard.share(self.n)]
        self.count = -(-self.n // GROUP_ROWS)
        self.groups = self.order.new_full((self.n,), -1, dtype=torch.int32)  # of each row
        self.groups[self.order[::GROUP_ROWS]] = torch.arange(self.count, device=self.order.device).int()
        for _ in range(GROWING_ROUNDS):
            self._grow()
        # A row that none has reached joins the row before it, which the order puts near it.
        in_order = self.groups[self.order]
        is_reached = in_order >= 0
        self.groups[self.order] = looked_up(in_order[is_reached], is_reached.cumsum(0, dtype=torch.int32) - 1)

    def affinities(self) -> Affinities | None:
        """The counts of the edges between groups, in the first process alone."""
        keys, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for tile in self._tiles():
            others = looked_up(self.groups, self._near(tile, COUNTED))
            pairs = self.groups[self.own[tile]].long()[:, None] * self.count + others
            found, times = _counted(pairs)
            keys.append(found)
            counts.append(times)
        own = torch.from_numpy(np.c_[np.concatenate(keys), np.concatenate(counts)])
        parts = [part for part in self.shard.each(own) if self.shard.rank == 0]
        if not parts:
            return None
        found, times = torch.cat(parts).numpy().T
        ends = (end.astype(np.int32) for end in np.divmod(found, self.count))
        graph = scipy.sparse.csr_array((times.astype(np.float32), tuple(ends)), (self.count,) * 2)
        graph = graph + graph.T
        fields = graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data
        return Affinities(torch.arange(self.count, device=CPU), SparseRows(*map(torch.from_numpy, fields)))

    def means(self, points: Tensor) -> Tensor:
        """Of each group's rows."""
        groups = self.groups.cpu().numpy()
        sums = np.stack([np.bincount(groups, axis) for axis in points.cpu().numpy().T], 1)
        return torch.from_numpy(sums / np.bincount(groups)[:, None])

    def spread(self, points: Tensor) -> Tensor:
        """From a point for each group to one for each row, moved towards its neighbours' points."""
        y = points.to(self.groups.device, torch.float32).index_select(0, self.groups)
        for _ in range(SMOOTHING_ROUNDS):
            own = y[self.own]
            for tile in self._tiles():
                for near in self._near(tile, slice(AVERAGED)).T.contiguous():
                    own[tile] += y.index_select(0, near)
            own /= 1 + min(AVERAGED, self.neighbors.indices.shape[1])
            y[self.order] = self.shard.gather(own, self.n)
        return y

    def _grow(self) -> None:
        own = self.groups[self.own]
        for tile in self._tiles():
            waiting = (own[tile] < 0).nonzero()[:, 0] + tile.start
            theirs = looked_up(self.groups, self._near(waiting, slice(FOLLOWED)))
            own[waiting] = theirs.gather(1, (theirs >= 0).byte().argmax(1, keepdim=True))[:, 0]
        self.groups[self.order] = self.shard.gather(own, self.n)

    def _near(self, rows: slice | Tensor, ranks: slice) -> Tensor:
        """A row itself stands for a neighbour that it is not related to."""
        indices, distances = (part[:, ranks][rows] for part in self.neighbors[1:3])
        if (distances[:, -1:] < torch.inf).all():
            return indices
        return indices.where(distances < torch.inf, self.own[rows, None].int())

    def _tiles(self) -> list[slice]:
        return list(row_tiles(len(self.own), FOLLOWED, self.own.device))


def _counted(keys: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct key and its count. On the CPU, NumPy sorts several times as fast as torch."""
    if keys.is_cpu:
        return np.unique(keys.numpy(), return_counts=True)
    found, times = keys.unique(return_counts=True)
    return found.cpu().numpy(), times.cpu().numpy()
