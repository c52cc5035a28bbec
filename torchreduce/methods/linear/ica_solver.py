"""The search for ICA's rotation."""

import functools
import math
from typing import Any

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from torchreduce.core.solver import Fitted, Problem, Saved, Solver, warn_unconverged
from torchreduce.exceptions import GaussianSourcesWarning
from torchreduce.methods.linear.projection import project
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.contrasts import CONTRASTS, contrast_terms
from torchreduce.ops.algebra.eigen import leading_signs
from torchreduce.ops.algebra.matrices import take_rows
from torchreduce.ops.algebra.principal_axes import principal_axes
from torchreduce.ops.algebra.quasi_newton import no_history, remember, search_direction
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import row_tiles, tiles_of
from torchreduce.runtime.warning import warn

ITERATIONS_PER_STEP = 10  # and between estimates of the curvature
WARM_UP_ROWS_PER_SOURCE = 200
WIDEST_RANGE = 1e12  # of the variances that are whitened; past it, the channels must be in different units


class ICASolver(Solver):
    """Preconditioned L-BFGS on rotations, after Picard-O.

    A source cannot climb from weakly sub-Gaussian to strongly super-Gaussian, or back, since |c| is 0
    between them. So every other start warms up by pushing all its sources towards the kind that
    prevails. Large data warms up on a sample of its rows.
    """

    version = 2
    mean: Saved[Tensor]
    scale: Saved[Tensor]  # what each channel is divided by before the leading axes are found
    whitening: Saved[Tensor]  # (k, p)
    rotation: Saved[Tensor]
    history: Saved[Tensor]
    warming_up: Saved[bool]
    kind: Saved[float]  # the sign of c that a warm-up pushes all sources towards, or 0
    iteration: Saved[int]
    found: Saved[list[Fitted]]  # the starts that have ended

    def __init__(self, ica: Any, problem: Problem) -> None:
        self.ica, self.problem, self.device = ica, problem, problem.x.device
        self.n, self.k = problem.x.shape[0], ica.n_components
        self.gaussian, self.gaussian_deviation = CONTRASTS[ica.contrast].of_gaussian()
        self.starts = max(1, min(10, 10**6 // (self.n * self.k))) if ica.n_init == "auto" else ica.n_init
        self.found, self.iteration = [], -1
        self.scale = torch.ones(problem.x.shape[1], dtype=torch.float64, device=self.device)
        self.warming_up, self.kind = False, 0.0

    def upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"scale": self.scale} | state

    def step(self) -> None:
        if self.iteration < 0:
            self._whiten()
            self._restart()
            return
        excess, gradient = self._evaluate(self.rotation)
        step_sizes, tolerance = self._step_sizes(excess), max(self.ica.tol, 1e-3 * self.warming_up)
        for _ in range(ITERATIONS_PER_STEP):
            settled = bool(gradient.abs().max() <= tolerance)
            if not settled and self.iteration < self.ica.max_iter:
                self.iteration += 1
                excess, gradient, settled = self._ascend(excess, gradient, step_sizes)
            if settled or self.iteration >= self.ica.max_iter:
                self._end_stage(excess, settled)
                return

    def progress(self) -> dict[str, float]:
        excess = self.found[-1]["excess"] if self.done else self._evaluate(self.rotation)[0]
        return {"start": len(self.found), "iteration": self.iteration, "contrast": float(excess.abs().sum())}

    def result(self) -> Fitted:
        top = max(float(start["excess"].abs().sum()) for start in self.found)
        best = next(start for start in self.found if start["excess"].abs().sum() >= top * (1 - 1e-6))
        if not best["converged"]:
            warn_unconverged("ICA", self.ica.max_iter)
        sizes, order = best["excess"].abs().sort(descending=True, stable=True)
        rotation = best["rotation"][order]
        scaled = self.whitening * self.scale  # its rows are orthogonal
        mixing = (scaled / scaled.square().sum(1, keepdim=True) * self.scale).T @ rotation.T
        signs, dtype = leading_signs(mixing), self.problem.x.dtype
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
        data = Centred(self.problem.x, shard=self.problem.shard)
        axes = principal_axes(data, self.k, seed=self.problem.seed)
        if axes.variances[-1] * WIDEST_RANGE < axes.variances[0]:  # as with tesla beside volts
            data = Centred(self.problem.x, standardize=True, shard=self.problem.shard)
            axes = principal_axes(data, self.k, seed=self.problem.seed)
            self.scale = data.deviation.where(data.deviation > 0, 1)
        if axes.rank < self.k:
            raise ValueError(
                f"The data has rank {axes.rank}, so it holds at most {axes.rank} independent sources; "
                f"n_components is {self.k}."
            )
        self.mean = data.mean
        self.whitening = axes.directions * (axes.variances * (1 - 1 / self.n)).rsqrt()[:, None] / self.scale

    def _restart(self) -> None:
        noise = RandomStream(self.problem.seed, Purpose.ICA_STARTS, len(self.found)).normal(
            self.k, self.k, like=self.mean
        )
        self.rotation = torch.linalg.qr(noise).Q.contiguous()
        self.history, self.iteration = no_history(self.rotation), 0
        self.warming_up, self.kind = True, 0.0
        if len(self.found) % 2 == 0:
            self.kind = float(self._evaluate(self.rotation)[0].sum().sign())

    def _end_stage(self, excess: Tensor, converged: bool) -> None:
        if self.warming_up:
            self.warming_up, self.kind = False, 0.0
            self.iteration, self.history = 0, no_history(self.rotation)
            return
        start = {
            "rotation": self.rotation,
            "excess": excess,
            "converged": converged,
            "iterations": self.iteration,
        }
        self.found = [*self.found, start]
        self.done = len(self.found) == self.starts
        if not self.done:
            self._restart()

    def _ascend(self, excess: Tensor, gradient: Tensor, step_sizes: Tensor) -> tuple[Tensor, Tensor, bool]:
        """One iteration, and whether rounding has left no way up."""
        direction = search_direction(self.history, gradient, step_sizes, rescale=False)
        direction = (direction - direction.T) / (2 * direction.abs().max().clamp_min(1))
        for attempt in range(8):
            move = direction / 2**attempt
            rotation = torch.linalg.matrix_exp(move) @ self.rotation
            new_excess, new_gradient = self._evaluate(rotation)
            gain = float(self._signs(new_excess) @ new_excess - self._signs(excess) @ excess)
            if abs(gain) < 1e-7:  # too small to see in the sums; the slopes at both ends still show it
                gain = -float(((gradient + new_gradient) * move).sum())
            if gain > 0:
                same_signs = torch.equal(self._signs(new_excess), self._signs(excess))
                self.history = (
                    remember(self.history, move, new_gradient - gradient) if same_signs else no_history(move)
                )
                self.rotation = rotation
                return new_excess, new_gradient, False
        stuck, self.history = self.history.shape[1] == 0, no_history(direction)
        return excess, gradient, stuck

    def _signs(self, excess: Tensor) -> Tensor:
        return torch.full_like(excess, self.kind) if self.kind else excess.sign()

    def _evaluate(self, rotation: Tensor) -> tuple[Tensor, Tensor]:
        """Each source's c, and the gradient of -Σ|c| as a skew-symmetric matrix."""
        white, n = self._whitened()
        sums = rotation.new_zeros(self.k + 1, self.k)
        for tile in row_tiles(len(white), 4 * self.k, self.device):
            values, slopes = contrast_terms(rotation.to(white.dtype) @ white[tile].T, self.ica.contrast)
            sums[0] += values
            sums[1:] += slopes @ white[tile]
        means = self.problem.shard.sum(sums) / n
        excess = means[0] - self.gaussian
        pulls = self._signs(excess)[:, None] * means[1:] @ rotation.T
        return excess, pulls.T - pulls

    def _step_sizes(self, excess: Tensor) -> Tensor:
        """One over the curvature of the turn in each plane of two sources."""
        (white, n), contrast = self._whitened(), CONTRASTS[self.ica.contrast]
        sums = self.rotation.new_zeros(self.k, self.k)
        for tile in row_tiles(len(white), 4 * self.k, self.device):
            y = self.rotation.to(white.dtype) @ white[tile].T
            slopes = contrast_terms(y, self.ica.contrast)[1]
            sums += (slopes * y).sum(1, keepdim=True) - contrast.curvature(y, slopes) @ y.square().T
        bends = self._signs(excess)[:, None] * self.problem.shard.sum(sums) / n
        return 1 / (bends + bends.T).abs().clamp_min(1e-2)

    def _whitened(self) -> tuple[Tensor, int]:
        """This process's whitened rows for the present stage, and the count over all processes."""
        count = max(5000, WARM_UP_ROWS_PER_SOURCE * self.k)
        return self._white_sample if self.warming_up and self.n > 3 * count else (self._white_rows, self.n)

    @functools.cached_property
    def _white_rows(self) -> Tensor:
        own = take_rows(self.problem.x, self.problem.shard.share(self.n))
        dtype = own.dtype if self.n * self.k > 10**6 else torch.float64
        white = torch.empty(own.shape[0], self.k, dtype=dtype, device=self.device)
        for tile in tiles_of(own):
            white[tile] = project(take_rows(own, tile).to(dtype), self.mean, self.whitening)
        return white

    @functools.cached_property
    def _white_sample(self) -> tuple[Tensor, int]:
        """Whitened again, or the search would chase the sample's own chance variances."""
        count, shard = max(5000, WARM_UP_ROWS_PER_SOURCE * self.k), self.problem.shard
        rows = (
            RandomStream(self.problem.seed, Purpose.ICA_WARM_UP).subset(self.n, count, self.device)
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
    partners = linear_sum_assignment(correlations.cpu().numpy(), maximize=True)[1]
    return correlations[:, torch.from_numpy(partners).to(rotation.device)].diagonal()
