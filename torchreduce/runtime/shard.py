"""A process's share of the work of a fit."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor

from torchreduce.runtime.scratch import Scratch


class Shard:
    """All the work, in one process. `training.processes.group` has the version for several.

    Every process can read all the rows, works on its own range, and combines results with these.
    """

    rank = 0
    world = 1
    scratch: Scratch | None = None  # a folder that all can see, for a fit whose arrays are too large to copy

    def share(self, n: int) -> slice:
        """This process's range of `n` items. It may be empty."""
        return slice(*self.edges(n)[self.rank : self.rank + 2])

    def edges(self, n: int) -> list[int]:
        return [n * rank // self.world for rank in range(self.world + 1)]

    def with_scratch(self, scratch: Scratch | None) -> Self:
        other = copy.copy(self)
        other.scratch = scratch
        return other

    def each(self, part: Tensor) -> Iterator[Tensor]:
        """Every process's part in turn, so that none need hold them all. Their lengths may differ."""
        yield part

    def joined(self, part: Tensor) -> Tensor:
        """All the parts of `each` in one tensor."""
        return part if self.world == 1 else torch.cat(list(self.each(part)))

    def sum(self, part: Tensor) -> Tensor:
        return part

    def max(self, part: Tensor) -> Tensor:
        return part

    def gather(self, part: Tensor, n: int) -> Tensor:
        """All `n` rows, in order, from each process's rows `share(n)`."""
        return part

    def wait_for_all(self) -> None:
        """However long another process takes over work of its own, such as a download or a report."""

    def from_first(self, value: Any) -> Any:
        """The first process's value, however long that takes to come."""
        return value

    def to_first(self, value: Any) -> list[Any]:
        """Every process's value, in the first. The others get an empty list."""
        return [value]

    def agreed(self, tensor: Tensor) -> Tensor:
        """The first process's values. Processors round differently, so copies that must match need this."""
        return tensor


ALONE = Shard()
