"""t-SNE's forces on a float32 map of two or three columns, with w = 1 / (1 + e²)."""

from typing import Any

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.dispatch import example_rows, for_large_maps, operation
from torchreduce.runtime.tiles import row_tiles

_has_many_sources = for_large_maps(lambda points, sources, *_: len(sources))


def _attraction_example(like: Tensor, *_: Any) -> tuple[Any, ...]:
    counts = torch.arange(19, device=like.device) * 9
    entries = torch.arange(int(counts.sum()), device=like.device)
    starts = torch.cat([counts[:1], counts.cumsum(0)])
    p = SparseRows(starts, (entries * 7 % 41).int(), (entries % 5).float() / 100)
    return example_rows(like, 19), example_rows(like, 41), p


@operation(cpu=_has_many_sources, cuda=_attraction_example)
def attraction(points: Tensor, sources: Tensor, p: SparseRows) -> Tensor:
    """Σⱼ pᵢⱼ wᵢⱼ (pointᵢ - sourceⱼ) for each point."""
    offsets = points.repeat_interleave(p.starts.diff(), 0, output_size=len(p.values))
    offsets -= sources.index_select(0, p.columns)
    spreads = offsets.square() @ offsets.new_ones(offsets.shape[1])
    offsets *= (p.values / spreads.add_(1))[:, None]
    return torch.segment_reduce(offsets, "sum", offsets=p.starts, unsafe=True)


def _closeness(points: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    """The offsets, (k, m, n), and w."""
    offsets = points.T.contiguous()[:, :, None] - sources.T.contiguous()[:, None]
    spread = offsets[0].square().add_(1)
    for along in offsets[1:]:
        spread.addcmul_(along, along)
    return offsets, spread.reciprocal_()


@operation(cpu=_has_many_sources, cuda=lambda like, *_: (example_rows(like, 70), example_rows(like, 131)))
def repulsion(points: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    """The force Σⱼ wᵢⱼ² (pointᵢ - sourceⱼ) and the potential Σⱼ wᵢⱼ at each point."""
    force = torch.empty_like(points)
    potential = points.new_empty(len(points))
    for tile in row_tiles(len(points), sources.numel(), points.device):
        offsets, w = _closeness(points[tile], sources)
        potential[tile] = w.sum(1)
        force[tile] = offsets.mul_(w.square_()).sum(2).T
    return force, potential


@operation(cpu=_has_many_sources)
def log_ratio(points: Tensor, sources: Tensor, p: SparseRows) -> Tensor:
    """Σ pᵢⱼ log(pᵢⱼ / wᵢⱼ) in float64. With log Σ wᵢⱼ added, it is KL(P‖Q)."""
    squares = (points[p.rows()] - sources[p.columns]).square().sum(1)
    return torch.xlogy(p.values, p.values * (1 + squares)).sum(dtype=torch.float64)
