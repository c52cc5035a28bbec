"""What the methods that work from a neighbour graph share."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

from torchreduce.core.diagnostics import Diagnostic, Score
from torchreduce.core.pairwise import PairwiseReducer
from torchreduce.core.solver import Fitted, Problem, Solver
from torchreduce.graph.neighbor_graph import checked_graph, require_graph_memory
from torchreduce.graph.neighbours import Neighbours, find_neighbours
from torchreduce.runtime.shard import Shard


def _checked_graph(graph: Any, problem: Problem) -> Neighbours:
    return checked_graph(graph, problem.x.shape[0], problem.learned["coding_"]["metric"], problem.x.device)


class GraphReducer(PairwiseReducer):
    """A method defines `neighbours_needed`. Its solver gets them from `neighbours_for`."""

    extra_inputs: ClassVar[dict[str, Any]] = {"graph": _checked_graph}
    keeps_sparse = True

    def neighbours_needed(self) -> int:
        """For each row, without the row itself."""
        raise NotImplementedError

    def _bytes_per_neighbour(self) -> int:
        return 36

    def solver_for(self, problem: Problem) -> Solver:
        given, needed = problem.extras.get("graph"), min(self.neighbours_needed(), problem.x.shape[0] - 1)
        if given and given.indices.shape[1] < needed:
            raise ValueError(
                f"graph has {given.indices.shape[1]} neighbours a row, and this method needs {needed}."
            )
        solver = super().solver_for(problem)
        require_graph_memory(
            problem.space,
            needed,
            self._bytes_per_neighbour(),
            type(self).__name__,
            max(1, problem.shard.world - 1),
        )
        return solver

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        if not math.isnan(recall := getattr(self, "neighbor_recall_", math.nan)):
            yield Score("search_recall", recall, "The share of the true neighbours that the search found.")


def neighbours_for(problem: Problem, k: int, shard: Shard, exact: Any = "auto") -> Neighbours:
    """From the user's graph, if there is one."""
    if (given := problem.extras.get("graph")) is None:
        return find_neighbours(problem.space, k, shard, exact, problem.seed)
    own = given.order[shard.share(problem.space.n)]
    return given._replace(
        indices=given.indices[own, :k], distances=given.distances[own, :k] / problem.space.unit
    )


def search_facts(recall: float, *shortcuts: str | None) -> Fitted:
    """What a model records of its search, and of any other shortcuts."""
    found = f"{recall:.1%} of the true neighbours" if recall < 1 else None
    return {
        "neighbor_recall_": recall,
        "approximation_": "; ".join(filter(None, [*shortcuts, found])) or None,
    }
