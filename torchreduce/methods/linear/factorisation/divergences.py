"""The two losses of NMF. Each improves both factors in one pass over the data, and solves for new rows."""

import abc
import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.methods.linear.factorisation.cells import Cells, Tile, outer_products
from torchreduce.ops.algebra.matrices import dense_rows
from torchreduce.ops.algebra.nonnegative import nonnegative_descent
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.tiles import row_tiles

INNER_STEPS = 10  # on the small Gram matrix, for each pass over the data
FLOOR = 1e-12  # KL's scaled gradient cannot leave zero, so factors stay this far from it


class Penalty(NamedTuple):
    """l1 Σw + l2 Σw² / 2"""

    l1: float
    l2: float

    def __call__(self, factor: Tensor) -> Tensor:
        """For each row."""
        return (factor * (self.l1 + self.l2 / 2 * factor)).sum(-1)

    def descend(
        self, start: Tensor, linear: Tensor, gram: Tensor, steps: int, tolerance: float = 0.0
    ) -> Tensor:
        ridge = self.l2 * torch.eye(start.shape[-1], dtype=gram.dtype, device=gram.device)
        return nonnegative_descent(start, linear - self.l1, gram + ridge, steps, tolerance)


class Divergence(abc.ABC):
    """`level` is the size of a typical entry of a factor."""

    settling_rounds: int
    close_fit: float  # a loss below this share of the data's size may only mean that one part dominates

    def __init__(self, left_penalty: Penalty, right_penalty: Penalty, level: float, shard: Shard) -> None:
        self.left_penalty, self.right_penalty, self.shard = left_penalty, right_penalty, shard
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
            x = dense_rows(cells.x, rows).double() / cells.unit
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

    settling_rounds, close_fit = 1, 0.01

    def sweep(self, cells: Cells, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        new_left, linear = torch.empty_like(left), torch.zeros_like(right, dtype=torch.float64)
        k, by_column = right.shape[2], right.shape[1:2] if cells.has_missing else ()
        gram = linear.new_zeros(len(right), *by_column, k, k)
        for rows, tile in cells:
            new_left[:, rows] = own = self.improve_left(tile, left[:, rows], right)
            linear += tile.times(tile.values, own, transpose=True)
            gram += _gram(tile, own, transpose=True)
        both = self.shard.sum(torch.cat([linear.flatten(), gram.flatten()]))  # one message, not two
        linear, gram = both[: linear.numel()].view(linear.shape), both[linear.numel() :].view(gram.shape)
        right = self.right_penalty.descend(
            right, linear.to(right.dtype), gram.to(right.dtype), 2 * INNER_STEPS
        )
        wide = right.double()
        pulled = (gram @ wide[..., None])[..., 0] if cells.has_missing else wide @ gram
        return new_left, right, (wide * (pulled / 2 - linear)).sum((1, 2))

    def improve_left(self, tile: Tile, left: Tensor, right: Tensor) -> Tensor:
        return self.left_penalty.descend(
            left, tile.times(tile.values, right), _gram(tile, right), INNER_STEPS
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
            torch.zeros_like(linear), linear, _gram(tile, right), 5000, tolerance
        )


class KullbackLeibler(Divergence):
    """Σ x log(x / wh) - x + wh, by gradient steps scaled so that they are multiplicative."""

    settling_rounds, close_fit = 10, math.inf  # in KL, even a loose fit can hide one

    def sweep(self, cells: Cells, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        new_left, sums = torch.empty_like(left), right.new_zeros(2, *right.shape)
        loss = right.new_zeros(len(right), dtype=torch.float64)
        for rows, tile in cells:
            new_left[:, rows] = own = self.improve_left(tile, left[:, rows], right)
            ratios, mass = self._ratios(tile, own, right), _mass(tile, own, transpose=True)
            sums[0] += tile.times(ratios, own, transpose=True)
            sums[1] += mass
            logs = ratios.add_(1e-30).log_().mul_(tile.values)
            loss += tile.row_sums(logs).sum(1, dtype=torch.float64) + (mass * right).sum(
                (1, 2), dtype=torch.float64
            )
        gains, masses = self.shard.sum(sums)
        return new_left, self._scale(right, gains, masses, self.right_penalty), self.shard.sum(loss)

    def offset(self, tile: Tile) -> Tensor:
        return -tile.row_sums(tile.values).sum(dtype=torch.float64)

    def cell_losses(self, x: Tensor, predicted: Tensor) -> Tensor:
        excess = (predicted - x) / x
        logs = excess.log1p().where(excess > -0.5, (predicted / x).log())
        return torch.where(x == 0, predicted, x * (excess - logs))

    def extrapolate(self, new: Tensor, old: Tensor, momentum: Tensor) -> Tensor:
        return (new / old).clamp_(0.1, 10).log_().mul_(momentum).exp_().mul_(new).clamp_min_(self.floor)

    def coefficients(self, tile: Tile, right: Tensor) -> Tensor:
        """Multiplicative steps crawl near zero, so damped Newton steps finish the work."""
        mass, products, penalty = _mass(tile, right), outer_products(right), self.left_penalty
        left = right.new_ones(1, tile.row_sums(tile.values).shape[1], right.shape[2]) * (self.floor / FLOOR)
        for _ in range(20):
            left = self.improve_left(tile, left, right)

        def losses(w: Tensor) -> Tensor:
            logs = tile.values * (tile.predict(w, right) + self.floor**2).log()
            return ((mass * w).sum(2) - tile.row_sums(logs) + penalty(w))[..., None]

        moving, slack = (
            torch.ones_like(left[..., :1], dtype=torch.bool),
            1e-12 * tile.row_sums(tile.values)[..., None],
        )
        for _ in range(30):
            inverse = 1 / (tile.predict(left, right) + self.floor**2)
            gram = tile.times(tile.values * inverse.square(), products).unflatten(2, (right.shape[2], -1))
            gram.diagonal(dim1=2, dim2=3).add_(1e-9 * mass * (FLOOR / self.floor))
            linear = tile.times(tile.values * inverse, right) - mass + (gram * left[..., None, :]).sum(-1)
            move, least = (
                (penalty.descend(left, linear, gram, 200, 1e-9) - left) * moving,
                losses(left) + slack,
            )
            move = move.maximum(-0.99 * left)  # at zero the loss may be infinite
            for _ in range(12):
                if not (worse := losses(left + move) > least).any():
                    break
                move = move.where(~worse, move / 2)
            left = left + move
            moving &= move.norm(dim=2, keepdim=True) > 1e-8 * left.norm(dim=2, keepdim=True)
            if not moving.any():
                break
        return left.where(left > 2 * self.floor, 0)

    def improve_left(self, tile: Tile, left: Tensor, right: Tensor) -> Tensor:
        gains = tile.times(self._ratios(tile, left, right), right)
        return self._scale(left, gains, _mass(tile, right), self.left_penalty)

    def _ratios(self, tile: Tile, left: Tensor, right: Tensor) -> Tensor:
        predicted = tile.predict(left, right).clamp_min_(self.floor**2)
        return torch.div(tile.values, predicted, out=predicted)

    def _scale(self, factor: Tensor, gains: Tensor, masses: Tensor, penalty: Penalty) -> Tensor:
        """The minimum of the usual upper bound; with an L2 penalty that is the root of a quadratic."""
        wanted, cost = factor * gains, masses + penalty.l1
        if penalty.l2:
            cost = (cost + (cost.square() + 4 * penalty.l2 * wanted).sqrt()) / 2
        return wanted.div_(cost.clamp_min(self.floor)).clamp_min_(self.floor)


def _gram(tile: Tile, factor: Tensor, transpose: bool = False) -> Tensor:
    """The factor's Gram matrix; with missing cells, one for each row, over the cells that it has."""
    if tile.observed is None:
        return factor.mT @ factor
    return tile.times(tile.observed, outer_products(factor), transpose).unflatten(2, (factor.shape[2], -1))


def _mass(tile: Tile, factor: Tensor, transpose: bool = False) -> Tensor:
    """The factor's column sums, in the same way."""
    return (
        factor.sum(1, keepdim=True) if tile.observed is None else tile.times(tile.observed, factor, transpose)
    )


DIVERGENCES: dict[str, type[Divergence]] = {"frobenius": Frobenius, "kl": KullbackLeibler}
