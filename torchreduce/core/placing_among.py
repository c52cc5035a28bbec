"""Placing new rows among the training rows, which a `PairwiseReducer` keeps."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torchreduce.core.diagnostics import Diagnostic, Score
from torchreduce.core.placing import BySearch
from torchreduce.core.solver import Fitted, Problem
from torchreduce.dissimilarities.spaces import Space
from torchreduce.graph.search import nearest_rows, with_far_gaps
from torchreduce.graph.unrelated import Limits, lies_on_ring, on_ring, warn_of_unrelated
from torchreduce.ops.algebra.matrices import looked_up, pick_rows
from torchreduce.ops.search.duplicates import fingerprints, first_match
from torchreduce.runtime.naming import naming_some, row_name


class AmongRows(BySearch):
    """The method's `_place(space, queries)` finds the positions of rows that are not training rows."""

    def search_of(self, model: Any) -> Callable[..., Tensor]:
        return functools.partial(self._search, model, functools.cache(model.training_space))

    def _search(self, model: Any, training_space: Callable[[], Space], x: Tensor) -> Tensor:
        """A training row keeps its fitted position, even if rounding has touched it on the way."""
        known = first_match(fingerprints(x), model.tensors.fingerprints_)
        positions = model.tensors.embedding_[known]
        if not len(new := (known < 0).nonzero()[:, 0]):
            return positions
        space = training_space()
        indices, distances = nearest_rows(space, self._neighbor_count(model), pick_rows(x, new))
        gaps = distances[:, 0]
        if gaps.isinf().any():
            raise ValueError(
                f"Row {row_name(new[gaps.argmax()])} has no finite dissimilarity to any training row."
            )
        positions[new] = model.tensors.embedding_[training_rows_at(model, indices[:, 0])]
        is_apart = gaps > model.same_row_gap_
        if len(new := new[is_apart]):
            nearest = indices[is_apart], with_far_gaps(distances[is_apart])
            with naming_some(new):
                positions[new] = self._place(model, space, pick_rows(x, new), *nearest).to(positions.dtype)
        return positions

    def _neighbor_count(self, model: Any) -> int:
        return 1

    def _place(self, model: Any, space: Space, queries: Tensor, indices: Tensor, distances: Tensor) -> Tensor:
        return model._place(space, queries)


class AmongNeighbors(AmongRows):
    """The method's `_place_among(indices, distances)` is given each new row's `count` nearest training rows.

    By default they are as many as the fit took. Those at infinity do not count. A row that is related to
    none of them is set on a ring around the map.
    """

    def __init__(self, count: int | None = None, needs_every_row: bool = True) -> None:
        self.count = count
        self.needs_every_row = needs_every_row

    def is_set_apart(self, model: Any, z: Tensor) -> Tensor:
        return lies_on_ring(_related_map(model), z.to(model._home)).to(z.device)

    def diagnostics(self, model: Any) -> Iterator[Diagnostic]:
        if not math.isnan(recall := getattr(model, "neighbor_recall_", math.nan)):
            yield Score("search_recall", recall, "The share of the true neighbours that the search found.")
        if count := len(unrelated_rows_of(model)):
            yield Score("unrelated_rows", count, "The rows that are like no other, and were set apart.")

    def _neighbor_count(self, model: Any) -> int:
        return self.count or model.neighbors_needed()

    def _place(self, model: Any, space: Space, queries: Tensor, indices: Tensor, distances: Tensor) -> Tensor:
        limits = limits_of(model, space)
        nearest, indices = indices[:, 0], training_rows_at(model, indices)
        is_stray = torch.isin(indices[:, 0], unrelated_rows_of(model))
        is_apart = limits.are_unrelated(space, nearest, distances[:, 0], is_stray)
        if not is_apart.any():
            return model._place_among(indices, limits.below_ceiling(distances))
        apart = is_apart.nonzero()[:, 0]
        warn_of_unrelated(apart, "training row")
        positions = model.tensors.embedding_.new_empty(len(indices), model.n_components_)
        positions[apart] = on_ring(_related_map(model), fingerprints(pick_rows(queries, apart)))
        if len(related := (~is_apart).nonzero()[:, 0]):
            placed = model._place_among(indices[related], limits.below_ceiling(distances[related]))
            positions[related] = placed.to(positions.dtype)
        return positions


def with_unrelated_apart(z: Tensor, has_edges: Tensor, problem: Problem) -> Fitted:
    """The map, in which each row that has no edge has moved to a ring around the others."""
    rows = (~has_edges).nonzero()[:, 0]
    if len(rows):
        with problem.naming():
            warn_of_unrelated(rows, "other row")
        z = z.index_copy(0, rows, on_ring(_without_rows(z, rows), problem.learned["fingerprints_"][rows]))
    return {"embedding_": z.to(problem.rows.dtype), "unrelated_rows_": rows}


def training_rows_at(model: Any, places: Tensor) -> Tensor:
    """The numbers of the rows at those places among the rows that the model keeps."""
    return looked_up(model.tensors.kept_rows_, places) if hasattr(model.tensors, "kept_rows_") else places


def limits_of(model: Any, space: Space) -> Limits:
    if hasattr(model, "limits_"):
        return Limits(*model.limits_)
    # A file of 0.2.0 or earlier has none.
    return Limits.of(space, model.coding_["metric"]) if space.rows.shape[0] else Limits()


def unrelated_rows_of(model: Any) -> Tensor:
    return getattr(model.tensors, "unrelated_rows_", torch.arange(0, device=model._home))


def _related_map(model: Any) -> Tensor:
    return _without_rows(model.tensors.embedding_, unrelated_rows_of(model))


def _without_rows(z: Tensor, rows: Tensor) -> Tensor:
    """If no row would be left, the origin stands for the map."""
    kept = z[torch.ones(len(z), dtype=torch.bool, device=z.device).index_fill_(0, rows, False)]
    return kept if len(kept) else torch.zeros_like(z[:1])
