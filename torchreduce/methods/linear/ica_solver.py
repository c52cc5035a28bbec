"""The search for ICA's rotation."""

import functools
import math
from typing import Any, NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from torchreduce.core.solver import Fitted, Problem, Saved, Solver, warn_unconverged
from torchreduce.exceptions import GaussianSourcesWarning
from torchreduce.methods.linear.projection import project
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.contrasts import CONTRASTS, contrast_sums
from torchreduce.ops.algebra.eigen import leading_signs
from torchreduce.ops.algebra.principal_axes import principal_axes
from torchreduce.ops.algebra.quasi_newton import MEMORY, remember, search_direction
from torchreduce.runtime.devices import CPU, sent
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import joined
from torchreduce.runtime.warning import warn

ITERATIONS_PER_STEP = 10  # the curvature is estimated once in each step
WARM_UP_ROWS_PER_SOURCE = 200
WIDEST_RANGE = 1e12  # of the variances that are whitened; past it, the channels must be in different units
LEAST_STEP_SHARE = 2**-7


class _Search(NamedTuple):
    rotations: Tensor
    history: Tensor
    step_shares: Tensor
    settled_at: Tensor


class _Slope(NamedTuple):
    """For each start."""

    excess: Tensor  # each source's contrast less a Gaussian's, called c
    signs: Tensor  # the sign that each c has in the objective
    gradient: Tensor  # of -Σ|c|, as a skew-symmetric matrix
    step_sizes: Tensor  # one over the curvature of the turn in each plane of two sources, if asked for


class ICASolver(Solver):
    """Preconditioned L-BFGS on rotations, after Picard-O.

    A source cannot climb from weakly sub-Gaussian to strongly super-Gaussian, or back, since |c| is 0
    between them. So every other start warms up by pushing all its sources towards the kind that
    prevails. Large data warms up on a sample of its rows. The starts run together, as one batch.

    The search is on small matrices, and stays on the host. A GPU holds the whitened rows, and sums over them.
    """

    version = 4
    mean: Saved[Tensor]
    scale: Saved[Tensor]  # what each channel is divided by before the leading axes are found
    whitening: Saved[Tensor]  # (k, p)
    warming_up: Saved[bool]
    iteration: Saved[int]  # of this stage
    found: Saved[list[Fitted]]  # the starts that have ended
    # Each of these has an entry for each start that has not:
    rotations: Saved[Tensor]
    history: Saved[Tensor]
    kinds: Saved[Tensor]  # the sign of c that a warm-up pushes all sources towards, or 0
    step_shares: Saved[Tensor]  # the share of the proposed move that is tried next
    settled_at: Saved[Tensor]  # the iteration, or -1

    def __init__(self, ica: Any, problem: Problem) -> None:
        self.ica = ica
        self.problem = problem
        self.device = CPU
        self.n = len(problem.rows)
        self.k = ica.n_components
        needed = (problem.rows.dtype.itemsize + 4) * self.n * self.k / problem.shard.world
        require_memory(needed, problem.device, "ICA", "Use fewer rows or components.")
        self.gaussian, self.gaussian_deviation = CONTRASTS[ica.contrast].of_gaussian()
        self.starts = max(1, min(10, 10**6 // (self.n * self.k))) if ica.n_init == "auto" else ica.n_init
        self.found = []
        self.iteration = -1
        self.scale = torch.ones(problem.rows.shape[1], dtype=torch.float64, device=self.device)
        self.warming_up = False

    def upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 3:
            return {"step_shares": state.pop("reach")} | state
        # Versions 1 and 2 ran one start at a time. The one under way joins those that had not begun.
        self.mean = state["mean"]
        self.whitening = state["whitening"]
        self.found = state["found"]
        rotation, kind = state.pop("rotation"), state.pop("kind")
        if state["done"]:
            self._begin_stage(rotation[None], warming_up=False)
        else:
            self._draw_starts()
            self.rotations[0], self.kinds[0] = rotation, kind
        names = ("warming_up", "iteration", "rotations", "history", "kinds", "step_shares", "settled_at")
        return {"scale": self.scale} | state | {name: getattr(self, name) for name in names}

    def step(self) -> None:
        if self.iteration < 0:
            self._whiten()
            self._draw_starts()
            return
        busy = (self.settled_at < 0).nonzero()[:, 0]
        search = _Search(
            self.rotations[busy], self.history[busy], self.step_shares[busy], self.settled_at[busy]
        )
        rotations, history, step_shares, settled_at = self._climb(search, self.kinds[busy, None])
        self.rotations[busy], self.history[busy] = rotations, history
        self.step_shares[busy], self.settled_at[busy] = step_shares, settled_at
        if (self.settled_at >= 0).all() or self.iteration >= self.ica.max_iter:
            self._end_stage()

    def progress(self) -> dict[str, float]:
        contrasts = self._evaluate(self.rotations, self.kinds[:, None]).excess.abs().sum(1)
        return {"iteration": self.iteration, "contrast": float(contrasts.max())}

    def result(self) -> Fitted:
        top = max(float(start["excess"].abs().sum()) for start in self.found)
        best = next(start for start in self.found if start["excess"].abs().sum() >= top * (1 - 1e-6))
        if not best["converged"]:
            warn_unconverged("ICA", self.ica.max_iter)
        sizes, order = best["excess"].abs().sort(descending=True, stable=True)
        rotation = best["rotation"][order]
        scaled = self.whitening * self.scale  # its rows are orthogonal
        mixing = (scaled / scaled.square().sum(1, keepdim=True) * self.scale).T @ rotation.T
        signs = leading_signs(mixing)
        dtype = self.problem.rows.dtype
        matches = [
            _matched_correlations(rotation, start["rotation"]) for start in self.found if start is not best
        ]
        return {
            "components_": (signs[:, None] * rotation @ self.whitening).to(dtype),
            "mixing_": (mixing * signs).to(dtype),
            "mean_": self.mean,
            "scale_": self.scale,
            "negentropy_": sizes.square(),
            "stability_": torch.stack(matches).mean(0) if matches else torch.full_like(sizes, torch.nan),
            "identifiable_": self._identifiable(sizes),
            "n_iter_": max(1, best["iterations"]),
        }

    def _whiten(self) -> None:
        data = Centred(self.problem.rows, False, self.problem.shard, self.problem.device)
        axes = principal_axes(data, self.k, seed=self.problem.seed)
        if axes.variances[-1] * WIDEST_RANGE < axes.variances[0]:  # the channels are in different units
            data = Centred(self.problem.rows, True, self.problem.shard, self.problem.device)
            axes = principal_axes(data, self.k, seed=self.problem.seed)
            self.scale = data.deviation.where(data.deviation > 0, 1).cpu()
        if axes.rank < self.k:
            raise ValueError(
                f"The data has rank {axes.rank}, so it holds at most {axes.rank} independent sources; "
                f"n_components is {self.k}."
            )
        self.mean = data.mean.cpu()
        gains = (axes.variances * (1 - 1 / self.n)).rsqrt()[:, None]
        self.whitening = (axes.directions * gains).cpu() / self.scale

    def _draw_starts(self) -> None:
        numbers = range(len(self.found), self.starts)
        draws = (RandomStream(self.problem.seed, Purpose.ICA_STARTS, number) for number in numbers)
        noise = torch.stack([draw.normal(self.k, self.k, like=self.mean) for draw in draws])
        self._begin_stage(torch.linalg.qr(noise).Q.contiguous(), warming_up=True)
        even = slice(len(self.found) % 2, None, 2)
        self.kinds[even] = self._evaluate(self.rotations, self.kinds[:, None]).excess.sum(1).sign()[even]

    def _begin_stage(self, rotations: Tensor, warming_up: bool) -> None:
        self.rotations = rotations
        self.warming_up = warming_up
        self.iteration = 0
        self.history = rotations.new_zeros(len(rotations), 2, MEMORY, self.k**2)
        self.kinds, self.step_shares = rotations.new_zeros(len(rotations)), rotations.new_ones(len(rotations))
        self.settled_at = torch.full_like(self.kinds, -1, dtype=torch.int64)

    def _end_stage(self) -> None:
        if self.warming_up:
            self._begin_stage(self.rotations, warming_up=False)
            return
        excesses = self._evaluate(self.rotations, self.kinds[:, None]).excess
        ended = [
            {
                "rotation": rotation,
                "excess": excess,
                "converged": at >= 0,
                "iterations": at if at >= 0 else self.iteration,
            }
            for rotation, excess, at in zip(self.rotations, excesses, self.settled_at.tolist(), strict=True)
        ]
        self.done = True
        self.found = self.found + ended

    @torch.inference_mode()  # on small tensors, autograd's records would take a quarter of the time
    def _climb(self, search: _Search, kinds: Tensor) -> _Search:
        """Some iterations with one estimate of the curvature. Each tries one move for every start."""
        rotations, history, step_shares, settled_at = search
        here = self._evaluate(rotations, kinds, with_curvature=True)
        tolerance = max(self.ica.tol, 1e-3 * self.warming_up)
        step_sizes = here.step_sizes
        identity = torch.eye(self.k, dtype=rotations.dtype, device=self.device)
        for _ in range(ITERATIONS_PER_STEP):
            is_level = here.gradient.abs().amax((1, 2)) <= tolerance
            settled_at = settled_at.where((settled_at >= 0) | ~is_level, self.iteration)
            if not (is_busy := settled_at < 0).any() or self.iteration >= self.ica.max_iter:
                break
            self.iteration += 1
            direction = search_direction(history, here.gradient, step_sizes, rescale=False)
            length = 2 * direction.abs().amax((1, 2)).clamp_min(1)
            move = (direction - direction.mT) * (step_shares / length)[:, None, None]
            # Cayley's transform of a skew-symmetric matrix is a rotation.
            tried = torch.linalg.solve_ex(
                identity - move / 2, rotations.baddbmm(move, rotations, alpha=0.5)
            ).result
            there = self._evaluate(tried, kinds)
            gain = (there.signs * there.excess - here.signs * here.excess).sum(1)
            # A gain that is lost in rounding is estimated from the gradients before and after the move.
            gain = gain.where(gain.abs() > 1e-5, -((here.gradient + there.gradient) * move).sum((1, 2)))
            is_better = (gain > 0) & is_busy
            is_stuck = ~is_better & is_busy & (step_shares < LEAST_STEP_SHARE)
            is_stale = is_stuck | (is_better & (there.signs != here.signs).any(1))
            history = remember(history, move * is_better[:, None, None], there.gradient - here.gradient)
            if is_stale.any():
                settled_at = settled_at.where(~is_stuck | history.flatten(1).any(1), self.iteration)
                history = history * ~is_stale[:, None, None, None]
            step_shares = (step_shares / 2).where(~(is_better | is_stuck), 1)
            rotations = tried.where(is_better[:, None, None], rotations)
            excess, signs = (
                new.where(is_better[:, None], old) for new, old in zip(there[:2], here[:2], strict=True)
            )
            here = _Slope(
                excess, signs, there.gradient.where(is_better[:, None, None], here.gradient), step_sizes
            )
        return _Search(rotations, history, step_shares, settled_at)

    def _evaluate(self, rotations: Tensor, kinds: Tensor, with_curvature: bool = False) -> _Slope:
        white, n = self._whitened()
        k = self.k
        sums = contrast_sums(
            white,
            sent(rotations.flatten(0, 1).to(white.dtype), white.device),
            self.ica.contrast,
            k * with_curvature,
        )
        means = (self.problem.shard.sum(sums).cpu() / n).view(len(rotations), k, -1)
        excess = means[..., 0] - self.gaussian
        moments = means[..., 1 : k + 1] @ rotations.mT
        signs = kinds.where(kinds != 0, excess.sign())
        pulls = signs[..., None] * moments
        step_sizes = means[..., k + 1 :]
        if with_curvature:
            bends = pulls.diagonal(dim1=1, dim2=2)[..., None] - signs[..., None] * means[..., k + 1 :]
            step_sizes = 1 / (bends + bends.mT).abs().clamp_min(1e-2)
        return _Slope(excess, signs, pulls.mT - pulls, step_sizes)

    def _whitened(self) -> tuple[Tensor, int]:
        """This process's whitened rows for the present stage, and the count over all processes."""
        count = max(5000, WARM_UP_ROWS_PER_SOURCE * self.k)
        if not self.warming_up:
            return self._white_rows, self.n
        return self._white_sample if self.n > 3 * count else (self._white_rows.float(), self.n)

    @functools.cached_property
    def _white_rows(self) -> Tensor:
        own = self.problem.own_rows
        dtype = own.dtype if self.n * self.k > 10**6 or self.ica.tol >= 1e-6 else torch.float64
        device = self.problem.device
        mean, whitening = self.mean.to(device), self.whitening.to(device)
        if len(own) == 0:
            return torch.empty(0, self.k, dtype=dtype, device=device)
        return joined(
            (project(tile.to(dtype), mean, whitening) for tile in own.tiles(own.shape[1], device)), len(own)
        )

    @functools.cached_property
    def _white_sample(self) -> tuple[Tensor, int]:
        """Whitened again, or the search would chase the sample's own chance variances."""
        count = max(5000, WARM_UP_ROWS_PER_SOURCE * self.k)
        shard = self.problem.shard
        rows = (
            RandomStream(self.problem.seed, Purpose.ICA_WARM_UP).subset(self.n, count, self.problem.device)
            - shard.share(self.n).start
        )
        sample = self._white_rows[rows[(rows >= 0) & (rows < len(self._white_rows))]].double()
        sample = sample - shard.sum(sample.sum(0)) / count
        variances, axes = torch.linalg.eigh(shard.sum(sample.T @ sample) / count)
        return (sample @ (axes * variances.clamp_min(0.1).rsqrt()) @ axes.T).float(), count

    def _identifiable(self, sizes: Tensor) -> Tensor:
        # A search of k Gaussian dimensions finds about this much contrast by chance alone.
        chance = (2 + 2 * math.sqrt(self.k)) * self.gaussian_deviation / math.sqrt(self.n)
        gaussian = sizes < chance
        if gaussian.sum() < 2:  # a single Gaussian source is fixed by the others
            return torch.ones_like(gaussian)
        warn(
            f"The last {int(gaussian.sum())} of the {self.k} sources are too near Gaussian to be identified "
            f"from {self.n} rows: any rotation of them fits as well. See identifiable_.",
            GaussianSourcesWarning,
        )
        return ~gaussian


def _matched_correlations(rotation: Tensor, other: Tensor) -> Tensor:
    """Each source's absolute correlation with its partner, in the best one-to-one matching."""
    correlations = (rotation @ other.T).abs().clamp_max(1)
    partners = linear_sum_assignment(correlations.numpy(), maximize=True)[1]
    return correlations[:, partners].diagonal()
