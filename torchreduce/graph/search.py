"""The first stage of every graph method: each row's nearest other rows."""

from typing import Any

from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.graph.recall import (
    AIMED_RECALL,
    LEAST_RECALL,
    RECALL_SAMPLE,
    Neighbors,
    search_outliers_again,
)
from torchreduce.runtime.dispatch import KernelBuildError, warn_of_fallback
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.stages import all_rows_of, own_rows_of

QUICK_WORK = 2e9  # below this n² (p + 20), an exact search is as quick as planning an approximate one
WALKED_ROWS_PER_NEIGHBOR = 50  # with 100 more neighbours for its fixed cost. Fewer rows do not repay a walk


def find_neighbors(
    space: Space, k: int, shard: Shard = ALONE, exact: Any = "auto", seed: int = 0
) -> Neighbors:
    """Approximate where that saves time, with more effort until a sample shows a recall of 0.95.

    The result does not depend on the number of processes.
    """
    k = min(k, space.n - 1)
    may_miss = exact is False or (exact is not True and space.n**2 * (space.rows.shape[1] + 20) > QUICK_WORK)
    found = _by_walk(space, k, shard, seed) if may_miss else None
    found = found or _by_index(space, k, shard, seed, may_miss and space.has_coordinates)
    rows = found.order[shard.share(space.n)]
    return found._replace(distances=_refusing_strays(space.from_index(found.distances), rows))


def _by_walk(space: Space, k: int, shard: Shard, seed: int) -> Neighbors | None:
    if not space.rows.is_cpu or space.n <= WALKED_ROWS_PER_NEIGHBOR * (k + 100):
        return None
    try:
        from torchreduce.graph.walk import source_of, walked_neighbors  # noqa: PLC0415  # it loads numba

        return walked_neighbors(source, k, shard, seed) if (source := source_of(space, shard)) else None
    except (ImportError, KernelBuildError) as error:
        warn_of_fallback("CPU", "the walk to each row's neighbours", error)
        return None


def _by_index(space: Space, k: int, shard: Shard, seed: int, may_miss: bool) -> Neighbors:
    if shard.scratch and space.has_coordinates and space.rows.is_cpu:
        task = "These rows have too little structure for the quick search, and the other"
        require_memory(3 * space.rows.nbytes, space.rows.device, task, "Use fewer rows or columns.")
    index = space.index(space.n)
    probe_radius = 1.0
    order = shard.agreed(index.order)
    if shard.scratch:  # an earlier attempt's pieces are in its own order
        order = all_rows_of("ordering", space.n, lambda some: [order[some]], shard)[0].to(order.device)

    def search(some: slice) -> list[Tensor]:
        blocks = index.whole_blocks(some) if probe_radius < 1 else some
        wanted = slice(some.start - blocks.start, some.stop - blocks.start)
        return [part[wanted] for part in index.search(k, order[blocks], probe_radius=probe_radius)]

    if may_miss:
        places = RandomStream(seed, Purpose.RECALL_SAMPLE).subset(space.n, RECALL_SAMPLE, order.device)
        truth = index.search(k, order[places])
        probe_radius = shard.from_first(index.probe_radius_for(AIMED_RECALL, order[places], *truth))
    while probe_radius < 1:
        distances, indices = own_rows_of("probing", space.n, search, shard, order.device)
        found = Neighbors(order, indices, distances)
        search_outliers_again(lambda some: index.search(k, order[some]), found, shard, LEAST_RECALL)
        if (found := found.with_recall(places, truth[0], shard)).recall >= LEAST_RECALL:
            return found
        probe_radius = min(1.0, 1.3 * probe_radius + 0.01)
    distances, indices = own_rows_of("searching", space.n, search, shard, order.device)
    return Neighbors(order, indices, distances)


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
