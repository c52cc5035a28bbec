"""The two losses of NMF. Each improves both factors in one pass over the data, and solves for new rows."""

import abc
import math

import torch
from torch import Tensor

from torchreduce.methods.linear.factorisation.cells import Cells, Tile, gram_of, mass_of
from torchreduce.methods.linear.factorisation.kl_ratios import ratio_sums
from torchreduce.methods.linear.factorisation.kl_rows import settle_rows
from torchreduce.methods.linear.factorisation.penalty import Penalty
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.tiles import row_tiles

INNER_STEPS = 10  # on the small Gram matrix, for each pass over the data
FLOOR = 1e-12  # KL's scaled gradient cannot leave zero, so factors stay this far from it


class Divergence(abc.ABC):
    """`level` is the size of a typical entry of a factor."""

    settling_rounds: int
    close_fit: float  # a loss below this share of the data's size may only mean that one part dominates

    def __init__(self, left_penalty: Penalty, right_penalty: Penalty, level: float, shard: Shard) -> None:
        self.left_penalty = left_penalty
        self.right_penalty = right_penalty
        self.shard = shard
        self.floor = FLOOR * level

    @abc.abstractmethod
    def sweep(self, cells: Cells, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Better factors, and each start's float64 loss, less a constant that `offset` gives."""

    @abc.abstractmethod
    def offset(self, tile: Tile) -> Tensor:
        """The tile's part of that constant."""

    @abc.abstractmethod
    def extrapolate(self, new: Tensor, old: Tensor, momentum: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def coefficients(self, tile: Tile, right: Tensor) -> Tensor:
        """The best left factor for a fixed right one. Each row is solved to convergence by itself."""

    @abc.abstractmethod
    def improve_left(self, tile: Tile, left: Tensor, right: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def cell_losses(self, x: Tensor, predicted: Tensor) -> Tensor: ...

    def exact_loss(self, cells: Cells, left: Tensor, right: Tensor) -> Tensor:
        """Each start's loss, cell by cell. That of `sweep` is a difference of large sums."""
        loss = right.new_zeros(len(right))
        for rows in row_tiles(cells.n, 4 * right.shape[0] * right.shape[1], right.device):
            x = cells.x.take(rows).to_dense().to(right.device).double() / cells.unit
            loss += self.cell_losses(x, left[:, rows] @ right.mT).nansum((1, 2))
        return self.shard.sum(loss)

    def settle_left(self, cells: Cells, left: Tensor, right: Tensor, fully: bool) -> Tensor:
        """Bring a poor left factor up to a good right one, before it can do that one harm."""
        for rows, tile in cells:
            if fully:
                left[:, rows] = self.coefficients(tile, right).clamp_min(self.floor)
            for _ in range(self.settling_rounds):
                left[:, rows] = self.improve_left(tile, left[:, rows], right)
        return left

    def penalties(self, left: Tensor, right: Tensor) -> Tensor:
        if not any(self.left_penalty):
            return left.new_zeros(len(left))
        return self.shard.sum(self.left_penalty(left).double().sum(1)) + self.right_penalty(
            right
        ).double().sum(1)


class Frobenius(Divergence):
    """Σ (x - wh)² / 2"""

    settling_rounds = 1
    close_fit = 0.01

    def sweep(self, cells: Cells, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        new_left = torch.empty_like(left)
        linear = torch.zeros_like(right, dtype=torch.float64)
        k = right.shape[2]
        by_column = right.shape[1:2] if cells.has_missing else ()
        gram = linear.new_zeros(len(right), *by_column, k, k)
        for rows, tile in cells:
            new_left[:, rows] = own = self.improve_left(tile, left[:, rows], right)
            linear += tile.T.times(tile.T.values, own)
            gram += gram_of(tile.T, own)
        both = self.shard.sum(torch.cat([linear.flatten(), gram.flatten()]))  # one message, not two
        linear, gram = both[: linear.numel()].view(linear.shape), both[linear.numel() :].view(gram.shape)
        right = self.right_penalty.descend(
            right, linear.to(right.dtype), gram.to(right.dtype), 2 * INNER_STEPS
        )
        right64 = right.double()
        pulled = (gram @ right64[..., None])[..., 0] if cells.has_missing else right64 @ gram
        return new_left, right, (right64 * (pulled / 2 - linear)).sum((1, 2))

    def improve_left(self, tile: Tile, left: Tensor, right: Tensor) -> Tensor:
        return self.left_penalty.descend(
            left, tile.times(tile.values, right), gram_of(tile, right), INNER_STEPS
        )

    def offset(self, tile: Tile) -> Tensor:
        return tile.row_sums(tile.values.square()).sum(dtype=torch.float64) / 2

    def cell_losses(self, x: Tensor, predicted: Tensor) -> Tensor:
        return (predicted - x).square_() / 2

    def extrapolate(self, new: Tensor, old: Tensor, momentum: Tensor) -> Tensor:
        return torch.lerp(old, new, 1 + momentum).clamp_min_(0)

    def coefficients(self, tile: Tile, right: Tensor) -> Tensor:
        linear = tile.times(tile.values, right)
        tolerance = 1e-6 if right.dtype == torch.float32 else 1e-11
        return self.left_penalty.descend(
            torch.zeros_like(linear), linear, gram_of(tile, right), 5000, tolerance
        )


class KullbackLeibler(Divergence):
    """Σ x log(x / wh) - x + wh, by gradient steps scaled so that they are multiplicative."""

    settling_rounds = 10
    close_fit = math.inf  # in KL, even a loose fit can hide a dominant part

    def sweep(self, cells: Cells, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        new_left = torch.empty_like(left)
        sums = right.new_zeros(2, *right.shape)
        loss = right.new_zeros(len(right), dtype=torch.float64)
        for rows, tile in cells:
            new_left[:, rows] = own = self.improve_left(tile, left[:, rows], right)
            gains, logs = ratio_sums(right, own, tile.T, self.floor**2, True)
            mass = mass_of(tile.T, own)
            sums[0] += gains
            sums[1] += mass
            totals = right if cells.has_missing else right.sum(1, keepdim=True, dtype=torch.float64)
            loss += logs + (mass * totals).sum((1, 2), dtype=torch.float64)
        gains, masses = self.shard.sum(sums)
        return new_left, self._scale(right, gains, masses, self.right_penalty), self.shard.sum(loss)

    def offset(self, tile: Tile) -> Tensor:
        return -tile.row_sums(tile.values).sum(dtype=torch.float64)

    def cell_losses(self, x: Tensor, predicted: Tensor) -> Tensor:
        excess = (predicted - x) / x
        logs = excess.log1p().where(excess > -0.5, (predicted / x).log())
        return torch.where(x == 0, predicted, x * (excess - logs))

    def extrapolate(self, new: Tensor, old: Tensor, momentum: Tensor) -> Tensor:
        share = (1 + momentum) / 2  # the quotient is Padé's approximation of (new / old) ** momentum
        growth = torch.lerp(old, new, share).div_(torch.lerp(new, old, share))
        return growth.clamp_(0.1, 10).mul_(new).clamp_min_(self.floor)

    def coefficients(self, tile: Tile, right: Tensor) -> Tensor:
        level = self.floor / FLOOR
        left = right.new_full((1, tile.row_sums(tile.values).shape[1], right.shape[2]), level)
        for _ in range(self.settling_rounds):
            left = self.improve_left(tile, left, right)
        left = settle_rows(left, right, tile, self.left_penalty, level, self.floor)
        return left.where(left > 2 * self.floor, 0)

    def improve_left(self, tile: Tile, left: Tensor, right: Tensor) -> Tensor:
        gains = ratio_sums(left, right, tile, self.floor**2, False)[0]
        return self._scale(left, gains, mass_of(tile, right), self.left_penalty)

    def _scale(self, factor: Tensor, gains: Tensor, masses: Tensor, penalty: Penalty) -> Tensor:
        """The minimum of the usual upper bound; with an L2 penalty that is the root of a quadratic."""
        wanted = factor * gains
        cost = masses + penalty.l1
        if penalty.l2:
            cost = (cost + (cost.square() + 4 * penalty.l2 * wanted).sqrt()) / 2
        return wanted.div_(cost.clamp_min(self.floor)).clamp_min_(self.floor)


DIVERGENCES: dict[str, type[Divergence]] = {"frobenius": Frobenius, "kl": KullbackLeibler}
