"""Stress and its gradient in one pass over pairs.

Pairs are laid out by offset: entry (s, i) of an (m, n) matrix belongs to points i and
(i + offsets[s]) mod n. Offsets 1 to n/2 give all pairs, and a random set gives a sample in which
every point has equally many partners. Either way memory is read in order.
"""

from typing import Any

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import example_rows, operation
from torchreduce.runtime.tiles import row_tiles


def sammon_weights(targets: Tensor) -> Tensor:
    """1 / d, and 0 for a pair at 0 or missing."""
    return 1 / targets.where(targets > 0, torch.inf)


def pair_errors(lengths: Tensor, targets: Tensor, sammon: bool) -> Tensor:
    """(e - d)² for each pair, over d for Sammon. A NaN target counts nothing."""
    return (lengths - targets.nan_to_num()).square() * (
        sammon_weights(targets) if sammon else ~targets.isnan()
    )


def _example(like: Tensor) -> tuple[Any, ...]:
    y = example_rows(like, 150)
    y[1] = y[0]
    targets = example_rows(y.T, 5).sub(0.1).clamp_min(0)
    offsets = torch.tensor([1, 2, 40, 75, 149], device=like.device)
    return y, offsets, targets.where(targets < 0.8, torch.nan), targets.flip(1), True


@operation(cuda=_example)
def stress_and_gradient(
    y: Tensor, offsets: Tensor, targets: Tensor, weights: Tensor | None, sammon: bool
) -> tuple[Tensor, Tensor]:
    """The float64 weighted sum of `pair_errors` for the map `y`, (n, k), and its gradient."""
    rows = torch.arange(len(y), device=y.device)
    total, gradient = y.new_zeros((), dtype=torch.float64), torch.zeros_like(y)
    for tile in row_tiles(len(offsets), y.numel(), y.device):
        gaps = y - y[(rows + offsets[tile, None]) % len(y)]
        lengths, d = gaps.norm(dim=2), targets[tile]
        w = (sammon_weights(d) if sammon else ~d.isnan()) * (1 if weights is None else weights[tile])
        misfit = lengths - d.nan_to_num()
        total += (w * misfit.square()).sum(dtype=torch.float64)
        pulls = gaps * (2 * w * misfit / lengths.where(lengths > 0, torch.inf))[..., None]
        behind = ((rows - offsets[tile, None]) % len(y))[..., None].expand_as(pulls)
        gradient += (pulls - pulls.gather(1, behind)).sum(0)
    return total, gradient


def point_totals(values: Tensor, offsets: Tensor) -> Tensor:
    """For each point, the sum of a value over its pairs."""
    n = values.shape[1]
    behind = (torch.arange(n, device=values.device) - offsets[:, None]) % n
    return (values + values.gather(1, behind)).sum(0)
