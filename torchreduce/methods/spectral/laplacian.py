"""Laplacian eigenmaps."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, Spectrum, Wording
from torchreduce.core.solver import Problem
from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.graph.affinities import Affinities, fuzzy_affinities, symmetric
from torchreduce.graph.diffusion import walk_modes
from torchreduce.graph.recall import Neighbors
from torchreduce.inputs.rules import Rule, integer, one_of
from torchreduce.methods.spectral.piecewise import Piece, PiecewiseReducer, padded
from torchreduce.ops.algebra.coarsening import Graph
from torchreduce.ops.search.affinities import memberships
from torchreduce.runtime.shard import ALONE

# A new row's position is its neighbours' mean, divided by the eigenvalue. A small one would magnify noise.
LEAST_EIGENVALUE = 0.5


class SpectralEmbedding(PiecewiseReducer):
    """Laplacian eigenmaps: the coordinates that vary least along the edges of the neighbour graph.

    They are the lowest solutions of Lv = μDv after the constant one, with vᵀDv = 1.

    Parameters
    ----------
    n_components : int, default 2
        The columns of the map. Later ones may only repeat the course of earlier ones, at a higher frequency.
    n_neighbors : int, default 15
        The size of a neighbourhood, with the row itself. Raising it smooths the map, and joins pieces.
    metric
    types
    affinity : "nearest_neighbors" or "umap", default "nearest_neighbors"
        The weight of an edge: 1 if each row is the other's neighbour and else ½, or UMAP's weight.
    random_state
    device
    verbose

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The map. Equal rows share a point.
    eigenvalues_ : array of shape (n_components,)
        The μ, rising from near 0.
    pieces_ : array of shape (n,)
        Each row's piece of the graph, with 0 for the largest. The other attributes describe that one.

    Notes
    -----
    `fit(X, graph=graph)` takes the neighbours from a `NeighborGraph`.
    """

    wording = Wording("Spectral map", "Spectral")
    rules: ClassVar[dict[str, Rule]] = METRIC_RULES | {
        "n_neighbors": integer(2),
        "affinity": one_of("nearest_neighbors", "umap"),
    }
    advice = Advice(choose_k_by="eigengap", pca_first=50)

    eigenvalues_: Tensor
    walk_eigenvalues_: Tensor

    def __init__(
        self,
        n_components: int = 2,
        n_neighbors: int = 15,
        metric: Any = "euclidean",
        *,
        types: Mapping[Any, Any] | None = None,
        affinity: str = "nearest_neighbors",
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.types = types
        self.random_state = random_state
        self.affinity = affinity

    def neighbors_needed(self) -> int:
        return self.n_neighbors - 1

    def axis_strengths(self) -> Tensor:
        return 1 / self.tensors.eigenvalues_

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        caption = "The Laplacian's eigenvalues. One near 0 marks groups that few edges join."
        yield Spectrum(self.tensors.eigenvalues_, "eigenvalue", caption)

    def _weights(self, distances: Tensor) -> Tensor:
        return memberships(distances) if self.affinity == "umap" else distances.isfinite() / 2

    def _edges(self, neighbors: Neighbors) -> Affinities:
        if self.affinity == "umap":
            return fuzzy_affinities(neighbors, ALONE)
        return symmetric(
            neighbors.order, neighbors.indices, self._weights(neighbors.distances).float(), ALONE
        )

    def _fit_piece(self, graph: Graph, k: int, problem: Problem) -> Piece:
        values, vectors = walk_modes(graph, k, problem.seed, problem.device)
        values = padded(values, self.n_components)
        return Piece(vectors, by_piece={"walk_eigenvalues_": values}, summary={"eigenvalues_": 1 - values})

    def _place_in_pieces(self, indices: Tensor, distances: Tensor, pieces: Tensor) -> Tensor:
        """Nyström's formula: an eigenvector's value is the mean of those around it, over its eigenvalue."""
        means = self._mean_offsets(indices, self._weights(distances).double(), pieces)
        return means / self.tensors.walk_eigenvalues_[pieces].clamp_min(LEAST_EIGENVALUE)
