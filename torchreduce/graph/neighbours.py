"""The first stage of every graph method: each row's nearest other rows."""

from typing import Any, NamedTuple

from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.shard import ALONE, Shard

LEAST_RECALL, AIMED_RECALL = 0.95, 0.962
RECALL_SAMPLE = 384
QUICK_WORK = 2e9  # n² (p + 20), below which an exact search takes no longer than planning another


class Neighbours(NamedTuple):
    """Of this process's share of the rows in `order`, which keeps neighbours near each other in memory."""

    order: Tensor
    indices: Tensor  # (rows, k), int32, nearest first
    distances: Tensor  # in the space's unit; infinite where there is no dissimilarity
    recall: float = 1.0


def find_neighbours(
    space: Space, k: int, shard: Shard = ALONE, exact: Any = "auto", seed: int = 0
) -> Neighbours:
    """Approximate where that saves time, with more effort until a sample shows a recall of 0.95."""
    index, k, reach, recall = space.index(space.n), min(k, space.n - 1), 1.0, 1.0
    own = index.order[shard.share(space.n)]
    is_large = exact is False or space.n**2 * (space.rows.shape[1] + 20) > QUICK_WORK
    if exact is not True and is_large and space.has_coordinates:
        places = RandomStream(seed, Purpose.RECALL_SAMPLE).subset(space.n, RECALL_SAMPLE, own.device)
        truth = index.search(k, index.order[places])
        reach = index.reach_for(AIMED_RECALL, index.order[places], *truth)
    while True:
        distances, indices = index.search(k, own, reach=reach)
        if reach >= 1:
            return Neighbours(index.order, indices, _refusing_strays(space.from_index(distances), own))
        slots = places - shard.share(space.n).start
        is_own = (slots >= 0) & (slots < len(own))
        # By distance, since any of several tied rows is as right as another.
        found = distances[slots[is_own]] <= truth[0][is_own, -1:] * (1 + 1e-5)
        if (recall := float(shard.sum(found.sum())) / truth[0].numel()) >= LEAST_RECALL:
            return Neighbours(index.order, indices, space.from_index(distances), recall)
        reach = min(1.0, 1.3 * reach + 0.01)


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
