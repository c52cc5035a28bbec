"""Least-squares fits that never decrease, for millions of values.

The fit is the slope of the lower convex hull of the running sum. A hull through every 64th point rules
out nearly all the others in parallel, which leaves little for the serial pooling of violators.
"""

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from torchreduce.ops.pairs.distances import KERNEL_PAIRS
from torchreduce.runtime.devices import sent
from torchreduce.runtime.dispatch import operation
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.tiles import empty

STRIDE = 64
FEWEST_FOR_HULL = 2**17
TIE_SLACK = 1e-12  # values that are equal in exact arithmetic often differ in their last bits


class Ranking:
    """The pairs in order of dissimilarity, without the missing ones, and with their ties marked."""

    def __init__(self, dissimilarities: Tensor, weights: Tensor | None, ties: str) -> None:
        flat = dissimilarities.flatten()
        # Non-negative floats sort as their bits do, NaN last, and integers sort much faster.
        bits = flat.abs().view(torch.int64 if flat.dtype == torch.float64 else torch.int32)
        bits, order = interruptible(torch.sort)(bits, stable=True)
        present = len(flat) - int(flat.isnan().sum())
        self.order = order[:present]
        self.ties = ties
        self.sorted = bits[:present].view(flat.dtype)
        self.weights = None if weights is None else weights.flatten()
        slack = TIE_SLACK if flat.dtype == torch.float64 else 0
        repeats = torch.nn.functional.pad(self.sorted.diff() <= slack * self.sorted[1:], (1, 1))
        require_memory(80 * int(repeats.sum()), flat.device, "Ranking the tied pairs", "Use fewer pairs.")
        self.tied = (repeats[:-1] | repeats[1:]).nonzero()[:, 0]
        is_first = ~repeats.take(self.tied)
        self.groups = empty(self.tied, len(self.tied)).copy_(is_first).cumsum_(0).sub_(1)
        self.group_sizes = is_first.nonzero()[:, 0].diff(append=self.tied.new_tensor([len(self.tied)]))
        self.tied_pairs = self.order.take(self.tied)

    def fit(self, lengths: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        """Write the best increasing θ for the lengths e into `out`; give Σ w(θ - e)² and Σ we².

        Primary ties may get different θ. Secondary ties share one.
        """
        flat = lengths.flatten()
        if len(self.tied) == 0:
            return isotonic(flat, self.order, self.weights, out.view(-1))
        e = flat.take(self.tied_pairs)
        if self.ties == "primary":
            self.order.index_copy_(0, self.tied, self._sorted_within_groups(e, len(flat)))
            return isotonic(flat, self.order, self.weights, out.view(-1))
        w = torch.ones_like(e) if self.weights is None else self.weights[self.tied_pairs]
        sums, masses = (
            torch.segment_reduce(t.double(), "sum", lengths=self.group_sizes, unsafe=True) for t in (w * e, w)
        )
        means = (sums / masses).to(e.dtype)[self.groups]
        misfit, size = isotonic(
            flat.index_put((self.tied_pairs,), means), self.order, self.weights, out.view(-1)
        )
        within = (w * (e - means).square()).sum(dtype=torch.float64)
        return misfit + within, size + within

    def _sorted_within_groups(self, lengths: Tensor, pairs: int) -> Tensor:
        """One sort of whole numbers: the group, then the length, and the pair itself if there is room."""
        free = 62 - len(self.group_sizes).bit_length()
        bits = min(free, 24 if lengths.itemsize == 4 else 52)
        scale = (2**bits - 2) / lengths.max().clamp_min(1e-30)
        keys = empty(self.groups, len(lengths)).copy_(lengths.mul_(scale)).add_(self.groups, alpha=2**bits)
        if not keys.is_cpu:
            return self.tied_pairs[keys.argsort(stable=True)]
        if bits + pairs.bit_length() > free:
            return self.tied_pairs[interruptible(lambda k: torch.from_numpy(k.numpy().argsort()))(keys)]
        # NumPy's sort is far quicker than torch's.
        keys.bitwise_left_shift_(pairs.bit_length()).add_(self.tied_pairs).numpy().sort()
        return keys.bitwise_and_(2 ** pairs.bit_length() - 1)


def pool(sums: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pool adjacent violators among segments. Gives each pool's mean, and the pools' edges."""
    fit = isotonic_regression(sums / masses, weights=masses)
    return fit.x[fit.blocks[:-1]], fit.blocks


@operation(cpu=KERNEL_PAIRS)
def isotonic(values: Tensor, order: Tensor, weights: Tensor | None, out: Tensor) -> tuple[Tensor, Tensor]:
    """Set `out[order]` to the increasing fit of `values[order]`. Weights are positive.

    Gives the weighted sums of squares of the residuals and of the values, in float64.
    """
    v = values[order].double()
    w = torch.ones_like(v) if weights is None else weights[order].double()

    def fit_between(cuts: Tensor) -> tuple[Tensor, Tensor]:
        segments = torch.stack(
            [torch.segment_reduce(t, "sum", offsets=cuts, unsafe=True) for t in (w * v, w)]
        )
        means, edges = (sent(torch.from_numpy(a), v.device) for a in pool(*segments.cpu().numpy()))
        return means.repeat_interleave(cuts[edges].diff(), output_size=len(v)), cuts[edges]

    if len(v) < FEWEST_FOR_HULL:
        on_host = torch.stack([v, w]).cpu().numpy()
        fitted = sent(torch.from_numpy(isotonic_regression(on_host[0], weights=on_host[1]).x), v.device)
    else:
        positions = torch.arange(len(v) + 1, device=v.device)
        coarse, corners = fit_between(torch.cat([positions[:-1:STRIDE], positions[-1:]]))
        excess = (v - coarse).mul_(w)
        # In integers, since a GPU's running sum of floats varies from run to run.
        excess = excess.mul_(2.0**61 / excess.abs().sum().clamp_min(1e-200)).round_().long()
        below_hull = torch.nn.functional.pad(excess.cumsum(0) < 0, (1, 0))
        fitted, _ = fit_between(below_hull.index_fill_(0, corners, True).nonzero()[:, 0])
    out[order] = fitted.to(out.dtype)
    return (w * (fitted - v).square()).sum(), (w * v.square()).sum()
