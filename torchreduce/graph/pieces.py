"""A graph's connected pieces, and setting their maps side by side."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchreduce.graph.affinities import Affinities
from torchreduce.ops.algebra.coarsening import Graph, connected_pieces
from torchreduce.ops.algebra.matrices import SparseRows

GAP = 0.25  # between two pieces, as a share of the usual piece's width


def pieces_of(affinities: Affinities, weakest: float) -> Iterator[tuple[np.ndarray, Graph]]:
    """The rows and the graph of each piece, largest first. An edge below `weakest` joins nothing."""
    order = affinities.order.cpu().numpy()
    edges = SparseRows(*(part.cpu() for part in affinities.weights))
    piece = connected_pieces(edges.values, edges.columns, edges.starts, weakest).numpy()
    starts, columns, values = (part.numpy() for part in edges)
    starts = starts.astype(np.int32 if len(columns) < 2**31 else np.int64)  # or SciPy would widen the columns
    graph = scipy.sparse.csr_array((values, columns, starts), (len(order),) * 2)
    if not piece.any():
        yield order, graph
        return
    sizes = np.bincount(piece)
    firsts = np.unique(piece[order.argsort()], return_index=True)[1]
    ranking = np.lexsort((firsts, -sizes))
    places = ranking.argsort()[piece].argsort(kind="stable")
    ends = sizes[ranking].cumsum()
    graph = graph[places][:, places]
    for own in map(slice, ends - sizes[ranking], ends):
        yield order[places[own]], graph[own, own]


def side_by_side(maps: list[Tensor]) -> Tensor:
    """For each map, the shift that sets them all in rows, with none over another."""
    lows, highs = (
        torch.stack(ends).cpu().numpy() for ends in zip(*(z.aminmax(dim=0) for z in maps), strict=True)
    )
    sizes = highs - lows
    corners = np.zeros_like(lows)
    widths = sizes.max(1)
    gap = GAP * (np.median(widths[widths > 0]) if widths.any() else 1)
    is_plane = sizes.shape[1] > 1
    row_length = 1.3 * math.sqrt((sizes[:, :2] + gap).prod(1).sum()) if is_plane else math.inf
    left = top = height = 0.0
    for corner, size in zip(corners, sizes, strict=True):
        if left and left + size[0] / 2 > row_length:
            left = 0.0
            top = top - height - gap
            height = 0.0
        corner[:] = -size / 2
        corner[:2] = (left, top - size[1]) if is_plane else left
        left = left + size[0] + gap
        height = max(height, size[1] if is_plane else 0)
    middle = (corners.min(0) + (corners + sizes).max(0)) / 2
    return torch.from_numpy(corners - middle - lows).to(maps[0].device)
