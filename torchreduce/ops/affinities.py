"""t-SNE's probabilities in the data: from neighbours' distances to a sparse symmetric matrix."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.ops.dispatch import operation

# Bounds on log(1 / 2σ²), for squared distances scaled to end at 1.
LOG_PRECISION_RANGE = (-20.0, 100.0)


class Affinities(NamedTuple):
    """Compressed sparse rows: row i holds entries `starts[i]` to `starts[i + 1]`."""

    starts: Tensor  # int64
    columns: Tensor  # int32
    values: Tensor  # float32

    @classmethod
    def from_neighbours(cls, indices: Tensor, values: Tensor) -> "Affinities":
        starts = torch.arange(len(indices) + 1, device=indices.device) * indices.shape[1]
        return cls(starts, indices.flatten().int(), values.flatten())

    def take(self, rows: slice) -> "Affinities":
        starts = self.starts[rows.start : rows.stop + 1]
        entries = slice(int(starts[0]), int(starts[-1]))
        return Affinities(starts - starts[0], self.columns[entries], self.values[entries])

    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.values))


@operation()
def conditional_probabilities(distances: Tensor, perplexity: float) -> Tensor:
    """p(j|i) ∝ exp(-d² / 2σᵢ²) in float32, with each row's σ set to give the perplexity.

    `distances` is float64, (n, k), nearest first. A row with more ties for nearest than the
    perplexity shares its probability among them.
    """
    tiny = torch.finfo(distances.dtype).tiny
    squares = (distances / distances[:, -1:].clamp_min(tiny)).square()
    squares = squares - squares[:, :1]
    low, high = (torch.full_like(squares[:, :1], bound) for bound in LOG_PRECISION_RANGE)
    for _ in range(32):
        middle = (low + high) / 2
        p = torch.softmax(-middle.exp() * squares, dim=1)
        too_flat = torch.special.entr(p).sum(1, keepdim=True) > math.log(perplexity)
        low, high = middle.where(too_flat, low), high.where(too_flat, middle)
    return p.float()


@operation()
def joint_probabilities(indices: Tensor, conditional: Tensor) -> Affinities:
    """pᵢⱼ = (p(j|i) + p(i|j)) / 2n, from each row's neighbours and their probabilities."""
    n = len(indices)
    rows = torch.arange(n, device=indices.device)[:, None]
    keys = torch.cat([rows * n + indices, indices * n + rows]).flatten()
    keys, entry = keys.unique(return_inverse=True)
    # An entry sums at most two terms, so the order of atomic adds cannot change it.
    values = conditional.new_zeros(len(keys)).index_add_(0, entry, conditional.flatten().repeat(2))
    starts = torch.searchsorted(keys, torch.arange(n + 1, device=keys.device) * n)
    return Affinities(starts, (keys % n).int(), values / (2 * n))


@operation()
def locality_order(indices: Tensor) -> Tensor:
    """An order of the rows, given their neighbours. Any is right; the CPU's suits its caches."""
    return torch.arange(len(indices), device=indices.device)
