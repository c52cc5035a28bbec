"""The best coefficients of each row under KL, by damped Newton steps. Multiplicative ones crawl near zero."""

import torch
from torch import Tensor

from torchreduce.methods.linear.factorisation.cells import Tile, mass_of, outer_products
from torchreduce.methods.linear.factorisation.penalty import Penalty
from torchreduce.runtime.dispatch import operation

MOST_STEPS = 30
MOST_HALVINGS = 12
TOLERANCE = 1e-8  # a row has settled when a step moves it by this share of its size


@operation(cpu=lambda left, right, tile, *_: tile.values.numel() >= 2**12)
def settle_rows(
    left: Tensor, right: Tensor, tile: Tile, penalty: Penalty, level: float, floor: float
) -> Tensor:
    """From a positive `left`, (1, n, k). `level` is a typical entry of it, and `floor` a negligible one."""
    mass = mass_of(tile, right)
    products = outer_products(right)

    def losses(w: Tensor) -> Tensor:
        logs = tile.values * (tile.predict(w, right) + floor**2).log()
        return ((mass * w).sum(2) - tile.row_sums(logs) + penalty(w))[..., None]

    moving = torch.ones_like(left[..., :1], dtype=torch.bool)
    slack = 1e-12 * tile.row_sums(tile.values)[..., None]
    for _ in range(MOST_STEPS):
        inverse = 1 / (tile.predict(left, right) + floor**2)
        gram = tile.times(tile.values * inverse.square(), products).unflatten(2, (right.shape[2], -1))
        gram.diagonal(dim1=2, dim2=3).add_(1e-9 * mass / level)
        linear = tile.times(tile.values * inverse, right) - mass + (gram * left[..., None, :]).sum(-1)
        move = (penalty.descend(left, linear, gram, 200, 1e-9) - left) * moving
        least = losses(left) + slack
        move = move.maximum(-0.99 * left)  # at zero the loss may be infinite
        for _ in range(MOST_HALVINGS):
            if not (worse := losses(left + move) > least).any():
                break
            move = move.where(~worse, move / 2)
        left = left + move
        moving &= move.norm(dim=2, keepdim=True) > TOLERANCE * left.norm(dim=2, keepdim=True)
        if not moving.any():
            break
    return left
