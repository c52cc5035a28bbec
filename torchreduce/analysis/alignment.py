"""Turning one map onto another that shares rows with it, by Procrustes' method."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.inputs.ids import aligned, ids_of
from torchreduce.inputs.objects import coerce_input
from torchreduce.inputs.rules import FLAG
from torchreduce.inputs.tables import as_matrix, like_input, listing
from torchreduce.runtime.precision import full_precision


def align(z: Any, reference: Any, *, scale: bool = True) -> Any:
    """`z` moved, turned, mirrored and, with `scale`, resized to lie as near to `reference` as it can.

    The result has the shape and the kind of `z`, whose own distances keep their proportions. If both have
    ids, they need share only some: those decide the move, and every row of `z` makes it.
    """
    FLAG.check("scale", scale)
    with full_precision():
        own, target, dtype = _pair(z := coerce_input(z), reference)
        every = as_matrix(z).detach().double() - own.mean(0)
        own = own - own.mean(0)
        centre = target.mean(0)
        left, agreements, right = torch.linalg.svd(own.T @ (target - centre))
        factor = agreements.sum() / own.square().sum() if scale else 1
        result = like_input((every @ (left @ right) * factor + centre).to(dtype), z)
    return pd.DataFrame(result, z.index, z.columns) if isinstance(z, pd.DataFrame) else result


def disparity(z: Any, reference: Any) -> float:
    """The share of the variance of `reference` that `align` leaves unmatched: 0 for the same shape."""
    with full_precision():
        own, target = (points - points.mean(0) for points in _pair(z, reference)[:2])
        agreement = torch.linalg.svdvals(own.T @ target).sum() / (own.norm() * target.norm())
    return max(0.0, 1 - float(agreement) ** 2)


def _shared_rows(z: Any, reference: Any) -> list[Any]:
    z, reference = coerce_input(z), coerce_input(reference)
    if (own := ids_of(z)) is None or (known := ids_of(reference)) is None:
        return aligned(z=z, reference=reference)
    if not (is_shared := own.map(str).isin(known.map(str))).all():
        if is_shared.sum() <= z.shape[1]:
            raise ValueError(
                f"z and reference share {is_shared.sum()} ids, and a map of {z.shape[1]} columns needs "
                f"{z.shape[1] + 1}. These ids of z are not in reference: {listing(own[~is_shared])}."
            )
        z = pd.DataFrame(like_input(as_matrix(z), None), own)[is_shared]
    return aligned(z=z, reference=reference)


def _pair(z: Any, reference: Any) -> tuple[Tensor, Tensor, torch.dtype]:
    own, target = (as_matrix(points).detach() for points in _shared_rows(z, reference))
    if len(own) != len(target) or own.shape[1] < target.shape[1]:
        raise ValueError(
            f"reference must have the rows of z and no more columns; got {tuple(target.shape)} "
            f"for {tuple(own.shape)}."
        )
    for name, points in (("z", own), ("reference", target)):
        if (points == points[0]).all():
            raise ValueError(f"All the rows of {name} are on one point, so it has no shape to compare.")
    return (
        own.double(),
        pad(target, (0, own.shape[1] - target.shape[1])).to(own.device, torch.float64),
        own.dtype,
    )
