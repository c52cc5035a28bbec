"""Where a map's distances depart from the data's dissimilarities."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchreduce.analysis.spaces import data_and_map, on_its_device, pair_values, some_rows
from torchreduce.inputs.rules import one_of
from torchreduce.ops.pairs.isotonic import Ranking
from torchreduce.ops.pairs.stress import sammon_weights
from torchreduce.runtime.progress import showing_progress
from torchreduce.runtime.tiles import cached_tiles, row_tiles


class Shepard(NamedTuple):
    """An entry for each known pair, in order of dissimilarity."""

    dissimilarities: np.ndarray
    distances: np.ndarray
    fitted: np.ndarray  # the increasing function that best gives the distances


@showing_progress("Shepard diagram")
@on_its_device
def shepard(
    x: Any,
    z: Any,
    *,
    metric: str = "euclidean",
    types: Mapping[Any, Any] | None = None,
    sample: int = 500,
    random_state: int = 0,
    device: str | torch.device = "auto",
) -> Shepard:
    """The data of a Shepard diagram, for all pairs of at most `sample` random rows."""
    data, drawn = data_and_map(x, z, metric, types, device)
    d, e = (pair_values(space, some_rows(data, sample, random_state)) for space in (data, drawn))
    ranking = Ranking(d, None, "primary")
    fitted = torch.empty_like(e)
    ranking.fit(e, fitted)
    return Shepard(*(values[ranking.order].cpu().numpy() for values in (d, e, fitted)))


@showing_progress("Each row's stress")
@on_its_device
def point_stress(
    x: Any,
    z: Any,
    *,
    stress: str = "metric",
    metric: str = "euclidean",
    types: Mapping[Any, Any] | None = None,
    sample: int = 2000,
    random_state: int = 0,
    device: str | torch.device = "auto",
) -> np.ndarray:
    """Each row's share of the "metric", "sammon" or "nonmetric" stress. The shares sum to 1, or are all 0.

    Each row is compared with at most `sample` others. For "nonmetric", θ comes from `shepard`.
    """
    one_of("metric", "sammon", "nonmetric").check("stress", stress)
    data, drawn = data_and_map(x, z, metric, types, device)
    others = some_rows(data, sample, random_state)
    total = others.new_empty(data.n, dtype=torch.float64)
    curve = (
        shepard(x, z, metric=metric, types=types, random_state=random_state, device=device)
        if stress == "nonmetric"
        else None
    )

    def errors(d: Tensor, e: Tensor) -> Tensor:
        d, e = d.double().mul_(data.unit), e.double().mul_(drawn.unit)
        if curve is not None:  # tied pairs may lie anywhere in their range of disparities
            knots, fitted = (
                torch.from_numpy(values).to(d) for values in (curve.dissimilarities, curve.fitted)
            )
            ends = torch.searchsorted(knots, d * (1 - 1e-6)), torch.searchsorted(knots, d * (1 + 1e-6)) - 1
            low, high = (fitted[end.clamp(0, len(knots) - 1)] for end in ends)
            d = e.clamp(low.minimum(high), low.maximum(high)).where(d > 0, d + e)
        squares = e.sub_(d).square_()
        return (squares.mul_(sammon_weights(d)) if stress == "sammon" else squares).nansum(1)

    for tile in row_tiles(data.n, len(others), others.device):
        d, e = (space.to_rows(space.take(tile), others) for space in (data, drawn))
        total[tile] = torch.cat([errors(d[part], e[part]) for part in cached_tiles(d)])
    return (total / total.sum()).nan_to_num().cpu().numpy()
