"""L-BFGS on a stress, from the classical map and then, for small problems, from other starts."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import MatrixSpace, Space
from torchreduce.inputs.parameters import warn_of_rank
from torchreduce.methods.base import Problem
from torchreduce.methods.classical_start import classical_start
from torchreduce.methods.mds.pairs import Pairs
from torchreduce.methods.pairwise import given_start, twin_leaders
from torchreduce.methods.solver import Fitted, Solver, warn_unconverged
from torchreduce.ops.eigen import leading_signs, top_of_matrix
from torchreduce.ops.quasi_newton import no_history, remember, search_direction
from torchreduce.ops.sampling import Draws

if TYPE_CHECKING:
    from torchreduce.methods.mds.estimator import StressMDS

FEWEST_OFFSETS = 128  # each row keeps at least twice this many partners
WINDOW = 10  # iterations over which progress is judged
EXACT = 1e-20  # a squared stress that is rounding alone
ANCHORS = 2048  # training rows against which new rows are placed


class StressSolver(Solver):
    resumable = ("offset_count", "start", "iteration", "y", "gradient", "losses", "history", "best", "live")
    y: Tensor
    gradient: Tensor
    history: Tensor
    live: Tensor  # columns within the data's rank

    def __init__(self, mds: "StressMDS", space: Space, problem: Problem, offset_count: int) -> None:
        self.mds, self.space, self.problem, self.device = mds, space, problem, problem.x.device
        self._use_pairs(offset_count)
        self.starts = mds.start_count(space.n)
        self.start = self.iteration = 0
        self.losses: list[float] = []
        self.best: Fitted = {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        count = self.offset_count
        super().load_state_dict(state)
        if self.offset_count != count:
            self._use_pairs(self.offset_count)
        if "offset_count" in state:
            return
        # Format 1 halved the pairs until they fitted in memory. Only the right ones give the saved loss.
        y, loss = (self.y, self.losses[-1]) if self.losses else (self.best["y"], self.best["loss"])
        while count > FEWEST_OFFSETS and not math.isclose(
            self.objective(y)[0], loss, rel_tol=1e-5, abs_tol=1e-10
        ):
            self._use_pairs(count := max(FEWEST_OFFSETS, count // 2))

    def _use_pairs(self, offset_count: int) -> None:
        mds, space, problem, n = self.mds, self.space, self.problem, self.space.n
        vars(self).pop("pairs", None), vars(self).pop("objective", None)  # their memory may be needed
        self.offset_count = offset_count
        self.sampled = offset_count < n // 2
        rows = torch.arange(n, device=self.device)
        order = Draws(problem.seed, 3).subset(n, n, self.device) if self.sampled else rows
        self.pairs = self._draw_pairs(order, offset_count, purpose=4)
        self.pairs.check_connected()
        self.objective = mds.objective(self.pairs, problem)
        # Twins share a point, unless the user's weights may tell them apart.
        self.leaders = rows
        if problem.pair_weights is None or self.objective.sammon:
            gap = 1e-2 * problem.learned["same_row_gap_"]
            leaders = self.pairs.with_near_twins(twin_leaders(problem), space, gap)
            self.leaders = order.argsort()[leaders[order]]
        _, self.group, self.group_sizes = self.leaders.unique(return_inverse=True, return_counts=True)
        self.by_group = self.group.argsort(stable=True)
        self.step_sizes = self._share_among_twins(self.objective.step_sizes)

    def step(self) -> None:
        if not self.losses:
            self.y = self._next_start()[self.leaders]
            loss, self.gradient = self._evaluate(self.y)
            self.losses, self.history, self.iteration = [loss], no_history(self.y), 0
        for _ in range(max(1, min(50, 2**25 // (self.pairs.offset_count * self.space.n)))):
            converged = self.losses[-1] < EXACT or not self._descend() or self._has_settled()
            if converged or self.iteration >= self.mds.max_iter:
                self._end_start(converged)
                return

    def progress(self) -> dict[str, float]:
        loss = self.losses[-1] if self.losses else self.best["loss"]
        return {"start": self.start, "iteration": self.iteration, "stress": self.mds.as_stress(loss)}

    def result(self) -> Fitted:
        if not self.best["converged"]:
            warn_unconverged(type(self.mds).__name__, self.mds.max_iter)
        y = self.best["y"] - self.best["y"].mean(0)
        axes = top_of_matrix(y.T @ y, y.shape[1])[1]
        y = (y @ axes * self.live)[self.leaders]
        if self.sampled:  # the pairs that the map was fitted to would flatter it
            order, count = self.pairs.order, min(self.pairs.offset_count, 256)
            del self.objective, self.pairs
            self.pairs = self._draw_pairs(order, count, purpose=5)
            self.objective = self.mds.objective(self.pairs, self.problem)
        y, extras = self.mds.conclude(y, self.objective, self.space.unit)
        embedding = y[self.pairs.order.argsort()] * self.space.unit
        return extras | {
            "embedding_": (embedding * leading_signs(embedding)).to(self.problem.x.dtype),
            "stress_": y.new_tensor(self.mds.as_stress(self.objective(y)[0])),
            "stress_is_estimate_": self.sampled,
            "approximation_": f"fitted to {2 * self.offset_count:,} random partners a row"
            if self.sampled
            else None,
            "anchors_": Draws(self.problem.seed, 6).subset(len(y), ANCHORS, self.device).sort().values,
            "n_iter_": max(1, self.best["iterations"]),
        }

    def _descend(self) -> bool:
        """One iteration. False if rounding leaves no step that lowers the stress."""
        direction = search_direction(self.history, self.gradient, self.step_sizes)
        slope = float(direction.flatten() @ self.gradient.flatten())
        for attempt in range(12 if slope < 0 else 0):
            move = direction * 0.3**attempt
            y = (self.y + move)[self.leaders]
            loss, gradient = self._evaluate(y)
            if loss < self.losses[-1] + 1e-4 * slope * 0.3**attempt:
                self.history = remember(self.history, move, gradient - self.gradient)
                self.y, self.gradient, self.losses = y, gradient, [*self.losses[-WINDOW:], loss]
                self.iteration += 1
                return True
        had_history, self.history = self.history.shape[1] > 0, no_history(self.y)
        return had_history

    def _has_settled(self) -> bool:
        gain = (self.losses[0] - self.losses[-1]) / WINDOW
        return len(self.losses) > WINDOW and gain <= self.mds.tol * self.mds.settling_scale(self.losses[-1])

    def _end_start(self, converged: bool) -> None:
        loss = self.losses[-1]
        # A later start must be clearly better, or rounding would choose among equal maps.
        if not self.best or loss < self.best["loss"] * (1 - 1e-4):
            self.best = {"y": self.y, "loss": loss, "converged": converged, "iterations": self.iteration}
        self.start, self.losses = self.start + 1, []
        self.done = self.start == self.starts or self.best["loss"] < 1e-12

    def _next_start(self) -> Tensor:
        if self.start == 0:
            return self._first_start()[self.pairs.order]
        # Fresh starts find other layouts; shaking the best one frees single points caught inside it.
        draws, best = Draws(self.problem.seed, 7, self.start), self.best["y"]
        noise = draws.normal(*best.shape, like=best) * self.live * best.abs().median(0).values.max()
        if self.start % 4 == 1:
            return noise
        return best + noise * (0.1, 0, 0.3, 0.6)[self.start % 4]

    def _first_start(self) -> Tensor:
        mds, space, seed, weights = self.mds, self.space, self.problem.seed, self.problem.pair_weights
        if isinstance(mds.init, str):
            if weights is not None and isinstance(space, MatrixSpace):  # weight 0 means "do not trust"
                space = MatrixSpace(space.rows.where(weights > 0, torch.nan).fill_diagonal_(0), space.unit)
            start = classical_start(space, mds.n_components, seed, self.problem.shard)
            warn_of_rank(int(start.any(0).sum()), mds.n_components)
            if mds.init == "random":
                start = Draws(seed, 7).normal(*start.shape, like=start) * start.std(0)
        else:
            start = given_start(mds.init, self.problem, mds.n_components)
            start = start - start.mean(0)
            typical = space.to_rows(space.rows[:: max(1, space.n // 15)]).square().nanmean()
            start = start * math.sqrt(float(typical) / 2 / float(start.var(0).sum()))
        self.live = start.any(0)
        return start - start.median(0).values

    def _evaluate(self, y: Tensor) -> tuple[float, Tensor]:
        loss, gradient = self.objective(y)
        return loss, self._share_among_twins(gradient)

    def _share_among_twins(self, values: Tensor) -> Tensor:
        if len(self.group_sizes) == len(values):
            return values
        return torch.segment_reduce(values[self.by_group], "mean", lengths=self.group_sizes)[self.group]

    def _draw_pairs(self, order: Tensor, offset_count: int, purpose: int) -> Pairs:
        problem = self.problem
        offsets = (
            Draws(problem.seed, purpose).subset(len(order) // 2, offset_count, self.device).sort().values + 1
        )
        keep = self.mds.keeps_pairs(self.space, problem, offset_count)
        return Pairs(self.space, problem.pair_weights, order, offsets, keep, problem.shard)
