"""The arithmetic of Harmony, for B batches, K clusters and d columns.

A round shares each row among the clusters by its latest position, and shifts the original row by its batch's
offsets in those clusters. The rounds together are a formula for any row of a known batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from torchreduce.methods.steps.batch_chunks import Chunks

RIDGE = 0.2  # times the rows that a batch is expected to have in a cluster
LEAST_PRESENCE = 1e-5  # with a smaller share of its rows in a cluster, a batch is not corrected there
BALANCING_STEPS = 6
POOR_FIT = 0.25  # a new row suits no cluster if it fits worse than all but this share of the fitted rows
NEVER = -1e4  # as a penalty


class Round(NamedTuple):
    directions: Tensor  # (K, d): the clusters' unit centres, times 2 / sigma
    penalties: Tensor  # (B, K): logarithms
    offsets: Tensor  # (B, K, d)


class Target(NamedTuple):
    """What a new batch is moved onto in a round."""

    means: Tensor  # (K, d)
    sizes: Tensor  # (K,)
    fits: Tensor  # a poor and the median logit of a row's best cluster


def memberships(x: Tensor, batches: Tensor, directions: Tensor, penalties: Tensor) -> Tensor:
    """For chunks of rows, (chunks, height, K). The softmax is quicker with the rows side by side."""
    logits = torch.baddbmm(
        penalties[batches, :, None], directions.expand(len(x), -1, -1), normalize(x, dim=2).mT
    )
    weights = logits.sub_(logits.amax(1, keepdim=True)).exp_()
    return weights.mul_(weights.sum(1, keepdim=True).reciprocal_()).mT


def corrected(x: Tensor, batches: Tensor, rounds: Sequence[Round]) -> Tensor:
    latest = x
    for directions, penalties, offsets in rounds:
        latest = shifted(x, memberships(latest, batches, directions, penalties), offsets[batches])
    return latest


def shifted(x: Tensor, shares: Tensor, offsets: Tensor) -> Tensor:
    return torch.baddbmm(x, shares, offsets, alpha=-1)


def weighted_sums(shares: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """For each chunk and cluster, the sum of its rows and then their number, (chunks, K, d + 1)."""
    weights = weights[..., None].to(x.dtype)
    return shares.mT @ torch.cat([x * weights, weights], 2)


def regression(
    sums: Tensor, means: Tensor | None = None, sizes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The batches' offsets and the clusters' means, by a ridge regression on the batch within each cluster.

    `sums` is (B, K, d + 1). Given a reference's `means` and the `sizes` of its clusters, those stay fixed.
    """
    totals, counts = sums[..., :-1], sums[..., -1:]
    batch_sizes = counts.sum(1, keepdim=True)
    sizes = counts.sum(0) if sizes is None else sizes[:, None]
    ridge = RIDGE * batch_sizes * sizes / sizes.sum()
    gains = (1 / (counts + ridge)).where(counts > LEAST_PRESENCE * batch_sizes, 0)
    if means is None:
        means = (totals * ridge * gains).sum(0) / (counts * ridge * gains).sum(0).clamp_min(1e-300)
    return (totals - counts * means) * gains, means


class Sample:
    """Rows in memory that stand for the whole table. Each has the weight of the rows that it stands for."""

    def __init__(self, x: Tensor, batch: Tensor, batch_sizes: Tensor) -> None:
        self.chunks = chunks = Chunks(batch)
        self.x = self.latest = chunks.grouped(x)
        self.batch_sizes = batch_sizes
        each = batch_sizes / batch.bincount(minlength=len(batch_sizes))
        self.weights = (chunks.is_row * each[chunks.batches, None]).to(x.dtype)

    def balanced(self, directions: Tensor, penalties: Tensor, theta: float) -> tuple[Tensor, float, Tensor]:
        """The penalties that agree with the memberships which they lead to, their loss, and `fits`.

        A cluster is made less likely for a batch that has more rows in it than its size would give.
        """
        logits = normalize(self.latest, dim=2) @ directions.T
        highest = logits.amax(2, keepdim=True)
        closeness = logits.sub_(highest).exp_()
        for step in range(BALANCING_STEPS + 1):
            factors = penalties.exp()[self.chunks.batches]
            norms = (factors[:, None] @ closeness.mT).clamp_min_(1e-30)
            counts = ((self.weights[:, None] / norms) @ closeness)[:, 0] * factors
            observed = self.chunks.add_by_batch(torch.zeros_like(penalties, dtype=torch.float64), counts)
            expected = self.batch_sizes[:, None] * observed.sum(0) / self.batch_sizes.sum()
            wanted = theta * ((2 * expected + 1) / (observed + expected + 1)).log()
            if step < BALANCING_STEPS:  # Newton's step, if each count were in proportion to its factor
                slope = 1 + theta * observed / (observed + expected + 1)
                penalties = (penalties + (wanted - penalties) / slope).to(penalties.dtype)
        misfits = directions.norm(dim=1).max() - highest[..., 0] - norms[:, 0].log()
        loss = (self.weights * misfits).sum(dtype=torch.float64) + (observed * (penalties - wanted)).sum()
        fits = highest[self.chunks.is_row].flatten().sort().values
        return (
            penalties,
            float(loss / self.batch_sizes.sum()),
            fits[[int(POOR_FIT * len(fits)), len(fits) // 2]],
        )

    def mapped_onto(self, fitted: Round, reference: Target) -> Round:
        """That round with these batches too, and with a last cluster for their rows that suit no other."""
        count, (poor, usual) = len(reference.sizes), reference.fits
        directions = pad(fitted.directions[:count], (0, 0, 0, 1))
        best = (normalize(self.latest, dim=2) @ directions[:count].T).amax(2)
        penalties = directions.new_zeros(len(self.batch_sizes), count + 1)
        for batch, own in enumerate(
            penalties
        ):  # under a strong batch effect, all the rows fit poorly at first
            rows = self.chunks.is_row & (self.chunks.batches == batch)[:, None]
            own[count] = poor - (usual - best[rows].sort().values[int(rows.sum()) // 2]).clamp_min(0)
        shares = self.shares(directions, penalties)
        sums = self.sums(shares)[:, :count]
        offsets = regression(sums, reference.means, reference.sizes)[0]
        overall = (offsets * sums[..., -1:]).sum(1, keepdim=True) / sums[..., -1:].sum(1, keepdim=True)
        offsets = torch.cat([offsets, overall], 1).to(shares.dtype)
        self.shift(shares, offsets)
        lacking = count + 1 - len(fitted.directions)
        return Round(
            directions,
            torch.cat([pad(fitted.penalties, (0, lacking), value=NEVER), penalties]),
            torch.cat([pad(fitted.offsets, (0, 0, 0, lacking)), offsets]),
        )

    def shares(self, directions: Tensor, penalties: Tensor) -> Tensor:
        return memberships(self.latest, self.chunks.batches, directions, penalties)

    def sums(self, shares: Tensor) -> Tensor:
        totals = self.x.new_zeros(len(self.batch_sizes), shares.shape[2], self.x.shape[2] + 1).double()
        return self.chunks.add_by_batch(totals, weighted_sums(shares, self.x, self.weights))

    def shift(self, shares: Tensor, offsets: Tensor) -> None:
        self.latest = shifted(self.x, shares, offsets[self.chunks.batches])
