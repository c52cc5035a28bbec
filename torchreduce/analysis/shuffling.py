"""What the permutation tests share: the units that are exchanged, and the sums of squares of groups."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.inputs.rules import integer
from torchreduce.ops.algebra.matrices import csr
from torchreduce.ops.algebra.sparse import sparse_product
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import row_tiles

TIE = 1e-10  # shares of variance this close are equal but for rounding

# Of a batch of permutations, (permutations, units). In each, unit `orders[i]` takes the value of unit i.
Statistic = Callable[[Tensor], Tensor]


class Units:
    """What a permutation exchanges: whole subjects, or else single rows. A row with no subject is its own."""

    def __init__(
        self, values: np.ndarray, subjects: pd.Series | None, name: Any, device: torch.device
    ) -> None:
        codes = np.full(len(values), -1) if subjects is None else pd.factorize(subjects)[0]
        codes = pd.factorize(np.where(codes < 0, -1 - np.arange(len(values)), codes))[0]
        self.values = values[np.unique(codes, return_index=True)[1]]
        self.device = device
        if (differs := self.values[codes] != values).any():
            assert subjects is not None
            raise ValueError(
                f"{name} differs within the subject {subjects.iloc[differs.argmax()]!r}, so whole subjects "
                "cannot be exchanged. Leave subjects out to exchange the rows freely."
            )
        self.of_row = torch.from_numpy(codes).to(device)
        self.count = len(self.values)
        self.sizes = self.of_row.bincount().double()

    def sums(self, table: Tensor) -> Tensor:
        """Of each unit's rows."""
        if self.count == len(table):
            return table
        starts = pad(self.sizes.long().cumsum(0), (1, 0))
        members = self.of_row.argsort(stable=True)
        return sparse_product(
            table, csr(starts, members, table.new_ones(len(table)), (self.count, len(table)))
        )

    def pair_sums(self, matrix: Tensor) -> Tensor:
        """The same for both axes of a symmetric matrix."""
        return matrix if self.count == len(matrix) else self.sums(self.sums(matrix).T.contiguous())

    def shuffled(self, orders: Tensor) -> Tensor:
        """Each unit's value under each permutation."""
        values = torch.from_numpy(self.values).to(self.device).expand_as(orders)
        return torch.empty_like(orders, dtype=values.dtype).scatter_(1, orders, values)

    def standardised(self, orders: Tensor) -> Tensor:
        """The same for numbers, with a sum of 0 and a sum of squares of 1 over the rows."""
        values = self.shuffled(orders)
        values -= (values @ self.sizes / self.sizes.sum())[:, None]
        return values / (values.square() @ self.sizes).sqrt()[:, None]


class Shuffler:
    def __init__(self, permutations: int, seed: int) -> None:
        integer(1).check("permutations", permutations)
        integer(0).check("random_state", seed)
        self.count = permutations
        self.seed = seed

    def __call__(self, statistic: Statistic, units: Units, cells: int = 0) -> tuple[float, float]:
        """The statistic of the units as they are, and its p-value. A permutation takes `cells`."""
        n, device = units.count, units.device
        observed = float(statistic(torch.arange(n, device=device)[None]))
        generator = RandomStream(self.seed, Purpose.PERMUTATIONS).generator
        as_good = 1
        for batch in row_tiles(self.count, 4 * n + cells, device):
            orders = generator.permuted(np.tile(np.arange(n), (batch.stop - batch.start, 1)), axis=1)
            as_good += int((statistic(torch.from_numpy(orders).to(device)) >= observed - TIE).sum())
        return observed, math.nan if math.isnan(observed) else as_good / (self.count + 1)


class Grouping:
    """Groups with fixed numbers of units. A batch of permutations, cut at those, is a sparse matrix."""

    def __init__(self, units: Units) -> None:
        self.units = units
        self.order = torch.from_numpy(units.values.argsort(kind="stable")).to(units.device)
        self.lengths = torch.from_numpy(np.bincount(units.values)).to(units.device)
        self.group = torch.repeat_interleave(self.lengths)

    def share_between(self, centred: Tensor) -> Statistic:
        """Of the sum of squares of the rows, the share that lies between the groups."""
        total = centred.square().sum()
        sums = self.units.sums(centred)

        def share(orders: Tensor) -> Tensor:
            members = orders[:, self.order]
            return (self._sums(sums, members).square_().sum(2) / self._rows(members)).sum(1) / total

        return share

    def share_among(self, squares: Tensor) -> Statistic:
        """The same, from squared dissimilarities."""
        total = squares.sum() / len(squares)
        sums = self.units.pair_sums(squares)

        def share(orders: Tensor) -> Tensor:
            members = orders[:, self.order]
            inside = self._sums(sums, members).flatten(1).gather(1, self.group * len(sums) + members)
            return 1 - (inside / self._rows(members)[:, self.group]).sum(1) / total

        return share

    def _rows(self, members: Tensor) -> Tensor:
        """(permutations, groups): how many each group has."""
        if self.units.count == len(self.units.of_row):
            return self.lengths.expand(len(members), -1)
        return self._sums(self.units.sizes[:, None], members)[..., 0]

    def _sums(self, table: Tensor, members: Tensor) -> Tensor:
        """(permutations, groups, columns)."""
        starts = pad(self.lengths.repeat(len(members)).cumsum(0), (1, 0))
        chosen = csr(
            starts, members.flatten(), table.new_ones(members.numel()), (len(starts) - 1, len(table))
        )
        return sparse_product(table, chosen).reshape(len(members), len(self.lengths), -1)
