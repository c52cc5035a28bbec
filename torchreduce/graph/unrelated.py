"""Rows that are related to nothing. Every row has a nearest, but theirs says nothing of where they belong."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.exceptions import UnrelatedRowsWarning
from torchreduce.graph.recall import Neighbors
from torchreduce.graph.search import nearest_rows
from torchreduce.ops.algebra.matrices import looked_up
from torchreduce.runtime.naming import rows_are
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.warning import warn

# The dissimilarity of two rows that have nothing in common.
CEILINGS = {
    "cosine": 2,
    "correlation": 2,
    "jaccard": 1,
    "czekanowski": 1,
    "braycurtis": 1,
    "hellinger": math.sqrt(2),
}
ROUNDING = 1e-6
SAMPLE_ROWS = 256
FEW_ROWS = 30
FAR, FAR_AMONG_FEW = 5, 20  # a row is far if its nearest is so many times the wide gap away
TIED_SHARE = 0.05  # if this share of the pairs ties at the top, no dissimilarity can be greater
COMPANIONS = 5  # a far row is in a loose cluster if most of its nearest so many are far rows too
RING = (1.25, 1.5)  # times the radius of the map


class Limits(NamedTuple):
    """In the space's unit. No edge reaches the `ceiling`, and a row whose nearest is past `far` has none."""

    ceiling: float = math.inf
    far: float = math.inf

    @classmethod
    def of_metric(cls, metric: str, unit: float = 1.0) -> "Limits":
        return cls(CEILINGS.get(metric, math.inf) / unit * (1 - ROUNDING))

    @classmethod
    def of(cls, space: Space, metric: str) -> "Limits":
        """From a sample of a fixed size, so that the limits do not shrink as the data grows."""
        rows = torch.arange(0, space.n, -(-space.n // SAMPLE_ROWS), device=space.rows.device)
        pairs = space.to_rows(space.take(rows), rows).fill_diagonal_(0).nan_to_num(0, 0).cpu()
        ceiling = cls.of_metric(metric, space.unit).ceiling
        largest = float(pairs.max()) * (1 - ROUNDING)
        if largest == 0:
            return cls(ceiling)
        gaps = pairs.where(pairs > 0, largest).amin(1).sort(descending=True).values
        wide_gap = float(gaps[1 + len(gaps) // 100])  # the widest but for the sample's own outliers
        if len(rows) < FEW_ROWS:
            return cls(ceiling, FAR_AMONG_FEW * wide_gap)
        if (pairs >= largest).float().mean() >= TIED_SHARE:
            ceiling = min(ceiling, largest)
        return cls(ceiling, min(FAR * wide_gap, largest))

    def below_ceiling(self, distances: Tensor) -> Tensor:
        return distances if math.isinf(self.ceiling) else distances.where(distances < self.ceiling, torch.inf)

    def related(self, neighbors: Neighbors, shard: Shard) -> Neighbors:
        """With infinity for each pair that has nothing in common, and for each edge of a far row.

        The tensors of `neighbors` may be changed.
        """
        order, indices, distances, _ = neighbors
        n = len(order)
        distances = self.below_ceiling(distances)
        is_own_far = distances[:, 0] >= self.far
        if not (is_far := shard.gather(is_own_far, n)).any():
            return neighbors._replace(distances=distances)
        by_row = torch.empty_like(is_far)
        company = looked_up(by_row.index_copy_(0, order, is_far), indices[:, :COMPANIONS]).sum(
            1, dtype=torch.int8
        )
        is_own_cut = is_own_far & (2 * company <= COMPANIONS)
        is_cut = looked_up(by_row.index_copy_(0, order, shard.gather(is_own_cut, n)), indices)
        touched = (is_cut.any(1) | is_own_cut).nonzero()[:, 0]
        is_cut = is_cut[touched] | is_own_cut[touched, None]
        distances[touched], ranking = distances[touched].masked_fill(is_cut, torch.inf).sort(stable=True)
        indices[touched] = indices[touched].gather(1, ranking)
        return neighbors._replace(distances=distances)

    def are_unrelated(self, space: Space, nearest: Tensor, gaps: Tensor, is_stray: Tensor) -> Tensor:
        """For new rows, from each one's nearest training row, its gap, and whether that row is stray."""
        is_far = gaps >= self.far
        if is_far.any() and space.rows.shape[0]:  # a precomputed matrix leaves no rows to measure
            # In a rare, loose cluster, the training rows are as far from each other.
            own_gaps = nearest_rows(space, COMPANIONS, space.take(nearest[is_far]))[1][:, -1]
            is_loose = gaps[is_far] < 2 * own_gaps
            is_far[is_far.clone()] = ~is_loose | is_stray[is_far]
        return is_far | (gaps >= self.ceiling)


def _centre_and_radius(z: Tensor) -> tuple[Tensor, float]:
    centre = (z.amin(0) + z.amax(0)) / 2
    return centre, float((z - centre).norm(dim=1).max()) or 1.0


def on_ring(z: Tensor, fingerprints: Tensor) -> Tensor:
    """Places around the map `z`. They are scattered by the rows' hashes, since a heap would be a cluster."""
    centre, radius = _centre_and_radius(z)
    turn, step = (((fingerprints >> shift) & 0xFFFFFF).double() / 2**24 for shift in (0, 24))
    lengths = radius * (RING[0] + step * (RING[1] - RING[0]))
    angles = 2 * math.pi * turn
    places = centre.double().repeat(len(fingerprints), 1)
    if z.shape[1] > 1 and z[:, 1].any():
        places[:, :2] += lengths[:, None] * torch.stack([angles.cos(), angles.sin()], dim=1)
    else:
        places[:, 0] += lengths.where(turn < 0.5, -lengths)
    return places.to(z.dtype)


def lies_on_ring(z: Tensor, places: Tensor) -> Tensor:
    centre, radius = _centre_and_radius(z)
    return (places - centre).norm(dim=1) >= RING[0] * radius * (1 - 1e-4)


def warn_of_unrelated(rows: Tensor, others: str) -> None:
    warn(
        f"{rows_are(rows)} unlike every {others}, being far from them all or sharing nothing with them. Such "
        "rows are set on a ring around the map, where position means nothing. Check their units.",
        UnrelatedRowsWarning,
    )
