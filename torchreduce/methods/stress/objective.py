"""A stress as a function of a map, giving its value and gradient."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchreduce.core.solver import Fitted
from torchreduce.methods.stress.multi_start import MultiStart
from torchreduce.methods.stress.pairs import Pairs
from torchreduce.ops.pairs.stress import point_totals, sammon_weights, stress_and_gradient


class Stress:
    """Σ w(e - d)² / Σ wd², summed in `dtype`."""

    name = "metric"
    bytes_per_pair = 0  # kept beside each dissimilarity. If 0, the pairs need not be stored at all
    has_rough_form = False
    sampled_pairs = 2**27  # past this many, `max_pairs="auto"` takes a sample

    def __init__(self, pairs: Pairs, dtype: torch.dtype) -> None:
        self.pairs = pairs
        self.dtype = dtype
        self.sammon = self.name == "sammon"
        n = len(pairs.order)
        sums = pairs.order.new_zeros(n + 1, dtype=torch.float64)
        for offsets, d, w in pairs.tiles():
            w = w * sammon_weights(d) if self.sammon else w
            sums[:n] += 2 * len(w) if (w == 1).all() else point_totals(w, offsets)
            sums[n] += (w * d.square()).sum(dtype=torch.float64)
        sums = pairs.shard.sum(sums)
        self.size = float(sums[n]) or 1.0
        # The step that majorisation would take: a first estimate of the inverse Hessian.
        self.step_sizes = (self.size / (2 * sums[:n, None])).nan_to_num(posinf=0)

    def __call__(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self._against(y, self.pairs.dissimilarities, self.size)

    def rough(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """A quicker function that is nearly the same, if `has_rough_form`."""
        raise NotImplementedError

    def reported(self, loss: float) -> float:
        """`stress_`, for a value of this function."""
        return math.sqrt(max(loss, 0))

    def settling_scale(self, loss: float) -> float:
        """What `tol` is a share of."""
        return loss

    def multi_start(self) -> MultiStart:
        d, w = self.pairs.as_matrices()
        return MultiStart(d, w * sammon_weights(d) if self.sammon else w)

    def conclude(self, y: Tensor) -> tuple[Tensor, float, Fitted]:
        """The final map, its loss, and whatever else was learned."""
        return y, float(self(y)[0]), {}

    def _against(self, y: Tensor, targets: Callable[[slice], Tensor], size: float) -> tuple[Tensor, Tensor]:
        pairs = self.pairs
        points = y.to(self.dtype)

        def sums_of(block: slice) -> Tensor:
            weights = None if pairs.weights is None else pairs.weights[block]
            total, gradient = stress_and_gradient(
                points, pairs.offsets[block], targets(block), weights, self.sammon
            )
            return torch.cat([total[None], gradient.flatten()])  # in float64, and one message

        sums = pairs.shard.sum(functools.reduce(Tensor.add_, map(sums_of, pairs.blocks))).div_(size)
        return sums[0], sums[1:].view_as(y)
