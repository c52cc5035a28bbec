"""Checking that a graph which the user brings is a graph of the rows at hand."""

import math
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.graph.recall import Neighbors
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import row_tiles

CHECKED_ROWS = 256
FEWEST_ROWS = 20
SAME, FAR_OFF = 1e-3, 0.5  # relative errors of a distance: rounding alone, and clearly wrong
MANY_EDGES = 0.1
NEAREST = 5
POOR_RECALL = 0.3
SAME_UNIT = 0.04
# The share of all rows that are nearer than a row's first neighbour. In a graph of other rows it is 0.5.
RANDOM_RANK = 0.42
ADVICE = "Find the graph again, after any sorting or filtering of the rows."


def refuse_other_order(graph: Any, fingerprints: Tensor, ids: pd.Index | None) -> None:
    """For a graph that remembers its rows. The other arguments are those of the rows at hand."""
    is_moved = torch.zeros_like(fingerprints, dtype=torch.bool)
    if (theirs := getattr(graph, "fingerprints", None)) is not None:
        theirs = theirs.to(fingerprints.device)
        is_moved |= (theirs != fingerprints) & torch.isin(fingerprints, theirs)
    if ids is not None and (their_ids := getattr(graph, "ids", None)) is not None:
        is_moved |= torch.from_numpy((their_ids != ids) & ids.isin(their_ids)).to(is_moved.device)
    if is_moved.any():
        raise ValueError(
            f"graph has the data's rows in another order: row {row_name(is_moved.nonzero()[0, 0])} "
            f"was at another position. {ADVICE}"
        )


def verified(graph: Neighbors, space: Space) -> tuple[float, bool]:
    """The share of the true neighbours that the graph holds, and whether its distances are the data's.

    A graph of other rows is refused. One may come from another form of the same rows, as scanpy's comes from
    their principal components. Its neighbours are then still nearer than rows taken at random.
    """
    n = space.n
    device = graph.indices.device
    rows = RandomStream(0, Purpose.RECALL_SAMPLE).subset(n, CHECKED_ROWS, device)
    parts = [_measured(graph, space, rows[tile]) for tile in row_tiles(len(rows), n, device, least=64)]
    measured, truth, ranks = (torch.cat(part).cpu().double() for part in zip(*parts, strict=True))
    listed = graph.distances[rows].cpu().double() / space.unit
    if not (is_known := listed.isfinite() & measured.isfinite()).any():
        return graph.recall, False
    recall = float((measured <= truth[:, -1:] * (1 + 1e-5))[is_known].float().mean())
    is_among_nearest = measured[:, :NEAREST] <= truth[:, :NEAREST][:, -1:] * (1 + 1e-5)
    listed = listed[is_known]
    measured = measured[is_known]
    truth = truth[is_known]
    errors = (measured - listed).abs() / (listed + listed.mean()).clamp_min(1e-30)
    if errors.max() <= SAME:
        return recall if math.isnan(graph.recall) else graph.recall, True
    quartiles = listed.new_tensor([0.25, 0.5, 0.75])
    is_same_unit = torch.allclose(listed.quantile(quartiles), truth.quantile(quartiles), SAME_UNIT, 0)
    is_partly_exact = (errors[listed > 0] <= SAME).float().mean() >= MANY_EDGES
    some_rows_changed = is_partly_exact and errors.max() > FAR_OFF
    rows_moved_within_clusters = is_same_unit and is_among_nearest.float().mean() < POOR_RECALL
    if some_rows_changed or rows_moved_within_clusters or (n >= FEWEST_ROWS and ranks.mean() > RANDOM_RANK):
        row = rows[int(is_known.nonzero()[errors.argmax(), 0])]
        raise ValueError(
            f"graph is not a graph of these rows: the neighbours that it lists for row {row_name(row)}, "
            f"among others, are at other distances in the data. {ADVICE}"
        )
    return recall, bool(errors.median() <= SAME)


def _measured(graph: Neighbors, space: Space, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The dissimilarities of the listed neighbours and of the true ones, and the rank of the first listed."""
    to_all = space.to_rows(space.take(rows)).nan_to_num_(torch.inf).scatter_(1, rows[:, None], torch.inf)
    measured = to_all.gather(1, graph.indices[rows].long())
    ranks = ((to_all < measured[:, :1]).sum(1) + (to_all <= measured[:, :1]).sum(1)) / (2 * space.n)
    return measured, to_all.topk(measured.shape[1], largest=False).values, ranks
