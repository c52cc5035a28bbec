"""Small groups of nearby points, and t-SNE's repulsion with each far group taken as one point."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.dispatch import operation
from torchreduce.ops.tiles import row_tiles

GROUP = 32
OPENING = 0.2  # a group is far when its radius is below this share of √(1 + distance²)


def tree_order(points: np.ndarray, leaf: int) -> np.ndarray:
    """The order of a k-d tree in which every leaf but the last holds `leaf` points."""
    order = np.arange(len(points))
    nodes = [order]
    while nodes:
        node = nodes.pop()
        if len(node) > leaf:
            axis = points[node[:: max(1, len(node) // 128)]].var(axis=0, dtype=np.float64).argmax()
            middle = leaf * ((len(node) + 2 * leaf - 1) // (2 * leaf))
            node[:] = node[points[node, axis].argpartition(middle)]
            nodes += [node[:middle], node[middle:]]
    return order


def summarise_groups(groups: Tensor) -> tuple[Tensor, Tensor]:
    """Each group's centre, and the value of 1 + distance² below which it is near."""
    centres = groups.mean(1)
    return centres, (groups - centres[:, None]).square().sum((1, 2)) / (GROUP * OPENING**2)


@operation()
def grouped_repulsion(points: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """As `forces.repulsion`, from sources in three dimensions that are given as (groups, GROUP, 3)."""
    centres, reach = summarise_groups(groups)
    force, potential = torch.empty_like(points), points.new_empty(len(points))
    for tile in row_tiles(len(points), groups.numel(), points.device):
        near = 1 + (points[tile, None] - centres).square().sum(2) < reach
        offsets = points[tile, None, None] - torch.where(near[..., None, None], groups, centres[:, None])
        w = 1 / (1 + offsets.square().sum(3))
        force[tile], potential[tile] = (offsets * w.square()[..., None]).sum((1, 2)), w.sum((1, 2))
    return force, potential
