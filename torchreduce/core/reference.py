"""The rows that new ones are compared with, to say how novel each is and which label it should have."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchreduce.dissimilarities.spaces import Space
from torchreduce.graph.search import nearest_rows
from torchreduce.inputs.in_parts import is_on_disk, map_parts
from torchreduce.inputs.objects import coerce_input
from torchreduce.inputs.tables import like_input
from torchreduce.ops.algebra.matrices import dense_rows, is_sparse
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import joined, row_tiles, tiles_of

CALIBRATION_ROWS = 3000
MOST_WIDE, ROWS_PER_WIDE, WIDE_PER_NEAR = 30, 20, 8  # a row's wide and near circles of neighbours
FEWEST_COLUMNS_FOR_ANGLES = 10
CLOSE = 0.1  # a wide angle counts for less among this share of the rows, whose neighbours are the nearest
VOTERS, MOST_SEARCHED = 10, 1000


class Matches(NamedTuple):
    """Each query's nearest rows of a reference, and its signs of novelty, (m, signs). Higher is stranger."""

    indices: Tensor
    distances: Tensor
    signs: Tensor


@dataclass
class Reference:
    """`ordinary` has the signs of rows that are like the reference's own, and are not among them."""

    space: Space
    ordinary: Tensor | None = None
    rows_for_circles: int | None = None  # if its circles of neighbours are to be those of another size

    def matches(self, queries: Tensor, count: int = 1, are_own: bool = False) -> Matches:
        """At least `count` neighbours. Queries that `are_own` rows are not compared with themselves.

        One sign is the distance to the very nearest. The other is the angle to a wider circle, seen from the
        reference's mean: rows of a kind that a PCA never saw fall near that mean, and so near many others.
        """
        space, (near, wide) = self.space, self._circles
        if is_sparse(queries) and not is_sparse(space.rows):
            parts = [self.matches(dense_rows(queries, rows), count) for rows in tiles_of(queries, 256)]
            return Matches(*map(torch.cat, zip(*parts, strict=True)))
        found = nearest_rows(space, max(count, wide) + are_own, queries)
        indices, distances = (part[:, int(are_own) :] for part in found)
        first, second = (distances[:, :some].mean(1).double() * space.unit for some in (near, wide))
        second = self._angles(queries, indices[:, :wide]).double() if self._has_angles else second
        return Matches(indices, distances, torch.stack([first, second], 1))

    def own_signs(self, rows: Tensor) -> Tensor:
        """Each of these rows is to the others what a new row would be to all."""
        return self.matches(self.space.take(rows), are_own=True).signs

    def novelty(self, signs: Tensor) -> Tensor:
        """The share of ordinary rows whose strangest sign is less strange."""
        if self.ordinary is None:
            if self.space.n < 2:
                raise ValueError("The reference has 1 row, which cannot show how far apart its rows lie.")
            self.ordinary = self.own_signs(calibration_rows(self.space.n, signs.device))
        ordinary = self.ordinary[:, : signs.shape[1]].double()
        scales, count = ordinary.T.contiguous().sort().values, len(ordinary)

        def surprise(values: Tensor, itself: int) -> Tensor:
            as_strange = count + itself - torch.searchsorted(scales, values.T.contiguous())
            each = -(as_strange.double() / (count + itself)).log()
            each[1] *= (each[0] / CLOSE).clamp_max(1)
            return each.amax(0)

        return torch.searchsorted(surprise(ordinary, 0).sort().values, surprise(signs, 1)).double() / count

    def voters_needed(self, classes: Tensor) -> int:
        """The neighbours among which enough have a class, where -1 is none."""
        share = float((classes >= 0).double().mean())
        return VOTERS if share == 1 else min(MOST_SEARCHED, math.ceil(3 * VOTERS / max(share, 1e-9)))

    def votes(self, matches: Matches, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Each query's class, or -1, and its share of the vote. Those beyond the near circle count less."""
        voters = classes[matches.indices]
        has_vote = (voters >= 0) & matches.distances.isfinite()
        order = (~has_vote).to(torch.int8).argsort(dim=1, stable=True)[:, :VOTERS]
        voters, has_vote, gaps = (part.gather(1, order) for part in (voters, has_vote, matches.distances))
        reach = gaps[:, : self._circles[0]].where(has_vote[:, : self._circles[0]], 0).amax(1, keepdim=True)
        weights = (reach / gaps).pow(4).where(gaps > reach, 1) * has_vote
        support = torch.stack([(weights * (voters == own[:, None])).sum(1) for own in voters.T], 1)
        most, winner = support.max(1)
        return voters.gather(1, winner[:, None])[:, 0].where(most > 0, -1), (most / weights.sum(1)).double()

    @property
    def _circles(self) -> tuple[int, int]:
        wide = max(1, min(MOST_WIDE, (self.rows_for_circles or self.space.n) // ROWS_PER_WIDE))
        return math.ceil(wide / WIDE_PER_NEAR), wide

    @property
    def _has_angles(self) -> bool:
        rows = self.space.rows
        return self.space.is_euclidean and not is_sparse(rows) and rows.shape[1] >= FEWEST_COLUMNS_FOR_ANGLES

    @functools.cached_property
    def _mean(self) -> Tensor:
        rows = self.space.rows
        return rows[:: 1 + rows.numel() // 2**22].double().mean(0).to(rows.dtype)

    def _angles(self, queries: Tensor, indices: Tensor) -> Tensor:
        rows = self.space.rows

        def directions(x: Tensor) -> Tensor:
            return normalize((x.to(rows.dtype) - self._mean).div_(self.space.unit), dim=-1)

        gaps = (
            directions(rows[indices[tile]]).sub_(directions(queries[tile])[:, None]).norm(dim=2).mean(1)
            for tile in row_tiles(len(indices), indices.shape[1] * rows.shape[1], rows.device)
        )
        return joined(gaps, len(indices))


def novelties(of_rows: Callable[[slice, Any], Tensor], x: Any) -> Any:
    """In the kind of `x`. Rows on disk are given to the function a range at a time."""
    if not is_on_disk(x := coerce_input(x)):
        return like_input(of_rows(slice(None), x), x)
    return like_input(torch.cat([found for _, found in map_parts(of_rows, x)]), None)


def calibration_rows(n: int, device: torch.device) -> Tensor:
    return RandomStream(0, Purpose.NOVELTY).subset(n, CALIBRATION_ROWS, device)
