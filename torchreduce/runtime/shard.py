"""A process's share of the work of a fit."""

from typing import Any

from torch import Tensor


class Shard:
    """All the work, in one process. `training.processes.group` has the version for several.

    Every process can read all the rows, works on its own range, and combines results with these.
    """

    rank = 0
    world = 1

    def share(self, n: int) -> slice:
        """This process's range of `n` items. It may be empty."""
        return slice(n * self.rank // self.world, n * (self.rank + 1) // self.world)

    def sum(self, part: Tensor) -> Tensor:
        return part

    def max(self, part: Tensor) -> Tensor:
        return part

    def gather(self, part: Tensor, n: int) -> Tensor:
        """All `n` rows, in order, from each process's rows `share(n)`."""
        return part

    def from_first(self, value: Any) -> Any:
        """The first process's value."""
        return value


ALONE = Shard()
