"""Placing new rows on a finished map, each where its own stress is least."""

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import column_medians
from torchreduce.ops.pairs.distances import euclidean

NEAREST_STARTS = 4
SPREAD_STARTS = 64
MOST_ITERATIONS = 200


def place_by_stress(anchors: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """For each row of `targets`, the y that minimises Σⱼ wⱼ(‖y - anchorⱼ‖ - targetⱼ)². All float64."""
    y = _best_start(anchors, targets, weights)
    moving = torch.arange(len(y), device=y.device)
    tolerance = 1e-9 * column_medians(anchors.abs()).max()
    for _ in range(MOST_ITERATIONS):
        before = y[moving]
        y[moving] = _improve(before, anchors, targets[moving], weights[moving])
        moving = moving[(y[moving] - before).norm(dim=1) > tolerance]
        if len(moving) == 0:
            break
    return y


def _stress(y: Tensor, anchors: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return euclidean(y, anchors).sub_(targets).square_().mul_(weights).sum(1)


def _best_start(anchors: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The best of the nearest anchors and of some from all over the map: there are local minima."""
    spots = anchors[:: max(1, len(anchors) // SPREAD_STARTS)]
    lengths = euclidean(spots, anchors).T
    constant = (weights * targets.square()).sum(1, keepdim=True)
    least, which = (weights @ lengths.square() - 2 * (weights * targets) @ lengths + constant).min(1)
    y = spots[which]
    count = min(NEAREST_STARTS, len(anchors))
    for nearest in targets.where(weights > 0, torch.inf).topk(count, largest=False).indices.T:
        stress = _stress(anchors[nearest], anchors, targets, weights)
        y = y.where((least < stress * (1 - 1e-9))[:, None], anchors[nearest])
        least = least.minimum(stress)
    return y


def _improve(y: Tensor, anchors: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """A Newton step where that does at least as well as majorisation, which never does harm."""
    lengths = euclidean(y, anchors)
    identity = torch.eye(y.shape[1], dtype=y.dtype, device=y.device)
    inverse = lengths.reciprocal_().nan_to_num_(posinf=0)
    pushes = weights * targets * inverse
    pulls = weights - pushes
    mass = weights.sum(1, keepdim=True)
    gradient = y * pulls.sum(1, keepdim=True) - pulls @ anchors
    directions = y[:, :, None] - anchors.T
    hessian = (directions * (pushes * inverse.square_())[:, None]) @ directions.mT
    hessian += pulls.sum(1)[:, None, None] * identity
    newton = y - torch.linalg.solve_ex(hessian, gradient).result.nan_to_num() * anchors.any(0)
    safe = y - gradient / mass
    better = _stress(newton, anchors, targets, weights) <= _stress(safe, anchors, targets, weights) * (
        1 + 1e-12
    )
    return newton.where(better[:, None], safe)
