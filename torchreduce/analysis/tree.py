"""The data's minimum spanning tree, and what a map does to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet

from torchreduce.analysis.spaces import data_and_map, data_space, on_its_device
from torchreduce.dissimilarities.spaces import Space
from torchreduce.inputs.objects import names_of
from torchreduce.runtime.memory import fits
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.progress import showing_progress
from torchreduce.runtime.tiles import row_tiles

MOST_ROWS_KEPT = 8192  # the pairs of more are measured again in each round


@dataclass
class SpanningTree:
    edges: np.ndarray  # (n - 1, 2) rows
    lengths: np.ndarray  # their dissimilarities
    map_lengths: np.ndarray | None = None  # their distances on the map
    shared_edges: int | None = None  # how many are also in the map's own tree

    @property
    def total_length(self) -> float:
        return float(self.lengths.sum())

    @property
    def stretch(self) -> np.ndarray:
        """Each edge's length on the map over its length in the data, with 1 for the tree as a whole."""
        if self.map_lengths is None:
            raise ValueError("stretch needs a map: call spanning_tree(x, z).")
        fair = self.lengths * (self.map_lengths.sum() / (self.total_length or 1))
        return np.divide(self.map_lengths, fair, out=np.ones_like(fair), where=fair > 0)


@showing_progress("Spanning tree")
@on_its_device
def spanning_tree(
    x: Any,
    z: Any = None,
    *,
    metric: str = "euclidean",
    types: Mapping[Any, Any] | None = None,
    device: str | torch.device = "auto",
) -> SpanningTree:
    """The shortest tree that links the rows. On the map `z`, long edges show where it misleads."""
    with names_of(x):
        if z is None:
            return SpanningTree(*_shortest_tree(data_space(x, metric, types, device)))
        data, drawn = data_and_map(x, z, metric, types, device)
        (edges, lengths), (own_edges, _) = _shortest_tree(data), _shortest_tree(drawn)
    ends = drawn.rows.double().cpu().numpy()[edges]
    shared = len(set(map(tuple, edges)) & set(map(tuple, own_edges)))
    return SpanningTree(edges, lengths, np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1), shared)


def _shortest_tree(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """Borůvka's method, in tiles: each round joins every group to its nearest other group."""
    n, device, space = space.n, space.rows.device, space.as_type(torch.float64)
    groups = DisjointSet(range(n))
    found = []

    def measure(rows: slice) -> torch.Tensor:
        return space.to_rows(space.take(rows)).nan_to_num_(torch.inf)

    kept = measure(slice(0, n)) if n <= MOST_ROWS_KEPT and fits(8 * n * n, device) else None
    while groups.n_subsets > 1:
        group = torch.tensor([groups[row] for row in range(n)], device=device)
        nearest = [
            (measure(tile) if kept is None else kept[tile])
            .masked_fill_(group[tile, None] == group, torch.inf)
            .min(1)
            for tile in row_tiles(n, n, device, least=128)
        ]
        gaps, partners = (torch.cat(parts).cpu().numpy() for parts in zip(*nearest, strict=True))
        order = gaps.argsort(kind="stable")
        for row in order[np.sort(np.unique(group.cpu().numpy()[order], return_index=True)[1])]:
            if np.isinf(gaps[row]):
                raise ValueError(f"No chain of known dissimilarities links row {row_name(row)} to the rest.")
            if groups.merge(row, partners[row]):
                found.append((*sorted((row, partners[row])), gaps[row] * space.unit))
    table = np.array(sorted(found))
    return table[:, :2].astype(np.int64), table[:, 2]
