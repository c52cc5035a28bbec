"""What every layout of a graph holds: the points, and this process's rows of their weights."""

import functools
from typing import Any

import torch
from torch import Tensor

from torchreduce.core.solver import Fitted, Problem, Saved, Solver
from torchreduce.graph.affinities import Affinities, checked_edges, whole_graph
from torchreduce.methods.neighbors.overall_layout import OverallLayout
from torchreduce.ops.algebra.matrices import SparseRows

GRAPH = "graph"


class GraphLayout(Solver):
    """Points are held in `order`. A checkpoint serves any number of processes.

    With a scratch folder each process saves its own edges there, once. Otherwise a checkpoint has them all.
    """

    iteration: Saved[int] = -1
    order: Saved[Tensor]
    edges: Saved[list[Tensor]]  # of `SparseRows`
    recall: Saved[float] = 1.0  # of the search
    y: Saved[Tensor]

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.shard = problem.shard
        self.device = problem.rows.device  # a network that streams its rows lays out its guide beside them
        self.n = len(problem.rows)
        self.own = self.shard.share(self.n)

    def take_graph(self, affinities: Affinities) -> None:
        self.order = affinities.order
        self.edges = list(affinities.weights)
        if scratch := self.shard.scratch:
            if self.shard.rank == 0:
                scratch.discard(GRAPH)
            self.shard.wait_for_all()
            scratch.write_part(GRAPH, self.own, self.edges)
            self.edges = self._saved_edges() if self.order.is_cpu else self.edges
            scratch.let_go()

    def keep_overall_layout(self, strength: float, growth: float, slack: float) -> None:
        """Take the neighbourhoods that share of the way to where the data would have them."""
        moves = self._overall_layout.pull(self.y, SparseRows(*self.edges), self.iteration, growth, slack)
        self.y.add_(moves, alpha=strength)

    @functools.cached_property
    def _overall_layout(self) -> OverallLayout:
        return OverallLayout(self.problem, self.order)

    def in_row_order(self, values: Tensor) -> Tensor:
        return torch.empty_like(values).index_copy_(0, self.order, values)

    def result(self) -> Fitted:
        return {"embedding_": self.in_row_order(self.y)}

    def has_edges(self) -> Tensor:
        """For each row."""
        return self.in_row_order(self.shard.gather(self.edges[0].diff() > 0, self.n))

    def state_dict(self) -> dict[str, Any]:
        edges = () if self.shard.scratch else whole_graph(SparseRows(*self.edges), self.shard)
        return super().state_dict() | {"edges": list(edges)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if len(self.y) != self.n:
            raise ValueError(f"The checkpoint has {len(self.y)} points, but the data has {self.n} rows.")
        if not self.edges:
            self.edges = self._saved_edges()
            return
        whole = checked_edges(SparseRows(*self.edges), self.n, self.n)
        self.edges = list(whole) if self.shard.world == 1 else [part.clone() for part in whole.take(self.own)]

    def _saved_edges(self) -> list[Tensor]:
        own, parts = self.own, self.shard.scratch.read_parts(GRAPH) if self.shard.scratch else []
        pieces = [
            SparseRows(*part).take(
                slice(max(0, own.start - rows.start), min(own.stop, rows.stop) - rows.start)
            )
            for rows, part in parts
            if rows == own or (rows.start < own.stop and own.start < rows.stop)
        ]
        if not pieces:
            raise ValueError("The checkpoint's neighbour graph was in the run's scratch folder, and is gone.")
        edges = checked_edges(SparseRows.stacked(pieces), own.stop - own.start, self.n)
        return [part.to(self.device) for part in edges]
