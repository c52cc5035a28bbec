"""Small groups of nearby points, and t-SNE's repulsion with each far group taken as one point."""

from typing import Any

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import example_rows, operation
from torchreduce.runtime.tiles import row_tiles

GROUP = 32
ORDER_BITS = 12  # of each coordinate
OPENING = 0.2  # a group is far when its radius is below this share of √(1 + distance²)


def summarise_groups(groups: Tensor) -> tuple[Tensor, Tensor]:
    """Each group's centre, and the value of 1 + distance² below which it is near."""
    centres = groups.mean(1)
    return centres, (groups - centres[:, None]).square().sum((1, 2)) / (GROUP * OPENING**2)


def z_order(points: Tensor) -> Tensor:
    """An order in which near points mostly follow each other. It takes one sort, which suits a GPU."""
    low, high = points.aminmax(dim=0)
    cells = ((points - low) / (high - low).max().clamp_min(1e-30) * (2**ORDER_BITS - 1)).long()
    bits = torch.arange(ORDER_BITS, device=points.device)[:, None]
    places = 3 * bits + torch.arange(3, device=points.device)
    return ((cells[:, None] >> bits & 1) << places).sum((1, 2)).argsort(stable=True)


def _example(like: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    groups = 40 * example_rows(like, 37)[:, None] + 4 * example_rows(like, 37 * GROUP).view(37, GROUP, 3)
    return 40 * example_rows(like, 19), groups


@operation(cuda=_example)
def grouped_repulsion(points: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """As `forces.repulsion`, from sources in three dimensions that are given as (groups, GROUP, 3)."""
    centres, near_limits = summarise_groups(groups)
    force = torch.empty_like(points)
    potential = points.new_empty(len(points))
    for tile in row_tiles(len(points), groups.numel(), points.device):
        near = 1 + (points[tile, None] - centres).square().sum(2) < near_limits
        offsets = points[tile, None, None] - torch.where(near[..., None, None], groups, centres[:, None])
        w = 1 / (1 + offsets.square().sum(3))
        force[tile] = (offsets * w.square()[..., None]).sum((1, 2))
        potential[tile] = w.sum((1, 2))
    return force, potential
