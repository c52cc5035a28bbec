"""The first stage of a graph method's fit: its own search for neighbours, or the graph that it is given."""

from typing import Any

from torchreduce.core.side_inputs import SideInput
from torchreduce.core.solver import Fitted, Problem
from torchreduce.dissimilarities.spaces import Space
from torchreduce.graph.matching import refuse_other_order, verified
from torchreduce.graph.neighbor_graph import MAP_BYTES, checked_graph, require_graph_memory
from torchreduce.graph.recall import Neighbors
from torchreduce.graph.search import find_neighbors
from torchreduce.graph.unrelated import Limits
from torchreduce.inputs.ids import ids_in
from torchreduce.ops.search.duplicates import fingerprints
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.stages import pooled

MOST_ROWS = 2**31 - 1  # a graph's indices have 32 bits
BYTES_PER_NEIGHBOR = 36
# With a scratch folder: for each neighbour of a process's own rows, and on a GPU for those of all rows.
OWN_BYTES_PER_NEIGHBOR, GPU_BYTES_PER_NEIGHBOR = {"cpu": 12, "cuda": 19}, 11
WALK_DISK_BYTES = 500  # for each row, with one round that improves the links


def _checked_graph(graph: Any, problem: Problem) -> Neighbors:
    neighbors = checked_graph(graph, len(problem.rows), problem.learned["coding_"]["metric"], problem.device)
    refuse_other_order(graph, fingerprints(problem.rows.whole()), ids_in(problem.index))
    return neighbors


GRAPH = {"graph": SideInput(_checked_graph)}


class NeighborSearch:
    """Making one does all the checks, so that they come before any work."""

    def __init__(
        self, method: Any, problem: Problem, further_bytes: int = 0, count: int | None = None
    ) -> None:
        self.problem = problem
        self.count = count or method.neighbors_needed()
        space, given = problem.space, problem.side.get("graph")
        needed = min(self.count, space.n - 1)
        if given and (width := given.indices.shape[1]) < needed:
            raise ValueError(f"graph has {width} neighbours a row, and this method needs {needed}.")
        name, shard = type(method).__name__, problem.shard
        if shard.scratch:
            _require_room(space, needed, further_bytes, f"{name} of {space.n:,} rows", shard)
        else:
            require_graph_memory(space, needed, BYTES_PER_NEIGHBOR + further_bytes, name, shard.world)
        self.limits = Limits.of(space, problem.learned["coding_"]["metric"])
        problem.learned["limits_"] = list(self.limits)
        if given:
            recall, has_own_distances = verified(given, space)
            problem.side["graph"] = given._replace(recall=recall)
            self.limits = self.limits if has_own_distances else Limits()

    def find(self, shard: Shard, exact: Any = "auto") -> Neighbors:
        """Rows that are unrelated are at infinity."""
        space = self.problem.space
        if (given := self.problem.side.get("graph")) is None:
            found = find_neighbors(space, self.count, shard, exact, self.problem.seed)
            return _set_aside(self.limits.related(found, shard), shard)
        own = given.order[shard.share(space.n)]
        indices, distances = (part[own, : self.count] for part in (given.indices, given.distances))
        return self.limits.related(given._replace(indices=indices, distances=distances / space.unit), shard)


def _set_aside(found: Neighbors, shard: Shard) -> Neighbors:
    """With a scratch folder, the neighbours leave the memory to the weights that are made from them."""
    if shard.scratch is None or not found.indices.is_cpu:
        return found
    n = len(found.order)
    indices, distances = (whole[shard.share(n)] for whole in pooled("neighbours", n, found[1:3], shard))
    return found._replace(indices=indices, distances=distances)


def _require_room(space: Space, k: int, further_bytes: int, task: str, shard: Shard) -> None:
    assert shard.scratch
    if space.n > MOST_ROWS:
        raise ValueError(f"{task} is past the limit of {MOST_ROWS:,}. Fit a subset, and place the rest.")
    each = MAP_BYTES + k * (OWN_BYTES_PER_NEIGHBOR[space.rows.device.type] + further_bytes) / shard.world
    each += k * GPU_BYTES_PER_NEIGHBOR * space.rows.is_cuda
    require_memory(
        space.n * each, space.rows.device, task, "Use more processes, or fewer rows or neighbours."
    )
    walk_bytes = WALK_DISK_BYTES + 2 * space.rows.shape[1] * space.has_coordinates
    on_disk = space.n * (walk_bytes * space.rows.is_cpu + 48 * k)
    shard.scratch.require_disk(
        on_disk + space.has_coordinates * space.rows.nbytes - shard.scratch.bytes_held(), task
    )


def search_facts(recall: float, *shortcuts: str | None) -> Fitted:
    """What a model records of its search, and of any other shortcuts."""
    found = f"{recall:.1%} of the true neighbours" if recall < 1 else None
    return {
        "neighbor_recall_": recall,
        "approximation_": "; ".join(filter(None, [*shortcuts, found])) or None,
    }
