"""The pass over the data that each multiplicative step of the KL loss takes."""

import torch
from torch import Tensor

from torchreduce.methods.linear.factorisation.cells import DenseTile, Tile
from torchreduce.runtime.dispatch import operation

TINY = 1e-30  # stands for a ratio of 0 in a logarithm, whose term has weight 0 anyway


def _suits_kernel(left: Tensor, right: Tensor, tile: Tile, *_: object) -> bool:
    is_large = len(left) * tile.values.numel() >= 2**14
    return is_large and isinstance(tile, DenseTile) and left.dtype == torch.float32


@operation(cpu=_suits_kernel)
def ratio_sums(
    left: Tensor, right: Tensor, tile: Tile, least: float, with_logs: bool
) -> tuple[Tensor, Tensor]:
    """With R = X / max(least, left @ right.mT): R @ right, and each start's float64 Σ x log r or else 0."""
    predicted = tile.predict(left, right).clamp_min_(least)
    ratios = torch.div(tile.values, predicted, out=predicted)
    gains = tile.times(ratios, right)
    if not with_logs:
        return gains, left.new_zeros(len(left), dtype=torch.float64)
    return gains, tile.row_sums(ratios.add_(TINY).log_().mul_(tile.values)).sum(1, dtype=torch.float64)
