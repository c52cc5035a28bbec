"""What the methods that work from a neighbour graph share."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.core.diagnostics import Diagnostic, Score
from torchreduce.core.pairwise import PairwiseReducer
from torchreduce.core.solver import Fitted, Problem, Solver
from torchreduce.dissimilarities.spaces import Space
from torchreduce.graph.matching import refuse_other_order, verified
from torchreduce.graph.neighbor_graph import checked_graph, require_graph_memory
from torchreduce.graph.search import Neighbors, find_neighbors
from torchreduce.graph.unrelated import Limits, lies_on_ring, on_ring, warn_of_unrelated
from torchreduce.inputs.ids import ids_in
from torchreduce.ops.algebra.matrices import pick_rows
from torchreduce.ops.search.duplicates import fingerprints
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.shard import Shard


def _checked_graph(graph: Any, problem: Problem) -> Neighbors:
    x = problem.x
    neighbors = checked_graph(graph, x.shape[0], problem.learned["coding_"]["metric"], x.device)
    refuse_other_order(graph, fingerprints(x), ids_in(problem.index))
    return neighbors


class GraphReducer(PairwiseReducer):
    """A method defines `neighbors_needed` and `_place_among`. Its solver calls `neighbors_for`."""

    extra_inputs: ClassVar[dict[str, Any]] = {"graph": _checked_graph}
    keeps_sparse = True
    allows_mixed_processors = True

    limits_: list[float]
    unrelated_rows_: Tensor

    def neighbors_needed(self) -> int:
        """For each row, without the row itself."""
        raise NotImplementedError

    def _place_among(self, indices: Tensor, distances: Tensor) -> Tensor:
        """New rows' positions, from their nearest training rows. Those at infinity do not count."""
        raise NotImplementedError

    def _bytes_per_neighbor(self) -> int:
        return 36

    def solver_for(self, problem: Problem) -> Solver:
        given, needed = problem.extras.get("graph"), min(self.neighbors_needed(), problem.x.shape[0] - 1)
        if given and given.indices.shape[1] < needed:
            raise ValueError(
                f"graph has {given.indices.shape[1]} neighbours a row, and this method needs {needed}."
            )
        solver = super().solver_for(problem)
        require_graph_memory(
            problem.space,
            needed,
            self._bytes_per_neighbor(),
            type(self).__name__,
            max(1, problem.shard.world - 1),
        )
        with full_precision(), problem.naming():
            limits = Limits.of(problem.space, problem.learned["coding_"]["metric"])
            problem.learned["limits_"], problem.extras["limits"] = list(limits), limits
            if given:
                recall, has_own_distances = verified(given, problem.space)
                problem.extras["graph"] = given._replace(recall=recall)
                problem.extras["limits"] = limits if has_own_distances else Limits()
        return solver

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        if not math.isnan(recall := getattr(self, "neighbor_recall_", math.nan)):
            yield Score("search_recall", recall, "The share of the true neighbours that the search found.")
        if count := len(self._unrelated_rows):
            yield Score("unrelated_rows", count, "The rows that are like no other, and were set apart.")

    def is_set_apart(self, z: Tensor) -> Tensor:
        return lies_on_ring(self._related_map, z.to(self._home)).to(z.device)

    def _place(self, space: Space, queries: Tensor, nearest: tuple[Tensor, Tensor]) -> Tensor:
        (indices, distances), limits = nearest, self._limits(space)
        is_apart = limits.are_unrelated(space, indices[:, 0], distances[:, 0], self._unrelated_rows)
        if not is_apart.any():
            return self._place_among(indices, limits.below_ceiling(distances))
        apart, related = is_apart.nonzero()[:, 0], (~is_apart).nonzero()[:, 0]
        warn_of_unrelated(apart, "training row")
        positions = self.tensors.embedding_.new_empty(len(indices), self.n_components_)
        positions[apart] = on_ring(self._related_map, fingerprints(pick_rows(queries, apart)))
        if len(related):
            placed = self._place_among(indices[related], limits.below_ceiling(distances[related]))
            positions[related] = placed.to(positions.dtype)
        return positions

    def _limits(self, space: Space) -> Limits:
        if hasattr(self, "limits_"):
            return Limits(*self.limits_)
        # A file of 0.2.0 or earlier has none.
        return Limits.of(space, self.coding_["metric"]) if space.rows.shape[0] else Limits()

    @property
    def _unrelated_rows(self) -> Tensor:
        return getattr(self.tensors, "unrelated_rows_", torch.arange(0, device=self._home))

    @property
    def _related_map(self) -> Tensor:
        return _without_rows(self.tensors.embedding_, self._unrelated_rows)


def neighbors_for(problem: Problem, k: int, shard: Shard, exact: Any = "auto") -> Neighbors:
    """From the user's graph, if there is one. Rows that are unrelated are at infinity."""
    if (given := problem.extras.get("graph")) is None:
        found = find_neighbors(problem.space, k, shard, exact, problem.seed)
    else:
        own = given.order[shard.share(problem.space.n)]
        found = given._replace(
            indices=given.indices[own, :k], distances=given.distances[own, :k] / problem.space.unit
        )
    return problem.extras["limits"].related(found, shard)


def with_unrelated_apart(z: Tensor, has_edges: Tensor, problem: Problem) -> Fitted:
    """The map, in which each row that has no edge has moved to a ring around the others."""
    rows = (~has_edges).nonzero()[:, 0]
    if len(rows):
        with problem.naming():
            warn_of_unrelated(rows, "other row")
        z = z.index_copy(0, rows, on_ring(_without_rows(z, rows), problem.learned["fingerprints_"][rows]))
    return {"embedding_": z.to(problem.x.dtype), "unrelated_rows_": rows}


def _without_rows(z: Tensor, rows: Tensor) -> Tensor:
    """If no row would be left, the origin stands for the map."""
    kept = z[torch.ones(len(z), dtype=torch.bool, device=z.device).index_fill_(0, rows, False)]
    return kept if len(kept) else torch.zeros_like(z[:1])


def search_facts(recall: float, *shortcuts: str | None) -> Fitted:
    """What a model records of its search, and of any other shortcuts."""
    found = f"{recall:.1%} of the true neighbours" if recall < 1 else None
    return {
        "neighbor_recall_": recall,
        "approximation_": "; ".join(filter(None, [*shortcuts, found])) or None,
    }
