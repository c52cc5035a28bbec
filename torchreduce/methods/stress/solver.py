"""L-BFGS on a stress, from the classical map and then, for small problems, from other starts."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchreduce.core.pairwise import first_duplicates, given_start
from torchreduce.core.solver import Fitted, Problem, Saved, Solver, warn_unconverged
from torchreduce.dissimilarities.spaces import MatrixSpace
from torchreduce.inputs.parameters import warn_of_rank
from torchreduce.methods.spectral.classical_start import classical_start
from torchreduce.methods.stress import multi_start
from torchreduce.methods.stress.budget import FEWEST_OFFSETS, count_offsets, has_room_for_pairs, working_type
from torchreduce.methods.stress.objective import Stress
from torchreduce.methods.stress.pairs import Pairs
from torchreduce.ops.algebra.eigen import leading_signs, top_of_matrix
from torchreduce.ops.algebra.matrices import column_medians
from torchreduce.ops.algebra.quasi_newton import extended, no_history, search_direction
from torchreduce.runtime.devices import fetched
from torchreduce.runtime.random_streams import Purpose, RandomStream

WINDOW = 10  # iterations over which progress is judged
EXACT = 1e-20  # a squared stress below this is only rounding
ROUGHNESS = 1e-3  # a rough stress that ends this near the true one needs no finishing
MULTI_START_ROUNDS = 2
MULTI_START_CELLS = 2**22
ANCHORS = 2048  # training rows against which new rows are placed


class StressSolver(Solver):
    """`stress` builds the objective for some pairs, which are measured in `pair_type` if that is given."""

    version = 3
    offset_count: Saved[int]
    start: Saved[int]
    iteration: Saved[int]
    y: Saved[Tensor]  # in the order of the pairs
    gradient: Saved[Tensor]
    losses: Saved[list[float]]  # the latest of this start
    history: Saved[Tensor]
    best: Saved[Fitted]
    is_rough: Saved[bool]  # whether this start is still on the rough form of the stress
    active_axes: Saved[Tensor]  # those within the data's rank

    def __init__(
        self,
        mds: Any,
        problem: Problem,
        stress: Callable[[Pairs, torch.dtype], Stress],
        pair_type: torch.dtype | None = None,
    ) -> None:
        self.mds = mds
        self.problem = problem
        self.stress = stress
        self.device = problem.device
        self.dtype = working_type(problem)
        self.weights = problem.side.get("weights")
        self.space = problem.space.as_type(pair_type or self.dtype)
        self._use_pairs(count_offsets(mds, problem))
        usual_starts = max(1, min(64, 10**6 // self.space.n**2)) if isinstance(mds.init, str) else 1
        self.starts = usual_starts if mds.n_init == "auto" else mds.n_init
        self.start = 0
        self.iteration = 0
        self.losses = []
        self.best = {}
        self.is_rough = False

    def upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = {"is_rough": False} | state
        if version > 1:
            return state
        # Version 1 halved the pairs until they fitted in memory. Only the right ones give its saved loss.
        y, loss = (
            (state["y"], state["losses"][-1])
            if state["losses"]
            else (state["best"]["y"], state["best"]["loss"])
        )
        while self.offset_count > FEWEST_OFFSETS:
            if math.isclose(self.objective(y)[0], loss, rel_tol=1e-5, abs_tol=1e-10):
                break
            self._use_pairs(max(FEWEST_OFFSETS, self.offset_count // 2))
        return {"offset_count": self.offset_count, "active_axes": state.pop("live")} | state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.offset_count != self.pairs.offset_count:
            self._use_pairs(self.offset_count)

    def _use_pairs(self, offset_count: int) -> None:
        space = self.space
        problem = self.problem
        n = self.space.n
        self.offset_count = offset_count
        self.sampled = offset_count < n // 2
        rows = torch.arange(n, device=self.device)
        order = (
            RandomStream(problem.seed, Purpose.PAIR_ORDER).subset(n, n, self.device) if self.sampled else rows
        )
        self._draw_pairs(order, offset_count, Purpose.FITTED_PAIRS)
        self.pairs.check_connected()
        # Duplicate rows share a point, unless the user's weights may tell them apart.
        self.originals = rows
        if self.weights is None or self.objective.sammon:
            gap = 1e-2 * problem.learned["same_row_gap_"]
            originals = self.pairs.with_near_duplicates(first_duplicates(problem), space, gap)
            self.originals = order.argsort()[originals[order]]
        _, self.group, self.group_sizes = self.originals.unique(return_inverse=True, return_counts=True)
        self.by_group = self.group.argsort(stable=True)
        self._has_duplicates = len(self.group_sizes) < n
        self.step_sizes = self._share_among_duplicates(self.objective.step_sizes).repeat(
            1, self.mds.n_components
        )

    def step(self) -> None:
        if not self.losses:
            if (start := self._next_start()) is None:
                self.done = True
                return
            self.y = start[self.originals]
            self.is_rough = self.objective.has_rough_form
            first, self.gradient = self._evaluate(self.y)
            self.losses = [float(first)]
            self.history = no_history(self.y)
            self.iteration = 0
        for _ in range(max(1, min(50, 2**25 // (self.pairs.offset_count * self.space.n)))):
            converged = self.losses[-1] < EXACT or not self._descend() or self._has_settled()
            if converged or self.iteration >= self.mds.max_iter:
                self._end_start(converged)
                return

    def progress(self) -> dict[str, float]:
        loss = self.losses[-1] if self.losses else self.best["loss"]
        return {"start": self.start, "iteration": self.iteration, "stress": self.objective.reported(loss)}

    def result(self) -> Fitted:
        if not self.best["converged"]:
            warn_unconverged(type(self.mds).__name__, self.mds.max_iter)
        if self.sampled:  # the stress is measured on pairs that the fit did not use
            self._draw_pairs(self.pairs.order, min(self.offset_count, 256), Purpose.SCORED_PAIRS)
        y, loss, extras = self.objective.conclude(self.best["y"])
        y = y - y.mean(0)
        y = (y @ top_of_matrix(y.T @ y, y.shape[1])[1] * self.active_axes)[self.originals]
        embedding = y[self.pairs.order.argsort()] * self.space.unit
        return extras | {
            "embedding_": (embedding * leading_signs(embedding)).to(self.problem.rows.dtype),
            "stress_": y.new_tensor(self.objective.reported(loss)),
            "stress_is_estimate_": self.sampled,
            "approximation_": f"fitted to {2 * self.offset_count:,} random partners a row"
            if self.sampled
            else None,
            "anchors_": RandomStream(self.problem.seed, Purpose.PLACEMENT_ANCHORS)
            .subset(len(y), ANCHORS, self.device)
            .sort()
            .values,
            "n_iter_": max(1, self.best["iterations"]),
        }

    def _descend(self) -> bool:
        """One iteration. False if rounding leaves no step that lowers the stress."""
        move = search_direction(self.history, self.gradient, self.step_sizes)
        for _ in range(12):
            y = (self.y + move)[self.originals if self._has_duplicates else ...]
            value, gradient = self._evaluate(y)
            change = gradient - self.gradient
            loss, curvature = fetched(value, move.flatten() @ change.flatten())
            if loss < self.losses[-1]:
                self.history = extended(self.history, move, change) if curvature > 0 else self.history
                self.y = y
                self.gradient = gradient
                self.losses = [*self.losses[-WINDOW:], loss]
                self.iteration += 1
                return True
            move = 0.3 * move
        had_history = self.history.shape[1] > 0
        self.history = no_history(self.y)
        return had_history

    def _has_settled(self) -> bool:
        gain = (self.losses[0] - self.losses[-1]) / WINDOW
        return len(self.losses) > WINDOW and gain <= self.mds.tol * self.objective.settling_scale(
            self.losses[-1]
        )

    def _end_start(self, converged: bool) -> None:
        loss = rough_loss = self.losses[-1]
        if self.is_rough:
            self.is_rough = False
            value, self.gradient = self._evaluate(self.y)
            if (loss := float(value)) < rough_loss * (1 - ROUGHNESS) and converged:
                self.losses = [loss]
                return
        # A later start must be clearly better, or rounding would choose among equal maps.
        if not self.best or loss < self.best["loss"] * (1 - 1e-4):
            self.best = {"y": self.y, "loss": loss, "converged": converged, "iterations": self.iteration}
        self.start = self.start + 1
        self.losses = []
        self.done = self.start == self.starts or self.best["loss"] < 1e-12

    def _next_start(self) -> Tensor | None:
        """None if no start that is left shows any promise."""
        if self.start == 0:
            return self._first_start()[self.pairs.order]
        best = self.best["y"]
        if self.space.n > multi_start.MOST_ROWS or self.starts <= 2:
            return self._variation(best, self.start)
        # Later rounds vary the best of the earlier ones. The first map of each round is the one to beat.
        starts = self.objective.multi_start()
        numbers = range(self.start, self.starts)
        has_gained = False
        size = min(-(-len(numbers) // MULTI_START_ROUNDS), max(1, MULTI_START_CELLS // self.space.n**2))
        for first in range(0, len(numbers), size):
            variations = [self._variation(best, number) for number in numbers[first : first + size]]
            winner, found = starts.best_of(torch.stack([best, *variations]))
            if winner:
                best = found.to(best.dtype) * self.active_axes
                has_gained = True
        self.start = self.starts - 1
        return best if has_gained else None

    def _variation(self, best: Tensor, number: int) -> Tensor:
        # Fresh starts find other layouts; shaking the best one frees single points caught inside it.
        draws = RandomStream(self.problem.seed, Purpose.STRESS_STARTS, number)
        noise = draws.normal(*best.shape, like=best) * self.active_axes * column_medians(best.abs()).max()
        if 2 * number <= self.starts:
            return noise
        return best + noise * (0.1, 0.3, 0.6)[number % 3]

    def _first_start(self) -> Tensor:
        mds = self.mds
        space = self.space
        seed = self.problem.seed
        weights = self.weights
        if isinstance(mds.init, str):
            if weights is not None and isinstance(space, MatrixSpace):  # weight 0 means "do not trust"
                space = MatrixSpace(space.rows.where(weights > 0, torch.nan).fill_diagonal_(0), space.unit)
            start = classical_start(space, mds.n_components, seed, self.problem.shard)
            warn_of_rank(int(start.any(0).sum()), mds.n_components)
            if mds.init == "random":
                start = RandomStream(seed, Purpose.STRESS_STARTS).normal(
                    *start.shape, like=start
                ) * start.std(0)
        else:
            start = given_start(mds.init, self.problem, mds.n_components)
            start = start - start.mean(0)
            typical = space.to_rows(space.rows[:: max(1, space.n // 15)]).square().nanmean()
            start = start * math.sqrt(float(typical) / 2 / float(start.var(0).sum()))
        self.active_axes = start.any(0)
        return start - column_medians(start)

    def _evaluate(self, y: Tensor) -> tuple[Tensor, Tensor]:
        loss, gradient = self.objective.rough(y) if self.is_rough else self.objective(y)
        return loss, self._share_among_duplicates(gradient)

    def _share_among_duplicates(self, values: Tensor) -> Tensor:
        if not self._has_duplicates:
            return values
        return torch.segment_reduce(values[self.by_group], "mean", lengths=self.group_sizes, unsafe=True)[
            self.group
        ]

    def _draw_pairs(self, order: Tensor, offset_count: int, purpose: Purpose) -> None:
        problem = self.problem
        for name in ("pairs", "objective"):  # their memory may be needed
            vars(self).pop(name, None)
        offsets = (
            RandomStream(problem.seed, purpose)
            .subset(len(order) // 2, offset_count, self.device)
            .sort()
            .values
            + 1
        )
        keep = has_room_for_pairs(self.mds, self.space, problem, offset_count)
        self.pairs = Pairs(self.space, self.weights, order, offsets, keep, problem.shard)
        self.objective = self.stress(self.pairs, self.dtype)
