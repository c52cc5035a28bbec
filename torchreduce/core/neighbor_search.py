"""The first stage of a graph method's fit: its own search for neighbours, or the graph that it is given."""

from typing import Any

from torchreduce.core.side_inputs import SideInput
from torchreduce.core.solver import Fitted, Problem
from torchreduce.graph.matching import refuse_other_order, verified
from torchreduce.graph.neighbor_graph import checked_graph, require_graph_memory
from torchreduce.graph.recall import Neighbors
from torchreduce.graph.search import find_neighbors
from torchreduce.graph.unrelated import Limits
from torchreduce.inputs.ids import ids_in
from torchreduce.ops.search.duplicates import fingerprints
from torchreduce.runtime.shard import Shard

BYTES_PER_NEIGHBOR = 36


def _checked_graph(graph: Any, problem: Problem) -> Neighbors:
    neighbors = checked_graph(graph, len(problem.rows), problem.learned["coding_"]["metric"], problem.device)
    refuse_other_order(graph, fingerprints(problem.rows.whole()), ids_in(problem.index))
    return neighbors


GRAPH = {"graph": SideInput(_checked_graph)}


class NeighborSearch:
    """Making one does all the checks, so that they come before any work."""

    def __init__(self, method: Any, problem: Problem, further_bytes: int = 0) -> None:
        self.problem = problem
        self.count = method.neighbors_needed()
        space, given = problem.space, problem.side.get("graph")
        needed = min(self.count, space.n - 1)
        if given and (width := given.indices.shape[1]) < needed:
            raise ValueError(f"graph has {width} neighbours a row, and this method needs {needed}.")
        sharers = max(1, problem.shard.world - 1)
        require_graph_memory(
            space, needed, BYTES_PER_NEIGHBOR + further_bytes, type(method).__name__, sharers
        )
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
            return self.limits.related(
                find_neighbors(space, self.count, shard, exact, self.problem.seed), shard
            )
        own = given.order[shard.share(space.n)]
        indices, distances = (part[own, : self.count] for part in (given.indices, given.distances))
        return self.limits.related(given._replace(indices=indices, distances=distances / space.unit), shard)


def search_facts(recall: float, *shortcuts: str | None) -> Fitted:
    """What a model records of its search, and of any other shortcuts."""
    found = f"{recall:.1%} of the true neighbours" if recall < 1 else None
    return {
        "neighbor_recall_": recall,
        "approximation_": "; ".join(filter(None, [*shortcuts, found])) or None,
    }
