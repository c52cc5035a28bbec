"""t-distributed stochastic neighbour embedding."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.dissimilarities.spaces import Space
from torchreduce.inputs.parameters import (
    ARRAY,
    AUTO,
    POSITIVE,
    Rule,
    at_least,
    integer,
    one_of,
    warn_of_rank,
)
from torchreduce.methods.base import Problem
from torchreduce.methods.classical_start import classical_start
from torchreduce.methods.neighbour_graph import check_perplexity, neighbour_probabilities
from torchreduce.methods.pairwise import PairwiseReducer, given_start, twin_leaders
from torchreduce.methods.solver import Fitted, Solver
from torchreduce.methods.workload import Workload
from torchreduce.ops.affinities import Affinities, joint_probabilities, locality_order
from torchreduce.ops.descent import descend
from torchreduce.ops.field import plan_field
from torchreduce.ops.forces import attraction, log_ratio
from torchreduce.ops.neighbours import search_is_exact
from torchreduce.ops.sampling import Draws
from torchreduce.ops.shard import ALONE, Shard

START_SPREAD = 1e-4
MOMENTUM = 0.8
LONGEST_MOVE = 5.0
ITERATIONS_PER_STEP = 10
PAIRS_PER_EDGE = 3.3  # the cost of one attraction, in repulsions
PLACEMENT_PERPLEXITY = 5.0  # a new row follows its very nearest neighbours
PLACEMENT_ITERATIONS = 100
PLACEMENT_BORDER = 10.0


class TSNE(PairwiseReducer):
    """A map in which each row's nearest neighbours stay near it.

    Parameters
    ----------
    n_components : 1, 2 or 3.
    perplexity : the effective number of neighbours, below the number of rows.
    metric, types : as for `dissimilarity`, or "precomputed".
    init : "pca" (classical scaling, for other metrics), "random", or an (n, n_components) array.
        It is shrunk to a standard deviation of 1e-4, unless it is an array and `early_iter` is 0.
    early_exaggeration, early_iter : the factor on attraction, and the first iterations that it lasts.
    max_iter : all the iterations. The schedule is fixed; there is no tolerance.
    learning_rate : for the gradient without its factor 4. "auto" is n over the present exaggeration.

    Attributes
    ----------
    embedding_ : (n, n_components); equal rows share a point.
    kl_divergence_ : KL(P‖Q), with P over each row's 3 * perplexity nearest neighbours.
    """

    rules: ClassVar[dict[str, Rule]] = METRIC_RULES | {
        "n_components": Rule("1, 2 or 3 (at most 3)", lambda v: integer(1).allows(v) and v <= 3),
        "perplexity": POSITIVE,
        "init": one_of("pca", "random") | ARRAY,
        "early_exaggeration": at_least(1),
        "early_iter": integer(0),
        "max_iter": integer(1),
        "learning_rate": AUTO | POSITIVE,
    }

    kl_divergence_: Tensor
    perplexity_: float
    n_iter_: int

    def __init__(
        self,
        n_components: int = 2,
        perplexity: float = 30,
        metric: str = "euclidean",
        *,
        types: Mapping[Any, Any] | None = None,
        init: Any = "pca",
        early_exaggeration: float = 12,
        early_iter: int = 250,
        max_iter: int = 750,
        learning_rate: Any = "auto",
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool = False,
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.perplexity, self.metric, self.types, self.init = perplexity, metric, types, init
        self.early_exaggeration, self.early_iter = early_exaggeration, early_iter
        self.max_iter, self.learning_rate, self.random_state = max_iter, learning_rate, random_state

    def _embedder(self, space: Space, problem: Problem) -> Solver:
        check_perplexity(self.perplexity, space)
        if self.max_iter <= self.early_iter and self.early_exaggeration > 1:
            raise ValueError(
                f"max_iter={self.max_iter} would end the fit during the early_iter={self.early_iter} "
                "exaggerated iterations. Raise max_iter or lower early_iter."
            )
        return TSNESolver(self, space, problem)

    def _place(self, space: Space, queries: Tensor) -> Tensor:
        """Minimise each row's own KL divergence against the frozen map."""
        frozen = _at_least_two_columns(self.tensors.embedding_.float())
        indices, p = neighbour_probabilities(space, min(PLACEMENT_PERPLEXITY, self.perplexity_), queries)
        # Start on the neighbour that suits the others best: their mean may lie between clusters.
        near = frozen[indices]
        costs = [(p * (near - spot[:, None]).square().sum(2).log1p()).sum(1) for spot in near.unbind(1)]
        y = frozen[indices.gather(1, torch.stack(costs, 1).argmin(1, keepdim=True))[:, 0]]
        affinities, live = Affinities.from_neighbours(indices, p), frozen.any(0)
        field = plan_field(frozen, PLACEMENT_BORDER).field_of(frozen)
        velocity = torch.zeros_like(y)
        for _ in range(PLACEMENT_ITERATIONS):
            push, potential = field(y)
            velocity = 0.5 * velocity + 0.5 * (push / potential[:, None] - attraction(y, frozen, affinities))
            y = y + velocity * live
        return y[:, : self.n_components_]


class TSNESolver(Solver):
    """The first step finds P and the start; each later one takes ten iterations.

    Rows are held in `order`, which keeps neighbours near each other in memory.
    """

    resumable = ("iteration", "order", "p", "live", "y", "velocity", "gains")
    log_every = 5
    order: Tensor
    p: Any
    live: Tensor  # which columns may move: not those past the data's rank, nor a line's second
    y: Tensor
    velocity: Tensor
    gains: Tensor

    def __init__(self, tsne: TSNE, space: Space, problem: Problem) -> None:
        self.tsne, self.space, self.problem, self.device = tsne, space, problem, problem.x.device
        self.most_steps = 1 + math.ceil(tsne.max_iter / ITERATIONS_PER_STEP)
        self.iteration = -1
        self.workload = Workload(problem.shard, self.device)

    def step(self) -> None:
        if self.iteration < 0:
            self._begin()
            return
        tsne, shard, y, n = self.tsne, self.problem.shard, self.y, self.space.n
        plan, p = plan_field(y), Affinities(*self.p)
        pushed, pulled = self.workload.divide(n, plan.grid_cost / (PAIRS_PER_EDGE * len(p.values)))
        p, live = p.take(pulled), None if self.live.all() else self.live
        for _ in range(min(ITERATIONS_PER_STEP, tsne.max_iter - self.iteration)):
            exaggeration = tsne.early_exaggeration if self.iteration < tsne.early_iter else 1
            rate = n / exaggeration if tsne.learning_rate == "auto" else tsne.learning_rate
            if self.iteration == tsne.early_iter:
                self._release()
            move = torch.zeros_like(y)
            with self.workload.timing("attraction"):
                move[pulled].sub_(attraction(y[pulled], y, p), alpha=rate * exaggeration)
            if pushed is not None:
                with self.workload.timing("repulsion"):
                    push, potential = plan.field_of(y)(y[pushed])
                    normaliser = self._normaliser(potential, ALONE if plan.grid_cost else shard)
                    move[pushed] += push.mul_(rate / normaliser)
            move = shard.sum(move if live is None else move.mul_(live))
            descend(y, self.velocity, self.gains, move, MOMENTUM, LONGEST_MOVE)
            self.iteration += 1
        self.done = self.iteration == tsne.max_iter

    def progress(self) -> dict[str, float]:
        return {"iteration": self.iteration, "kl_divergence": float(self._divergence(self.y))}

    def result(self) -> Fitted:
        y = self.y[self.order.argsort()][twin_leaders(self.problem)]
        y = (y - y.mean(0))[:, : self.tsne.n_components]
        return {
            "embedding_": y.to(self.problem.x.dtype),
            "kl_divergence_": self._divergence(_at_least_two_columns(y[self.order])),
            "perplexity_": float(self.tsne.perplexity),
            "n_iter_": self.iteration,
            "approximation_": self._approximation(),
        }

    def _approximation(self) -> str | None:
        shortcuts = [plan_field(self.y).approximation]
        if self.space.has_coordinates and not search_is_exact(self.space.rows):
            shortcuts.append("about 98% of the true neighbours")
        return "; ".join(filter(None, shortcuts)) or None

    def _begin(self) -> None:
        start = _at_least_two_columns(self._start().float())[twin_leaders(self.problem)]
        indices, conditional = neighbour_probabilities(
            self.space, self.tsne.perplexity, None, self.problem.shard
        )
        self.order = locality_order(indices)
        indices, conditional = indices.index_select(0, self.order), conditional.index_select(0, self.order)
        indices = self.order.argsort().int().index_select(0, indices.flatten()).view_as(indices)
        self.p = list(joint_probabilities(indices, conditional))
        self.y, self.live = start[self.order], start.any(0)
        self.velocity, self.gains = torch.zeros_like(self.y), torch.ones_like(self.y)
        self.iteration = 0

    def _start(self) -> Tensor:
        tsne, seed = self.tsne, self.problem.seed
        if isinstance(tsne.init, str):
            start = classical_start(self.space, tsne.n_components, seed, self.problem.shard)
            warn_of_rank(int(start.any(0).sum()), tsne.n_components)
        else:
            start = given_start(tsne.init, self.problem, tsne.n_components)
            if tsne.early_iter == 0:
                return start - start.mean(0)
        live, noise = start.any(0), Draws(seed, 1).normal(*start.shape, like=start)
        if isinstance(tsne.init, str) and tsne.init == "random":
            return START_SPREAD * noise * live
        # An outlier must not set the scale, and rows that the projection merged must be able to part.
        start = start - start.median(0).values
        typical = start.abs().where(start != 0, torch.nan).nanmedian(0).values.nan_to_num().max()
        start = start.clamp(-10 * typical, 10 * typical)
        return START_SPREAD * (start / start.std(0).max().clamp_min(1e-300) + 0.01 * noise * live)

    def _release(self) -> None:
        """End the exaggeration, under which a tight cluster can shrink to one float32 value."""
        noise = Draws(self.problem.seed, 2).normal(*self.y.shape, like=self.y)
        self.y.mul_(1 + 1e-6 * noise)
        self.velocity.zero_()

    def _normaliser(self, potential: Tensor, shard: Shard) -> Tensor:
        """Σ w over all pairs; each point's potential includes 1 from itself."""
        return (shard.sum(potential.sum(dtype=torch.float64)) - self.space.n).clamp_min(1e-6)

    def _divergence(self, y: Tensor) -> Tensor:
        shard = self.problem.shard
        _, potential = plan_field(y).field_of(y)(y[shard.share(len(y))])
        return log_ratio(y, Affinities(*self.p)) + self._normaliser(potential, shard).log()


def _at_least_two_columns(y: Tensor) -> Tensor:
    """The kernels work in the plane or in space; a line is a plane with nothing off its axis."""
    return pad(y, (0, max(0, 2 - y.shape[1]))).contiguous()
