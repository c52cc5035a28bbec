"""t-SNE's forces on a float32 map of two or three columns, with w = 1 / (1 + e²)."""

from collections.abc import Sequence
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
    rows = p.rows()
    # An axis at a time, since torch picks single numbers far faster than short rows.
    axes = zip(points.T.contiguous(), sources.T.contiguous(), strict=True)
    offsets = [here.index_select(0, rows).sub_(there.index_select(0, p.columns)) for here, there in axes]
    pulls = p.values / _spread(offsets)
    sums = [
        torch.segment_reduce(along.mul_(pulls), "sum", offsets=p.starts, unsafe=True) for along in offsets
    ]
    return torch.stack(sums, 1)


def _spread(offsets: Sequence[Tensor]) -> Tensor:
    """1 + e², from the offsets along each axis."""
    spread = offsets[0].square().add_(1)
    for along in offsets[1:]:
        spread.addcmul_(along, along)
    return spread


@operation(cpu=_has_many_sources, cuda=lambda like, *_: (example_rows(like, 70), example_rows(like, 131)))
def repulsion(points: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    """The force Σⱼ wᵢⱼ² (pointᵢ - sourceⱼ) and the potential Σⱼ wᵢⱼ at each point."""
    force = torch.empty_like(points)
    potential = points.new_empty(len(points))
    for tile in row_tiles(len(points), sources.numel(), points.device):
        offsets = points[tile].T.contiguous()[:, :, None] - sources.T.contiguous()[:, None]
        w = _spread(offsets.unbind()).reciprocal_()
        potential[tile] = w.sum(1)
        force[tile] = offsets.mul_(w.square_()).sum(2).T
    return force, potential


@operation(cpu=_has_many_sources)
def log_ratio(points: Tensor, sources: Tensor, p: SparseRows) -> Tensor:
    """Σ pᵢⱼ log(pᵢⱼ / wᵢⱼ) in float64. With log Σ wᵢⱼ added, it is KL(P‖Q)."""
    result = points.new_zeros((), dtype=torch.float64)
    for tile in row_tiles(len(points), 2 * len(p.values) // max(1, len(points)), points.device):
        some = p.take(tile)
        squares = (points[tile][some.rows()] - sources[some.columns]).square().sum(1)
        result += torch.xlogy(some.values, some.values * (1 + squares)).sum(dtype=torch.float64)
    return result
