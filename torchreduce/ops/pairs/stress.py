"""Stress and its gradient in one pass over pairs.

Pairs are laid out by offset: entry (s, i) of an (m, n) matrix belongs to points i and
(i + offsets[s]) mod n. Offsets 1 to n/2 give all pairs, and a random set gives a sample in which
every point has equally many partners. Either way memory is read in order.
"""

from typing import Any

import torch
from torch import Tensor

from torchreduce.ops.pairs.distances import KERNEL_PAIRS
from torchreduce.runtime.dispatch import example_rows, operation
from torchreduce.runtime.tiles import row_tiles


def sammon_weights(targets: Tensor) -> Tensor:
    """1 / d, and 0 for a pair at 0 or missing."""
    return 1 / targets.where(targets > 0, torch.inf)


def _example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    y = example_rows(like, 150)
    y[1] = y[0]
    targets = example_rows(y.T, 5).sub(0.1).clamp_min(0)
    offsets = torch.tensor([1, 2, 40, 75, 149], device=like.device)
    return y, offsets, targets.where(targets < 0.8, torch.nan), targets.flip(1), True


@operation(cpu=lambda y, offsets, targets, *_: targets.numel() >= KERNEL_PAIRS, cuda=_example)
def stress_and_gradient(
    y: Tensor, offsets: Tensor, targets: Tensor, weights: Tensor | None, sammon: bool
) -> tuple[Tensor, Tensor]:
    """The float64 weighted sum of (e - d)² for the map `y`, (n, k), and its gradient.

    For Sammon each term is over d. A NaN target counts nothing.
    """
    total = y.new_zeros((), dtype=torch.float64)
    gradient = torch.zeros_like(y.T)
    for tile in row_tiles(len(offsets), y.numel(), y.device):
        gaps = gaps_at_offsets(y, offsets[tile])
        d = targets[tile]
        lengths = gaps.square().sum(0).sqrt_()
        misfits = (lengths - d).nan_to_num_()
        weighted = misfits * sammon_weights(d) if sammon else misfits
        weighted = weighted if weights is None else weighted * weights[tile]
        total += (weighted * misfits).sum(dtype=torch.float64)
        pulls = gaps.mul_((weighted / lengths).nan_to_num_(posinf=0, neginf=0))
        gradient += pulls.sum(1) - _partner_totals(pulls, offsets[tile])
    return total, 2 * gradient.T.contiguous()


def gaps_at_offsets(y: Tensor, offsets: Tensor) -> Tensor:
    """Entry (a, s, i) is point i less its partner, along axis a."""
    twice = torch.cat([y.T, y.T], dim=1)
    return twice[:, None, : len(y)] - twice.unfold(1, len(y), 1)[:, offsets]


def point_totals(values: Tensor, offsets: Tensor) -> Tensor:
    """For each point, the sum of a value over its pairs."""
    return values.sum(0) + _partner_totals(values[None], offsets)[0]


def _partner_totals(values: Tensor, offsets: Tensor) -> Tensor:
    """For values of shape (k, m, n): each point's sums over the pairs in which it is the partner."""
    k, m, n = values.shape
    starts = (2 * torch.arange(m, device=values.device) + 1) * n - offsets
    twice = torch.cat([values, values], dim=2).view(k, -1)
    return twice.unfold(1, n, 1)[:, starts].sum(1)
