"""Shortest paths through a graph, from many sources at once."""

from typing import Any

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.runtime.dispatch import operation
from torchreduce.runtime.tiles import row_tiles

KERNEL_OFFERS = 400_000  # sources times edges


def _example(like: Tensor, *_: Any) -> tuple[Tensor, SparseRows]:
    """A ring, on which each node's edges lead one and three places each way."""
    nodes = torch.arange(23, device=like.device)
    steps = torch.tensor([-3, -1, 1, 3], device=like.device)
    ring = SparseRows.from_neighbors((nodes[:, None] + steps) % 23, steps.abs().float().sqrt().repeat(23, 1))
    is_source = nodes[:, None] == torch.arange(like.shape[1], device=like.device) % 23
    return torch.where(is_source, 0, torch.inf).to(like), ring


@operation(cpu=lambda lengths, edges: lengths.shape[1] * len(edges.values) >= KERNEL_OFFERS, cuda=_example)
def shorten_paths(lengths: Tensor, edges: SparseRows) -> None:
    """Lower float32 `lengths`, (nodes, sources), in place until no edge offers a shorter way.

    The graph is symmetric. Rounded sums never fall along a path, so any order of edges gives the same bits.
    """
    for some in row_tiles(lengths.shape[1], len(edges.values), lengths.device):
        known = lengths[:, some]
        while len(edges.values):
            offers = known[edges.columns].add_(edges.values[:, None])
            best = torch.segment_reduce(offers, "min", offsets=edges.starts, unsafe=True, initial=torch.inf)
            if not (best < known).any():
                break
            known.clamp_max_(best)
