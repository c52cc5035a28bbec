"""Dividing t-SNE's forces among processes."""

import contextlib
import time
from collections.abc import Iterator

import torch

from torchreduce.runtime.shard import Shard


class Workload:
    """A grid is the first process's work alone, so that one takes fewer rows of the attraction.

    On the CPU the split follows the clock. It changes no bit: a row's force is the same whoever finds it.
    """

    def __init__(self, shard: Shard, device: torch.device) -> None:
        self.shard, self.is_timed = shard, device.type == "cpu"
        self.seconds = {"repulsion": 0.0, "attraction": 0.0}

    def divide(self, n: int, grid_cost: float) -> tuple[slice | None, slice]:
        """The rows whose repulsion, and whose attraction, this process finds in the next iterations.

        `grid_cost` is an estimate, relative to all the attraction; 0 if there is no grid.
        """
        shard, spent = self.shard, list(self.seconds.values())
        self.seconds = dict.fromkeys(self.seconds, 0.0)
        if not grid_cost or shard.world == 1:
            return shard.share(n), shard.share(n)
        if self.is_timed:
            pushing, pulling = shard.sum(torch.tensor(spent, device="cpu")).tolist()
            grid_cost = pushing / pulling if pulling else grid_cost
        first = int(n * max(0, (1 + grid_cost) / shard.world - grid_cost))
        edges = [0, *(first + (n - first) * rank // (shard.world - 1) for rank in range(shard.world))]
        return slice(0, n) if shard.rank == 0 else None, slice(edges[shard.rank], edges[shard.rank + 1])

    @contextlib.contextmanager
    def timing(self, force: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[force] += time.perf_counter() - started
