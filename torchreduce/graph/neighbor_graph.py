"""The neighbour graph as users hold it: to search once for several methods, or to share with scanpy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import Tensor

from torchreduce.dissimilarities.coding import METRIC_RULES, Coding
from torchreduce.dissimilarities.spaces import Space, space_of_rows
from torchreduce.graph.recall import Neighbors
from torchreduce.graph.search import find_neighbors
from torchreduce.inputs.ids import ids_of
from torchreduce.inputs.objects import coerce_input, names_of
from torchreduce.inputs.parameters import DEVICE
from torchreduce.inputs.rules import AUTO, FLAG, integer
from torchreduce.inputs.tables import float_type, like_input
from torchreduce.ops.search.affinities import locality_order
from torchreduce.ops.search.duplicates import fingerprints
from torchreduce.runtime.devices import moved, on_best_device
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.progress import showing_progress

WALK_BYTES = 450  # for each row, however few its neighbours: the links of the search on a CPU
MAP_BYTES = 80  # for each row, in every process
# For each edge. A GPU sorts them, where the CPU counts them into place. One process alone does so in pieces.
GPU_SORT_BYTES, GPU_PIECE_BYTES = 32, 8


@dataclass(eq=False)
class NeighborGraph:
    """Each row's nearest other rows. Every graph method takes one, as `fit(X, graph=graph)`.

    Attributes
    ----------
    indices, distances : array or tensor of shape (n, n_neighbors)
        Nearest first, without the row itself. A row that has too few ends in -1 and infinity.
    recall : float
        The share of the true neighbours that were found: 1 if the search was exact, else measured on a
        sample. NaN if it is unknown.
    metric : str or None
        That of the search, if it is known.
    fingerprints, ids
        A hash of each row that was searched, and the rows' ids. By these a method notices another order.
    """

    indices: Any
    distances: Any
    recall: float = math.nan
    metric: str | None = None
    fingerprints: Tensor | None = field(default=None, repr=False)
    ids: pd.Index | None = field(default=None, repr=False)

    def to_scipy(self) -> scipy.sparse.csr_matrix:
        """The distances as an (n, n) matrix, in the form of scanpy's `obsp["distances"]`."""
        indices, distances = (torch.as_tensor(part).cpu().numpy() for part in (self.indices, self.distances))
        present = indices >= 0
        parts = distances[present], indices[present], np.r_[0, present.sum(1).cumsum()]
        return scipy.sparse.csr_matrix(parts, shape=(len(indices),) * 2)

    @classmethod
    def from_scipy(cls, matrix: Any) -> "NeighborGraph":
        """From a square sparse matrix of distances. A stored 0 off the diagonal is a neighbour."""
        if not scipy.sparse.issparse(matrix) or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(
                "A neighbour graph needs a square sparse matrix, such as adata.obsp['distances']."
            )
        entries = scipy.sparse.coo_array(matrix)
        n = matrix.shape[0]
        if _holds_weights(entries):
            raise ValueError(
                "The matrix holds weights, in which 1 is the nearest, and not distances. Pass "
                "adata.obsp['distances'], or use mode='distance' in kneighbors_graph."
            )
        order = np.lexsort((entries.data, entries.row))
        order = order[entries.row[order] != entries.col[order]]
        rows = entries.row[order]
        counts = np.bincount(rows, minlength=n)
        slots = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        k = int(np.median(counts))
        indices = np.full((n, k), -1, np.int64)
        distances = np.full((n, k), np.inf, np.result_type(entries.dtype, np.float32))
        kept = slots < k
        indices[rows[kept], slots[kept]] = entries.col[order[kept]]
        distances[rows[kept], slots[kept]] = entries.data[order[kept]]
        return cls(indices, distances)


def _holds_weights(entries: Any) -> bool:
    """Connectivities are all 1, or are symmetric with 1 as the largest of each row."""
    rows = entries.tocsr().astype(float)
    largest = rows.max(axis=1).data
    if not len(largest) or not np.allclose(largest, 1):
        return False
    return bool((rows.data == 1).all() or abs(rows - rows.T).max() < 1e-6)


@showing_progress("Finding neighbours")
def neighbors(
    x: Any,
    n_neighbors: int = 15,
    metric: Any = "euclidean",
    *,
    types: Mapping[Any, Any] | None = None,
    exact: Any = "auto",
    random_state: int = 0,
    device: str | torch.device = "auto",
) -> NeighborGraph:
    """The `n_neighbors` nearest other rows of each row of `x`, under any metric of `dissimilarity`.

    With `exact="auto"` the search is exact where that is as quick. Otherwise it finds at least 95% of the
    true neighbours of a random sample of the rows. `exact=True` always finds them all.
    """
    rules = METRIC_RULES | {
        "n_neighbors": integer(1),
        "exact": AUTO | FLAG,
        "random_state": integer(0),
        "device": DEVICE,
    }
    given = {"metric": metric, "types": types, "n_neighbors": n_neighbors, "exact": exact}
    for name, value in (given | {"random_state": random_state, "device": device}).items():
        rules[name].check(name, value)
    with full_precision(), names_of(x := coerce_input(x)):
        coding = Coding.learn(x, metric, types)
        rows = coding.encode_all(x, sparse=True).detach()
        if n_neighbors >= (n := rows.shape[0]):
            raise ValueError(f"n_neighbors must be at most {n - 1} for {n} rows; got {n_neighbors}.")

        def search(device: torch.device) -> Neighbors:
            space = space_of_rows(moved(rows, device), coding)
            return neighbors_by_row(
                space, n_neighbors, exact if exact == "auto" else bool(exact), random_state
            )

        found = on_best_device(search, device, rows.device)
        indices = found.indices.long().masked_fill_(found.distances.isinf(), -1)
    parts = like_input(indices, x), like_input(found.distances, x)
    return NeighborGraph(*parts, found.recall, coding.metric, fingerprints(rows).cpu(), ids_of(x))


def neighbors_by_row(space: Space, k: int, exact: Any, seed: int) -> Neighbors:
    """As `checked_graph` gives them: of every row, in the rows' own order and units."""
    require_graph_memory(space, k, 32, "The neighbour graph")
    found = find_neighbors(space, k, exact=exact, seed=seed)
    back = found.order.argsort()
    distances = found.distances.index_select(0, back).mul_(space.unit)
    return found._replace(indices=found.indices.index_select(0, back), distances=distances)


def require_graph_memory(space: Space, k: int, bytes_each: float, task: str, world: int = 1) -> None:
    edges = space.n * min(space.n, k) / world
    if space.rows.is_cuda:  # the search has freed its own copy of the rows before the weights are made
        needed = edges * (bytes_each + GPU_PIECE_BYTES + GPU_SORT_BYTES * (world > 1)) + MAP_BYTES * space.n
    else:
        needed = max(edges * bytes_each, WALK_BYTES * space.n) + 3 * space.rows.nbytes * space.has_coordinates
    require_memory(needed, space.rows.device, f"{task} of {space.n:,} rows", "Use fewer rows or neighbours.")


def checked_graph(graph: Any, n: int, metric: str, device: torch.device) -> Neighbors:
    """A user's graph, once it is safe for kernels to index with."""
    graph = NeighborGraph.from_scipy(graph) if scipy.sparse.issparse(graph) else graph
    if not isinstance(graph, NeighborGraph):
        raise TypeError(
            f"graph must be a NeighborGraph or a sparse matrix of distances; got a {type(graph).__name__}."
        )
    indices, distances = (
        part if isinstance(part, Tensor) else torch.from_numpy(np.array(part))
        for part in (graph.indices, graph.distances)
    )
    if indices.ndim != 2 or indices.shape != distances.shape or len(indices) != n:
        shapes = f"{tuple(indices.shape)} and {tuple(distances.shape)}"
        raise ValueError(
            f"graph's indices and distances must both have {n} rows, as the data has; got {shapes}."
        )
    if indices.is_floating_point():
        raise ValueError("graph's indices must be integers.")
    if graph.metric not in (None, metric):
        raise ValueError(f"graph was found with metric={graph.metric!r}, but the method has {metric!r}.")
    indices = indices.to(device, torch.int64)
    distances = distances.detach().to(device, float_type(distances.dtype))
    rows = torch.arange(n, device=device)[:, None]
    absent = (indices == -1) & distances.isposinf()
    ordered = indices.sort(1).values
    faults = {
        f"an index outside 0 to {n - 1}": ((indices < 0) | (indices >= n)) & ~absent,
        "the row itself": indices == rows,
        "a neighbour twice": (ordered.diff() == 0) & (ordered[:, 1:] >= 0),
        "a negative or undefined distance": ~(distances >= 0),
        "distances that are not in rising order": distances[:, 1:] < distances[:, :-1],
    }
    for fault, wrong in faults.items():
        if wrong.any():
            raise ValueError(f"Row {row_name(wrong.nonzero()[0, 0])} of graph holds {fault}.")
    indices = indices.where(~absent, (rows + 1) % n).int()
    return Neighbors(
        locality_order(indices) if indices.numel() else rows[:, 0], indices, distances, graph.recall
    )
