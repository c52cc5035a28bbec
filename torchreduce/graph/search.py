"""The first stage of every graph method: each row's nearest other rows."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.ops.search.index import Index
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.shard import ALONE, Shard

LEAST_RECALL = 0.95
AIMED_RECALL = 0.962
RECALL_SAMPLE = 384
FIRST_BAND, COMPARED_NEIGHBORS = 256, 5  # in the exact search for outliers' neighbours
QUICK_WORK = 2e9  # below this n² (p + 20), an exact search is as quick as planning an approximate one


class Neighbors(NamedTuple):
    """Of this process's share of the rows in `order`, which keeps neighbours near each other in memory."""

    order: Tensor
    indices: Tensor  # (rows, k), int32, nearest first
    distances: Tensor  # in the space's unit; infinite where there is no dissimilarity
    recall: float = 1.0


def find_neighbors(
    space: Space, k: int, shard: Shard = ALONE, exact: Any = "auto", seed: int = 0
) -> Neighbors:
    """Approximate where that saves time, with more effort until a sample shows a recall of 0.95.

    The result does not depend on the number of processes.
    """
    index = space.index(space.n)
    k = min(k, space.n - 1)
    probe_radius = 1.0
    order, share = shard.agreed(index.order), shard.share(space.n)
    is_large = exact is False or space.n**2 * (space.rows.shape[1] + 20) > QUICK_WORK
    if exact is not True and is_large and space.has_coordinates:
        places = RandomStream(seed, Purpose.RECALL_SAMPLE).subset(space.n, RECALL_SAMPLE, order.device)
        truth = index.search(k, order[places])
        probe_radius = shard.from_first(index.probe_radius_for(AIMED_RECALL, order[places], *truth))
    while probe_radius < 1:
        blocks = index.whole_blocks(share)
        wanted = slice(share.start - blocks.start, share.stop - blocks.start)
        distances, indices = (
            part[wanted] for part in index.search(k, order[blocks], probe_radius=probe_radius)
        )
        found = Neighbors(order, indices, distances)
        _search_outliers_again(index, found, shard)
        is_own = (places >= share.start) & (places < share.stop)
        right = _count_right(distances[places[is_own] - share.start], truth[0][is_own], shard)
        if (recall := right / truth[0].numel()) >= LEAST_RECALL:
            return found._replace(distances=space.from_index(distances), recall=recall)
        probe_radius = min(1.0, 1.3 * probe_radius + 0.01)
    distances, indices = index.search(k, order[share])
    return Neighbors(order, indices, _refusing_strays(space.from_index(distances), order[share]))


def _search_outliers_again(index: Index, found: Neighbors, shard: Shard) -> None:
    """An outlier's neighbours are all at the edge of its reach, and outliers are too few to show in a sample.

    The rows with the widest neighbourhoods, in themselves or beside those of their neighbours, are searched
    exactly. Ever larger bands of them follow, until one turns out to have been found well enough.
    """
    order, indices, distances, _ = found
    n, k = (len(order), indices.shape[1])
    share = shard.share(len(order))
    radii = shard.gather(distances[:, -1].contiguous(), n)
    around = radii[order.argsort()][indices[:, :COMPARED_NEIGHBORS]].amin(1)
    ratios = shard.gather((distances[:, -1] / around).nan_to_num(0), n)
    ranks = torch.minimum(*(s.argsort(descending=True, stable=True).argsort() for s in (radii, ratios)))
    done = 0
    limit = max(FIRST_BAND, n // 400)
    while done < n:
        is_in_band = (ranks >= done) & (ranks < limit)
        own = is_in_band[share].nonzero()[:, 0]
        rough = distances[own]
        if len(own):
            distances[own], indices[own] = index.search(k, order[share][own])
        if _count_right(rough, distances[own], shard) >= LEAST_RECALL * k * int(is_in_band.sum()):
            return
        done = limit
        limit = 2 * limit


def _count_right(found: Tensor, truth: Tensor, shard: Shard) -> int:
    """By distance, since any of several tied rows is as right as another."""
    return int(shard.sum((found <= truth[:, -1:] * (1 + 1e-5)).sum()))


def nearest_rows(space: Space, k: int, queries: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and dissimilarities of each query's nearest rows: exact, and so the same in any batch."""
    distances, indices = space.index(queries.shape[0]).search(
        min(k, space.n), queries=space.for_index(queries)
    )
    return indices, space.from_index(distances)


def _refusing_strays(distances: Tensor, rows: Tensor) -> Tensor:
    if (stray := distances[:, 0].isinf()).any():
        raise ValueError(f"Row {row_name(rows[stray][0])} has no dissimilarity to any other row. Drop it.")
    return distances


def with_far_gaps(distances: Tensor) -> Tensor:
    """A pair with no dissimilarity counts as very far apart."""
    if not distances[:, -1].isinf().any():
        return distances
    farthest = distances.nan_to_num(posinf=0).amax(1, keepdim=True)
    return distances.where(distances.isfinite(), 1e6 * farthest.where(farthest > 0, 1))
