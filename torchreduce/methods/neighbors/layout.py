"""What every layout of a graph holds: the points, and this process's rows of their weights."""

from typing import Any

from torch import Tensor

from torchreduce.core.solver import Fitted, Problem, Saved, Solver
from torchreduce.graph.affinities import own_rows_of, whole_graph
from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.shard import Shard


class GraphLayout(Solver):
    """Points are held in `order`. A checkpoint has the whole graph, for any number of processes."""

    iteration: Saved[int] = -1
    order: Saved[Tensor]
    edges: Saved[list[Tensor]]  # of `SparseRows`
    recall: Saved[float] = 1.0  # of the search
    y: Saved[Tensor]

    def __init__(self, problem: Problem, shard: Shard) -> None:
        self.problem = problem
        self.shard = shard
        self.device = problem.rows.device  # a network that streams its rows lays out its guide beside them
        self.n = len(problem.rows)
        self.own = shard.share(self.n)

    def result(self) -> Fitted:
        return {"embedding_": self.y[self.order.argsort()]}

    def has_edges(self) -> Tensor:
        """For each row."""
        return self.shard.gather(self.edges[0].diff() > 0, self.n)[self.order.argsort()]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"edges": list(whole_graph(SparseRows(*self.edges), self.shard))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if len(self.y) != self.n:
            raise ValueError(f"The checkpoint has {len(self.y)} points, but the data has {self.n} rows.")
        self.edges = list(own_rows_of(SparseRows(*self.edges), self.n, self.shard))
