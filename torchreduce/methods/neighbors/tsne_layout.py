"""t-SNE's last stage: moving the points of a map until their closeness matches P."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.core.solver import Problem, Saved
from torchreduce.graph.affinities import Affinities
from torchreduce.methods.neighbors.layout import GraphLayout
from torchreduce.ops.algebra.matrices import SparseRows, column_medians
from torchreduce.ops.algebra.sparse import sums_between
from torchreduce.ops.layout.forces import attraction, log_ratio
from torchreduce.ops.layout.momentum_step import momentum_step
from torchreduce.ops.layout.potential_grid import bounds
from torchreduce.ops.layout.repulsion_plan import Plan, plan_repulsion
from torchreduce.ops.search.affinities import edges_within
from torchreduce.runtime.random_streams import Purpose, RandomStream

START_SPREAD = 1e-4
MOMENTUM = 0.8
LONGEST_MOVE = 5.0
ITERATIONS_PER_STEP = 10
# An edge is weak below this share of the mean. The pull of the weak edges is found only so often in a step.
WEAK_SHARE, WEAK_ITERATIONS = 0.4, 5
FEWEST_ROWS_TO_SPLIT = 5000
ENLARGING = (0.6, 0.9)  # shares of the iterations after the early ones. Late, since a wide grid is slow
SETTLING_ITERATIONS = 100
WIDEST_ENLARGED = 1500  # well within what a grid can cover


@dataclass(frozen=True)
class Schedule:
    """As the parameters of `TSNE`, and the factor by which the map is enlarged on the way."""

    early_exaggeration: float = 12
    early_iter: int = 250
    max_iter: int = 750
    learning_rate: Any = "auto"
    enlargement: float = 1.0


class TSNELayout(GraphLayout):
    """After `begin`, each step takes ten iterations. Each process moves its own points."""

    version = 2
    log_every = 5
    active_axes: Saved[Tensor]  # the axes within the data's rank; data on a curve has one
    velocity: Saved[Tensor]
    gains: Saved[Tensor]
    _weak_pull: Tensor | None = None  # found anew at the start of each step

    def __init__(self, schedule: Schedule, problem: Problem) -> None:
        super().__init__(problem)
        self.schedule = schedule
        self.most_steps = 1 + math.ceil(schedule.max_iter / ITERATIONS_PER_STEP)

    def begin(self, affinities: Affinities, start: Tensor) -> None:
        start = self.shard.agreed(at_least_two_columns(start.float()))
        self.take_graph(affinities)
        self.y = start[self.order].contiguous()
        self.active_axes = start.any(0)
        self.velocity, self.gains = torch.zeros_like(self.y[self.own]), torch.ones_like(self.y[self.own])
        self.iteration = 0

    def upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"active_axes": state.pop("live"), "edges": state.pop("p"), "recall": math.nan} | state

    def step(self) -> None:
        if 0 < self.iteration <= self.schedule.early_iter:
            self._keep_in_range()
        schedule = self.schedule
        if schedule.enlargement > 1:
            self._enlarge()
        plan = plan_repulsion(self.y, shard=self.shard)
        active = None if self.active_axes.all() else self.active_axes
        strong, weak = self._split_edges
        iterate = functools.partial(self._iterate, plan, strong, active)
        if self.y.is_cuda and self.shard.world == 1 and plan.can_be_replayed:
            iterate = functools.partial(self.replay, iterate, key=plan.grid_shape)
        elif self.y.is_cpu and self.shard.world == 1:
            # On a small map, autograd's records would take much of the time.
            iterate = torch.inference_mode()(iterate)
        for _ in range(min(ITERATIONS_PER_STEP, schedule.max_iter - self.iteration)):
            if self.iteration == schedule.early_iter:
                self._release()
            if weak and self.iteration % WEAK_ITERATIONS == 0:
                self._weak_pull = attraction(self.y[self.own], self.y, weak)
            iterate(schedule.early_exaggeration if self.iteration < schedule.early_iter else 1)
            self.iteration += 1
        self.done = self.iteration == schedule.max_iter

    def state_dict(self) -> dict[str, Any]:
        whole = {name: self.shard.gather(getattr(self, name), self.n) for name in ("velocity", "gains")}
        return super().state_dict() | whole

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.velocity, self.gains = self.velocity[self.own].clone(), self.gains[self.own].clone()

    def progress(self) -> dict[str, float]:
        return {"iteration": self.iteration, "kl_divergence": float(self.divergence(self.y))}

    def _iterate(self, plan: Plan, p: SparseRows, active: Tensor | None, exaggeration: float) -> None:
        y, own = self.y, self.y[self.own]
        rate = self.schedule.learning_rate
        rate = self.n / exaggeration if rate == "auto" else rate
        pull = attraction(own, y, p)
        move = (pull if self._weak_pull is None else pull.add_(self._weak_pull)).mul_(-rate * exaggeration)
        force, potential = plan.field_of(y)(own)
        move.addcdiv_(force, self._normaliser(potential), value=rate)
        move = move if active is None else move.mul_(active)
        momentum_step(own, self.velocity, self.gains, move, MOMENTUM, LONGEST_MOVE, self.n)
        if self.shard.world > 1:
            self.y = self.shard.gather(own, self.n)

    @functools.cached_property
    def _split_edges(self) -> tuple[SparseRows, SparseRows | None]:
        """The strong, and any weak. Most edges are weak, and a CPU is slow to read all of a large map's."""
        edges = SparseRows(*self.edges)
        if self.n < FEWEST_ROWS_TO_SPLIT or not self.y.is_cpu:
            return edges, None
        limit = WEAK_SHARE / max(1, int(self.shard.sum(edges.starts[-1].clone())))
        strong, weak = (edges_within(edges.values, edges, *ends) for ends in ((limit, math.inf), (0, limit)))
        if self.shard.scratch:
            self.shard.scratch.let_go()
        return strong, weak

    def _keep_in_range(self) -> None:
        """Exaggeration shrinks a map without clusters until rounding is all that is left of it.

        At that size the forces are linear, so enlarging the map changes nothing else.
        """
        points = self.y.double()
        points -= points.mean(0)
        factor = (START_SPREAD / points.std(0).max().clamp_min(1e-30)).clamp_min(1)
        self.y.copy_(torch.where(factor > 1, points * factor, self.y))
        self.y = self.shard.agreed(self.y)  # processors that round differently could choose different plans
        self.velocity.mul_(factor)

    def _enlarge(self) -> None:
        """By this step's part of the factor."""
        early, late = self.schedule.early_iter, self.schedule.max_iter - self.schedule.early_iter
        first, last = (early + share * late for share in ENLARGING)
        overlap = min(last, self.iteration + ITERATIONS_PER_STEP) - max(first, self.iteration)
        if overlap > 0 and self.iteration >= early:
            factor = self.schedule.enlargement ** (overlap / (last - first))
            low, high = bounds(self.y)
            self.y.mul_(max(1, min(factor, WIDEST_ENLARGED / float((high - low).max()))))

    def _release(self) -> None:
        """End the exaggeration, under which a tight cluster can shrink to one float32 value."""
        noise = RandomStream(self.problem.seed, Purpose.TSNE_RELEASE).normal(*self.y.shape, like=self.y)
        self.y.mul_(1 + 1e-6 * noise)
        self.velocity.zero_()

    def _normaliser(self, potential: Tensor) -> Tensor:
        """Σ w over all pairs; each point's potential includes 1 from itself."""
        return (self.shard.sum(potential.sum(dtype=torch.float64)) - self.n).clamp_min(1e-6)

    def divergence(self, y: Tensor) -> Tensor:
        y = self.shard.agreed(y)
        _, potential = plan_repulsion(y, shard=self.shard).field_of(y)(y[self.own])
        terms = [log_ratio(y[self.own], y, edges) for edges in self._split_edges if edges]
        return self.shard.sum(functools.reduce(torch.add, terms)) + self._normaliser(potential).log()


def settled(y: Tensor, first: int, p: SparseRows) -> Tensor:
    """The points from `first` on, once they have come to rest among the others, which do not move."""
    y, n = at_least_two_columns(y), len(y)
    frozen, own = y[:first], y[first:]
    # The edges from the frozen points are lacking, so each row is given the total that it would have had.
    p = p._replace(
        values=p.values / (n * sums_between(p.values, p.starts).float().clamp_min(1e-30))[p.rows()]
    )
    (low, high), (lowest, highest) = bounds(frozen), bounds(y)
    border = float(torch.maximum(low - lowest, highest - high).max()) + 0.2 * float((high - low).max()) + 10
    field = plan_repulsion(frozen, border).field_of(frozen)
    among_frozen = field(frozen)[1].sum(dtype=torch.float64)
    velocity, gains, active = torch.zeros_like(own), torch.ones_like(own), frozen.any(0)
    for iteration in range(SETTLING_ITERATIONS):
        if iteration % ITERATIONS_PER_STEP == 0:
            plan = plan_repulsion(own)
        (force, potential), (own_force, own_potential) = field(own), plan.field_of(own)(own)
        normaliser = (among_frozen + (2 * potential + own_potential).sum() - n).clamp_min(1e-6)
        move = ((force + own_force) / normaliser.float() - attraction(own, y, p)) * active
        momentum_step(own, velocity, gains, move * n, MOMENTUM, LONGEST_MOVE, n)
    return own


def at_least_two_columns(y: Tensor) -> Tensor:
    """The kernels work in the plane or in space; a line is a plane with nothing off its axis."""
    return pad(y, (0, max(0, 2 - y.shape[1]))).contiguous()


def shrunken_start(start: Tensor, seed: int) -> Tensor:
    """A tiny map with the layout of `start`."""
    active = start.any(0)
    noise = RandomStream(seed, Purpose.TSNE_START).normal(*start.shape, like=start)
    # The scale ignores outliers. Some noise lets rows that start on one spot move apart.
    start = start - column_medians(start)
    typical = column_medians(start.abs().where(start != 0, torch.nan)).nan_to_num().max()
    start = start.clamp(-10 * typical, 10 * typical)
    return START_SPREAD * (start / start.std(0).max().clamp_min(1e-300) + 0.01 * noise * active)
