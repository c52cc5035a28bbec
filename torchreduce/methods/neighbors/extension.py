"""Adding rows to a map whose points stay where they are."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core.placing_among import limits_of, training_rows_at, unrelated_rows_of
from torchreduce.core.solver import Fitted
from torchreduce.dissimilarities.spaces import Space, space_of_rows
from torchreduce.graph.neighbor_graph import neighbors_by_row
from torchreduce.graph.search import nearest_rows, with_far_gaps
from torchreduce.graph.unrelated import on_ring, warn_of_unrelated
from torchreduce.inputs.objects import coerce_input, names_of
from torchreduce.methods.neighbors.islands import groups_of, with_islands
from torchreduce.ops.algebra.matrices import is_sparse, pick_rows, stacked_rows, stored_values
from torchreduce.ops.search.duplicates import fingerprints, first_match
from torchreduce.runtime.precision import full_precision

# In a fit, an island's old neighbours would come to it. Here they would drag it in among themselves.
MOORING = 0.4
COMPARED = 3  # the neighbours by which a group's distance from the old rows is judged


class Newcomers(NamedTuple):
    """The points of a map, of which those from `first` on are new, and each of those's nearest points."""

    y: Tensor
    first: int
    indices: Tensor
    distances: Tensor  # infinite for a pair that is unrelated
    seed: int
    damping: Tensor  # of each edge's weight


def extended(model: Any, given: Any, count: int, settle: Callable[[Newcomers], Tensor]) -> Any:
    """A method's `extend`. `settle` moves the new points by its own forces, from `count` neighbours each."""
    check_is_fitted(model)
    if model.coding_["metric"] == "precomputed":
        raise ValueError(
            "extend must compare the new rows with each other, so it needs rows, and not a matrix."
        )
    given = coerce_input(given)
    with full_precision(), names_of(given), model._showing_progress():
        x, frozen = model.as_queries(given), model.tensors.embedding_
        hashes = fingerprints(x)
        known, twins = first_match(hashes, model.tensors.fingerprints_), first_match(hashes, hashes)
        fresh = ((known < 0) & (twins == torch.arange(len(twins), device=twins.device))).nonzero()[:, 0]
        z, is_apart = frozen[known], torch.isin(known, unrelated_rows_of(model))
        if len(fresh):
            x = x.to(model.tensors.training_rows_.dtype)
            z[fresh], is_apart[fresh] = _places(model, pick_rows(x, fresh), hashes[fresh], count, settle)
        z, apart = model._refuse_non_finite(z[twins]), is_apart[twins].nonzero()[:, 0]
        if len(apart):
            warn_of_unrelated(apart, "other row")
        _hold(model, x.to(model.tensors.training_rows_.dtype), hashes, z, apart)
        return model._as_output(z.to(x.dtype), given)


def _places(
    model: Any, x: Tensor, hashes: Tensor, count: int, settle: Callable[[Newcomers], Tensor]
) -> tuple[Tensor, Tensor]:
    """Of distinct new rows; and which of them are like no other row, old or new."""
    frozen, space = model.tensors.embedding_, model.training_space()
    first, limits, seed = len(frozen), limits_of(model, space), model.random_state or 0
    nearest, gaps = nearest_rows(space, max(count, model.placing.count), x)
    old = training_rows_at(model, nearest)
    start = model._place_among(old[:, : model.placing.count], with_far_gaps(gaps[:, : model.placing.count]))
    indices, distances = old.long(), gaps.masked_fill(torch.isin(old, unrelated_rows_of(model)), torch.inf)
    own = space_of_rows(x, model._coding(model.__dict__))
    if own.n > 1:
        indices, distances = _with_each_other(indices, distances, own, space.unit, first, count, seed)
    indices, distances = indices[:, :count].contiguous(), limits.below_ceiling(distances[:, :count])
    if len(ordinary := _only_less_noisy(space, groups_of(indices, distances, first, space.n), nearest, gaps)):
        width = min(indices.shape[1], gaps.shape[1])
        indices[ordinary, :width], distances[ordinary] = old[ordinary, :width].long(), torch.inf
        distances[ordinary, :width] = limits.below_ceiling(gaps[ordinary, :width])
    is_apart = limits.are_unrelated(space, nearest[:, 0], distances[:, 0], distances[:, 0].isinf())
    is_cut = is_apart[:, None] | ((indices >= first) & is_apart[(indices - first).clamp_min(0)])
    distances, order = distances.masked_fill(is_cut, torch.inf).sort(stable=True)
    indices, y = indices.gather(1, order), torch.cat([frozen.float(), start.float()])
    y, is_on_island = with_islands(y, first, indices, distances, seed, own, space.n)
    damping = torch.where(is_on_island[:, None] & (indices < first), MOORING, 1.0)
    z = settle(Newcomers(y, first, indices, distances, seed, damping)).to(frozen.dtype)
    if is_apart.any():
        z[is_apart] = on_ring(
            torch.cat([frozen[~model.is_set_apart(frozen)], z[~is_apart]]), hashes[is_apart]
        )
    return z, is_apart


def _only_less_noisy(space: Space, groups: list[Any], nearest: Tensor, gaps: Tensor) -> Tensor:
    """The rows of groups that lie nearer to the old rows than those do to each other, so are no new kind.

    A PCA passes less of a new row's noise than of a training row's, so such rows are each other's nearest.
    """
    none, k = nearest.new_zeros(0).long(), min(COMPARED, space.n - 1, gaps.shape[1])
    if not groups or k < 1:
        return none
    members = [torch.from_numpy(group).to(gaps.device) for group in groups]
    samples = [rows[:: 1 + len(rows) // 10] for rows in members]
    some = torch.cat(samples)
    among_old = nearest_rows(space, k + 1, space.take(nearest[some, :k].flatten().long()))[1][:, -1]
    are_near = (gaps[some, k - 1, None] < among_old.view(-1, k)).float().cpu().split(list(map(len, samples)))
    return torch.cat(
        [none, *(rows for rows, near in zip(members, are_near, strict=True) if near.mean() > 0.5)]
    )


def _with_each_other(
    indices: Tensor, distances: Tensor, own: Space, unit: float, first: int, count: int, seed: int
) -> tuple[Tensor, Tensor]:
    among = neighbors_by_row(own, min(count, own.n - 1), "auto", seed)
    distances, order = torch.cat([distances, (among.distances / unit).to(distances.dtype)], 1).sort(
        stable=True
    )
    return torch.cat([indices, among.indices + first], 1).gather(1, order), distances


def _hold(model: Any, x: Tensor, hashes: Tensor, z: Tensor, apart: Tensor) -> None:
    """The new rows become training rows."""
    fitted, first = model.tensors, len(model.tensors.embedding_)
    earlier = model.training_space().rows
    rows = stacked_rows([earlier, x], earlier.shape[0] + x.shape[0])
    more = {
        "embedding_": z,
        "fingerprints_": hashes,
        "kept_rows_": torch.arange(first, first + len(z), device=z.device),
        "label_codes_": torch.full_like(hashes, -1),
    }
    held: Fitted = {
        name: torch.cat([old, new.to(old.dtype)])
        for name, new in more.items()
        if (old := getattr(fitted, name, None)) is not None
    }
    held |= {
        "training_rows_": stored_values(rows),
        "unrelated_rows_": torch.cat([unrelated_rows_of(model), first + apart]),
    }
    if is_sparse(rows):
        held |= {"training_starts_": rows.crow_indices(), "training_columns_": rows.col_indices()}
    model.add_fitted(held)
