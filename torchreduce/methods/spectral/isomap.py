"""Isomap."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, Score, Spectrum
from torchreduce.core.solver import Problem, Solver
from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.graph.affinities import Affinities, symmetric
from torchreduce.graph.recall import Neighbors
from torchreduce.inputs.rules import AUTO, Rule, integer
from torchreduce.methods.spectral.kernel_scaling import NOISE, KernelScaling
from torchreduce.methods.spectral.piecewise import Piece, PiecewiseReducer, padded
from torchreduce.ops.algebra.coarsening import Graph
from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.ops.pairs.distances import euclidean
from torchreduce.ops.rows import Selection
from torchreduce.ops.search.paths import shorten_paths
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.shard import ALONE
from torchreduce.runtime.tiles import empty, row_tiles

MOST_EXACT_ROWS = 10_000
USUAL_LANDMARKS = 1000
SHORTEST_EDGE = 1e-30  # between equal rows, since a sparse graph has no edge of length 0
CHECKED_ROWS = 500


class Isomap(PiecewiseReducer):
    """Classical scaling of the shortest paths through the neighbour graph. It unrolls a curved sheet.

    Parameters
    ----------
    n_components : int, default 2
        The columns of the map.
    n_neighbors : int, default 10
        The other rows that each is joined to. More straighten the paths, until edges cut across a fold.
    metric
    types
    landmarks : int or "auto", default "auto"
        The random rows that paths are measured from. "auto" is all of up to 10,000 rows, and else 1,000.
    random_state
    device
    verbose

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The map. Equal rows share a point.
    eigenvalues_ : array of shape (n_components,)
        Those of -J G² J / 2, for the lengths G of the paths.
    residual_variance_ : float
        1 - r² between the paths and the distances on the map, on a sample of the pairs.
    pieces_ : array of shape (n,)
        Each row's piece of the graph, with 0 for the largest. The other attributes describe that one.

    Notes
    -----
    `fit(X, graph=graph)` takes the neighbours from a `NeighborGraph`.
    """

    rules: ClassVar[dict[str, Rule]] = METRIC_RULES | {
        "n_neighbors": integer(1),
        "landmarks": AUTO | integer(2),
    }
    advice = Advice(choose_k_by="eigengap", pca_first=50)
    weakest_edge = 0.0
    has_units = True

    eigenvalues_: Tensor
    residual_variance_: Tensor
    paths_: Tensor
    weights_: Tensor
    offsets_: Tensor

    def __init__(
        self,
        n_components: int = 2,
        n_neighbors: int = 10,
        metric: Any = "euclidean",
        *,
        types: Mapping[Any, Any] | None = None,
        landmarks: Any = "auto",
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.types = types
        self.random_state = random_state
        self.landmarks = landmarks

    def neighbors_needed(self) -> int:
        return self.n_neighbors

    def axis_strengths(self) -> Tensor:
        return self.tensors.eigenvalues_

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        meaning = (
            "The share of the variance of the paths' lengths that distances on the map miss. 0 is exact."
        )
        yield Score("residual_variance", float(self.residual_variance_), meaning)
        yield Spectrum(
            self.tensors.eigenvalues_, "eigenvalue", "The spread of the unrolled sheet along each axis."
        )

    def _solver(self, problem: Problem) -> Solver:
        n = problem.space.n
        count = self._landmark_count(problem.space.n)
        if count < n and count <= self.n_components:
            raise ValueError(f"landmarks must exceed n_components={self.n_components}; got {count}.")
        require_memory(8 * n * count, problem.device, f"Isomap of {n:,} rows", "Set landmarks lower.")
        return super()._solver(problem)

    def _landmark_count(self, n: int) -> int:
        usual = n if n <= MOST_EXACT_ROWS else max(USUAL_LANDMARKS, 2 * self.n_components)
        return min(n, usual if self.landmarks == "auto" else self.landmarks)

    def _edges(self, neighbors: Neighbors) -> Affinities:
        """An edge that both its ends chose is summed twice, so it is divided by its count."""
        order, indices, distances, _ = neighbors
        lengths = distances.float().clamp_min(SHORTEST_EDGE).nan_to_num(posinf=0)
        sums, counts = (
            symmetric(order, indices, values, ALONE).weights for values in (lengths, lengths.sign())
        )
        return Affinities(order, sums._replace(values=sums.values / counts.values))

    def _fit_piece(self, graph: Graph, k: int, problem: Problem) -> Piece:
        n = graph.shape[0]
        count = self._landmark_count(problem.space.n)
        unit = problem.space.unit

        def kernel(rows: Selection, among: Selection, dtype: torch.dtype) -> Tensor:
            # With landmarks, the columns of `paths` are `among` already.
            lengths = paths[rows] if count < n else paths[rows][:, among]
            if count >= n and dtype == torch.float64:  # a path's two directions round differently
                lengths = lengths.minimum(paths[among][:, rows].T)
            return lengths.to(dtype, copy=True).square_().div_(-2)

        scaler = KernelScaling(
            kernel, torch.empty(n, 0, dtype=torch.float32, device=problem.device), problem.seed
        )
        paths = shortest_paths(graph, anchors := scaler.landmarks(count))
        scaling = scaler.solve(max(k, 1), count, NOISE[torch.float32])
        positions = scaling.positions[:, :k].double()
        summary = {
            "eigenvalues_": padded(scaling.eigenvalues[:k].clamp_min(0), self.n_components) * unit**2,
            "residual_variance_": _residual_variance(paths, anchors, scaling.positions),
            "approximation_": scaling.approximation,
        }
        formula = {"weights_": scaling.weights[:, :k] * unit, "offsets_": scaling.offset[:k] * unit}
        return Piece(positions * unit, {"paths_": paths}, formula, summary)

    def _place_in_pieces(self, indices: Tensor, distances: Tensor, pieces: Tensor) -> Tensor:
        """A new row's paths lead through its neighbours. Gower's formula then adds it to the map."""
        fitted = self.tensors
        offsets = -fitted.offsets_[pieces].double()
        for tile in row_tiles(
            len(indices), fitted.paths_.shape[1] * (2 * indices.shape[1] + offsets.shape[1]), indices.device
        ):
            lengths = (fitted.paths_[fitted.places_[indices[tile]]] + distances[tile, :, None]).amin(1)
            offsets[tile] -= (lengths.square_()[..., None] * fitted.weights_[pieces[tile]]).sum(1) / 2
        return offsets


def shortest_paths(graph: Graph, sources: Tensor) -> Tensor:
    """Their float32 lengths, (rows, sources), on the device of the sources."""
    parts = zip(
        (graph.indptr, graph.indices, graph.data), (torch.int64, torch.int32, torch.float32), strict=True
    )
    edges = SparseRows(*(torch.from_numpy(part).to(sources.device, dtype) for part, dtype in parts))
    lengths = empty(edges.values, graph.shape[0], len(sources)).fill_(torch.inf)
    shorten_paths(lengths.scatter_(0, sources[None], 0), edges)
    return lengths


def _residual_variance(paths: Tensor, anchors: Tensor, positions: Tensor) -> Tensor:
    rows, columns = (slice(None, None, 1 + count // CHECKED_ROWS) for count in paths.shape)
    drawn = euclidean(positions[rows].contiguous(), positions[anchors[columns]])
    pairs = torch.stack([paths[rows, columns].flatten().double(), drawn.flatten()])
    pairs = pairs - pairs.mean(1, keepdim=True)
    return (1 - pairs.prod(0).sum().square() / pairs.square().sum(1).prod()).nan_to_num().clamp_min(0)
