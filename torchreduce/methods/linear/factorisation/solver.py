"""Alternating descent with extrapolation, for all the starts of an NMF at once."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.core.solver import Fitted, Problem, Saved, Solver, warn_unconverged
from torchreduce.inputs.parameters import warn_of_rank
from torchreduce.methods.linear.factorisation.cells import KEPT_CELLS, SPARSE_BYTES, Cells
from torchreduce.methods.linear.factorisation.divergences import DIVERGENCES, Divergence
from torchreduce.methods.linear.factorisation.dominance import (
    detail_share,
    grow,
    heaviest_rows_share,
    name_dominant_part,
)
from torchreduce.methods.linear.factorisation.penalty import Penalty
from torchreduce.methods.linear.factorisation.race import WINDOW, best_start, settled_starts
from torchreduce.methods.linear.factorisation.scale import rank_of, scale_of
from torchreduce.ops.rows import TensorRows
from torchreduce.runtime.devices import CPU, sent
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import GPU_TILE_CELLS

WARM_UP_TOLERANCE = 0.1
WARM_UP_ROWS_PER_COMPONENT = 200
LONGER_GPU_TILES = 8
# The share of the sum of squares that a dominant part leaves to the rest of the data. Below the first,
# a loss must be summed cell by cell. Below the second, the rest cannot be fitted.
FINE_DETAIL = 1e-8
FINEST_DETAIL = 1e-20


class NMFSolver(Solver):
    """Large data is first fitted on a sample of its rows, and only the best start goes on from there.

    The losses and the momentum are on the host, which decides the next pass after one wait for a GPU.
    """

    version = 2
    warming_up: Saved[bool]
    use_float64: Saved[bool]
    is_dominated: Saved[bool | None]  # by an offset or outliers; None until that is looked into
    iteration: Saved[int]
    left: Saved[Tensor]
    right: Saved[Tensor]
    left_ahead: Saved[Tensor]
    right_ahead: Saved[Tensor]
    momentum: Saved[Tensor]
    losses: Saved[list[Tensor]]

    def __init__(self, nmf: Any, problem: Problem, keep_every_start: bool = False) -> None:
        self.nmf = nmf
        self.keep_every_start = keep_every_start
        self.problem = problem
        self.device = problem.device
        self.shard = problem.shard
        x = problem.rows
        self.n, self.p = x.shape
        self.starts = max(1, min(10, 2**21 // (self.n * self.p))) if nmf.n_init == "auto" else nmf.n_init
        # Several starts are compared in float32, and the best is finished in the data's own precision.
        self.ends_in_float64 = x.dtype == torch.float64 and not keep_every_start
        self.use_float64 = self.n * self.p <= 2**14 or (self.ends_in_float64 and self.starts == 1)
        self.unit, self.mean = scale_of(x, self.shard)
        self._require_memory(8 * 4 * nmf.n_components * (self.p + min(self.n, 2**16)))  # the rank's sketch
        self.rank = rank_of(x, nmf.n_components, self.unit, problem.seed, self.device)
        self.k = max(1, self.rank)
        sample = max(2000, WARM_UP_ROWS_PER_COMPONENT * self.k)
        self.sample = sample if self.n > 4 * sample and not keep_every_start and self._is_even() else 0
        self.warming_up = self.sample > 0
        rows = self.starts * ((self.sample or self.n) + self.p) + self.n
        self._require_memory(8 * self.dtype.itemsize * self.k * rows)
        self.iteration = -1
        self.is_dominated = None
        self.tolerance = min(max(1e-7, 1e-11 * self.n * self.p), 5e-5) if nmf.tol == "auto" else nmf.tol
        self._stage: tuple[bool, Cells, Divergence, float] | None = None

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.use_float64 else torch.float32

    def upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"use_float64": state.pop("wide")} | state

    def step(self) -> None:
        if self.iteration < 0:
            self._begin()
        _, cells, divergence, offset = self._present_stage()
        work = self._rows() * self.p * len(self.right)
        for _ in range(max(1, min(20, 2**25 // work))):
            self._advance(divergence, *self._sweep_unsettled(cells, divergence, offset))
            if self.is_dominated is None and self.losses[-1].min() < divergence.close_fit * self._size():
                self._regrow_if_dominated()
                if self.is_dominated:
                    return
            if self._settled().all() or self.iteration >= self.nmf.max_iter:
                self._end_stage()
                return

    def progress(self) -> dict[str, float]:
        return {"iteration": self.iteration} | ({"loss": float(self._losses().min())} if self.losses else {})

    def result(self) -> Fitted:
        if not self._settled()[best := self._best_start()]:
            warn_unconverged("NMF", self.nmf.max_iter)
        warn_of_rank(self.rank, self.nmf.n_components)
        left, right = self.left[best].double(), self.right[best].double()
        right = right.where(right > 4 * self._present_stage()[2].floor, 0) * (self.rank > 0)
        right = right * (self.shard.sum(left.sum(0)) > 0)
        shares = self.shard.sum(left.sum(0)) * right.sum(0)
        basis = torch.nn.functional.pad(
            right[:, shares.argsort(descending=True)], (0, self.nmf.n_components - self.k)
        )
        sums = basis.sum(0)
        return {
            "components_": (basis / sums.where(sums > 0, 1)).T.to(self.problem.rows.dtype),
            "component_sums_": sums,
            "loss_": self._losses()[best],
            "n_iter_": self.iteration,
            "solve_": {
                "loss": self.nmf.loss,
                "wide": self.use_float64,  # its name in saved models
                "unit": self.unit,
                "level": self._level(),
                "penalty": tuple(self._penalty(self.p)),
            },
        }

    def state_dict(self) -> dict[str, Any]:
        """With every process's rows, so that any number of processes can resume."""
        state = super().state_dict()
        n = self._rows()
        for name in ("left", "left_ahead"):
            state[name] = self.shard.gather(state[name].transpose(0, 1), n).transpose(0, 1)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.momentum = self.momentum.cpu()
        self.losses = [loss.cpu() for loss in self.losses]
        own = self.shard.share(self.left.shape[1])
        self.left = self.left[:, own].contiguous()
        self.left_ahead = self.left_ahead[:, own].contiguous()

    def coefficient_shares(self) -> Tensor:
        """Every start's coefficients, (starts, n, k), for basis vectors that sum to 1."""
        return self.left * self.right.sum(1, keepdim=True)

    def _sweep_unsettled(self, cells: Cells, divergence: Divergence, offset: float) -> tuple[Tensor, ...]:
        is_race = self.losses and len(self.right) > 1
        busy = torch.from_numpy(np.flatnonzero(~self._settled())) if is_race else None
        everyone = busy is None or len(busy) == len(self.right)
        ahead = self.left_ahead, self.right_ahead
        if busy is not None and not everyone:
            chosen = sent(busy, self.device)
            ahead = ahead[0][chosen], ahead[1][chosen]
        left, right, loss = divergence.sweep(cells, *ahead)
        if self._detail() < 1:
            loss = divergence.exact_loss(cells, left, right)
            offset = 0
        loss = (loss + divergence.penalties(left, right)).cpu() + offset
        if busy is None or everyone:
            return left, right, loss
        return (
            self.left.index_copy(0, chosen, left),
            self.right.index_copy(0, chosen, right),
            self.losses[-1].index_copy(0, busy, loss),
        )

    def _advance(self, divergence: Divergence, left: Tensor, right: Tensor, loss: Tensor) -> None:
        """Look further ahead while the loss falls, and not at all just after it has risen."""
        fell = (loss <= self.losses[-1] if self.losses else loss.isfinite()).numpy()[:, None, None]
        before = self.momentum.numpy()
        momentum = sent(torch.from_numpy(before * fell * bool(self.losses)), self.device)
        self.momentum = torch.from_numpy(np.where(fell, 1 - 0.9 * (1 - before), 0.7 * before))
        self.left_ahead = divergence.extrapolate(left, self.left, momentum)
        self.right_ahead = divergence.extrapolate(right, self.right, momentum)
        self.left = left
        self.right = right
        self.losses = [*self.losses[-WINDOW:], loss]
        self.iteration += 1

    def _best_start(self) -> int:
        return best_start(self.losses[-1].numpy(), self._size() * self._detail())

    def _settled(self) -> np.ndarray:
        # Passes over a sample are cheap, so a slow stretch is best crossed there.
        tolerance = self.tolerance * (WARM_UP_TOLERANCE if self.warming_up else 1)
        recent, size = torch.stack(self.losses).numpy(), self._size() * self._detail()
        return settled_starts(recent, size, tolerance, self.use_float64, not self.keep_every_start)

    def _begin(self) -> None:
        self._start_from(
            *(factor * self._level() for factor in self._random_factors(self.starts, self.dtype))
        )

    def _random_factors(self, starts: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        n = self._rows()
        like = torch.empty(0, dtype=dtype, device=self.device)
        draws = [RandomStream(self.problem.seed, Purpose.NMF_STARTS, start) for start in range(starts)]
        right = torch.stack([draw.uniform(self.p, self.k, like=like) for draw in draws])
        left = torch.stack([draw.uniform(n, self.k, like=like)[self.shard.share(n)] for draw in draws])
        return 0.01 + 2 * left, 0.01 + 2 * right

    def _regrow_if_dominated(self) -> None:
        starts = self._random_factors(len(self.right), torch.float64)
        grown = grow(self._cells(torch.float64), *starts, self._rows(), self.shard)
        self.is_dominated = grown is not None
        if not grown:
            return
        if 0 < self._detail_share < FINEST_DETAIL:
            part = name_dominant_part(self.problem.rows)
            raise ValueError(
                f"{part} is over {FINEST_DETAIL**-0.5:.0e} times larger than the rest of the data, which NMF "
                "then cannot fit. Rescale it or leave it out."
            )
        self._restart_in_float64(*grown)

    def _detail(self) -> float:
        """The share of the data's size that is left beside a dominant part, if that is tiny; else 1."""
        return self._detail_share if self.is_dominated and 0 < self._detail_share < FINE_DETAIL else 1.0

    @functools.cached_property
    def _detail_share(self) -> float:
        return detail_share(self.problem.rows, self.k, self.problem.seed)

    def _restart_in_float64(self, left: Tensor, right: Tensor) -> None:
        self.use_float64 = True
        self._stage = None
        self._start_from(left.double(), right.double())

    def _end_stage(self) -> None:
        if not self.warming_up:
            too_close_for_float32 = not self.use_float64 and self.losses[-1].min() <= 1e-3 * self._size()
            if too_close_for_float32 and self.iteration < self.nmf.max_iter:
                self._restart_in_float64(self.left, self.right)
            elif self.ends_in_float64 and not self.use_float64:
                best = self._best_start()
                taken = self.iteration
                self._restart_in_float64(self.left[best, None], self.right[best, None])
                self.iteration = min(taken, self.nmf.max_iter - 1)
            else:
                self.done = True
            return
        best = int(self.losses[-1].argmin())
        typical = self.shard.sum(self.left[best].sum(0)) / self.sample
        own = self.shard.share(self.n)
        self.warming_up = False
        # A column that the sample happened to lack must be able to grow.
        right = self.right[best : best + 1].clamp_min(1e-4 * self._level())
        left = typical.repeat(1, own.stop - own.start, 1)
        _, cells, divergence, _ = self._present_stage()
        self._start_from(divergence.settle_left(cells, left, right, fully=bool(self.is_dominated)), right)

    def _start_from(self, left: Tensor, right: Tensor) -> None:
        self.left = left
        self.right = right
        self.left_ahead = left
        self.right_ahead = right
        self.momentum = right.new_full((len(right), 1, 1), 0.5, device=CPU)
        self.losses = []
        self.iteration = 0

    def _present_stage(self) -> tuple[bool, Cells, Divergence, float]:
        if self._stage is None or self._stage[0] != self.warming_up:
            cells = self._cells(self.dtype)
            n = self._rows()
            divergence = DIVERGENCES[self.nmf.loss](
                self._penalty(self.p), self._penalty(n), self._level(), self.shard
            )
            offset = sum(
                (divergence.offset(tile) for _, tile in cells),
                torch.zeros((), dtype=torch.float64, device=self.device),
            )
            self._stage = self.warming_up, cells, divergence, float(self.shard.sum(offset))
        return self._stage

    def _cells(self, dtype: torch.dtype) -> Cells:
        """This process's rows of the present stage."""
        x = self.problem.rows
        n = self._rows()
        if self.warming_up:
            chosen = RandomStream(self.problem.seed, Purpose.NMF_WARM_UP).subset(self.n, n, x.device)
            x = TensorRows(x.take(chosen.sort().values))
        batch = self.starts if self.warming_up or not self.sample else 1
        # KL predicts every cell for every start; Frobenius needs only the factors, so its tiles are longer.
        longer = 2 if self.device == CPU or x.is_sparse else LONGER_GPU_TILES
        width = batch * self.p if self.nmf.loss == "kl" else max(self.p // longer, batch * self.k)
        return Cells(x.subset(self.shard.share(n)), width, dtype, self.unit, self.shard, self.device)

    def _is_even(self) -> bool:
        """Whether a sample can stand for the rows: not if one of them may need a component to itself."""
        cells = Cells(self.problem.own_rows, 4 * self.p, self.dtype, self.unit, self.shard, self.device)
        return heaviest_rows_share(cells, self.shard) < 0.1 / self.k

    def _require_memory(self, needed: int) -> None:
        x, cells = self.problem.rows, self.problem.rows.stored_cells
        if self.device == CPU:  # KL keeps small dense data in strips, both ways round
            tiles = (
                SPARSE_BYTES * cells if x.is_sparse else 8 * min(cells, KEPT_CELLS) * (self.nmf.loss == "kl")
            )
        else:
            tiles = min(cells, LONGER_GPU_TILES * GPU_TILE_CELLS) * (
                SPARSE_BYTES if x.is_sparse else 4 * x.dtype.itemsize + 8
            )
        require_memory(needed + tiles, self.device, "NMF", "Use fewer starts or components.")

    def _rows(self) -> int:
        return self.sample if self.warming_up else self.n

    def _level(self) -> float:
        """The entry of two flat factors whose product is the mean."""
        return math.sqrt(self.mean / self.k)

    def _penalty(self, count: int) -> Penalty:
        """The penalties are stated for data of mean 1, and for each cell of the data."""
        scale = count * self.mean ** (2 if self.nmf.loss == "frobenius" else 1)
        return Penalty(
            float(self.nmf.l1) * scale / math.sqrt(self.mean), float(self.nmf.l2) * scale / self.mean
        )

    def _size(self) -> float:
        return abs(self._present_stage()[3])

    def _losses(self) -> Tensor:
        """In the data's units."""
        return self.losses[-1].clamp_min(0) * self.unit ** (2 if self.nmf.loss == "frobenius" else 1)
