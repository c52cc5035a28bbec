"""Diffusion maps, and pseudotime."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, Spectrum, Wording
from torchreduce.core.solver import Problem
from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.graph.affinities import Affinities, fuzzy_affinities
from torchreduce.graph.diffusion import rescaled, walk_modes
from torchreduce.graph.recall import Neighbors
from torchreduce.inputs.rules import FROM_0_TO_1, Rule, at_least, integer
from torchreduce.inputs.tables import like_input
from torchreduce.methods.spectral.laplacian import LEAST_EIGENVALUE
from torchreduce.methods.spectral.piecewise import Piece, PiecewiseReducer, padded
from torchreduce.ops.algebra.coarsening import Graph
from torchreduce.ops.search.affinities import memberships
from torchreduce.runtime.shard import ALONE

PSEUDOTIME_MODES = 14


class DiffusionMap(PiecewiseReducer):
    """A map on which rows are near if random walks from them soon look alike. It shows gradual change.

    The walk is on UMAP's weights W, as in scanpy, after division by their row sums Q: K = Q⁻ᵅWQ⁻ᵅ. The
    coordinates are its right eigenvectors after the constant one, of variance 1, times λᵗ.

    Parameters
    ----------
    n_components : int, default 2
        The columns of the map. Each branch of a trajectory tends to need one.
    n_neighbors : int, default 15
        The size of a neighbourhood, with the row itself. Raising it smooths the map, and joins pieces.
    metric
    types
    alpha : float, default 1
        From 0 to 1. At 1 the map does not depend on how densely each region was sampled.
    t : float, default 1
        The steps of the walk. Raising it shrinks the later columns.
    random_state
    device
    verbose

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The map. Equal rows share a point.
    eigenvalues_ : array of shape (n_components,)
        The λ, falling from near 1.
    pieces_ : array of shape (n,)
        Each row's piece of the graph, with 0 for the largest. The other attributes describe that one.

    Notes
    -----
    `fit(X, graph=graph)` takes the neighbours from a `NeighborGraph`.
    """

    wording = Wording("Diffusion map", "DC")
    rules: ClassVar[dict[str, Rule]] = METRIC_RULES | {
        "n_neighbors": integer(2),
        "alpha": FROM_0_TO_1,
        "t": at_least(0),
    }
    advice = Advice(choose_k_by="eigengap", pca_first=50)

    eigenvalues_: Tensor
    walk_eigenvalues_: Tensor
    discounts_: Tensor
    lifetime_map_: Tensor

    def __init__(
        self,
        n_components: int = 2,
        n_neighbors: int = 15,
        metric: Any = "euclidean",
        *,
        types: Mapping[Any, Any] | None = None,
        alpha: float = 1.0,
        t: float = 1.0,
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.types = types
        self.random_state = random_state
        self.alpha = alpha
        self.t = t

    def pseudotime(self, root: int) -> Any:
        """For each training row, how far it is from the row at position `root`, from 0 to 1.

        It is the distance between the rows' walks, summed over all times (Haghverdi and others, 2016).
        A row in another piece of the graph has NaN.
        """
        check_is_fitted(self)
        fitted = self.tensors
        n = len(fitted.places_)
        Rule(f"a row's position, from 0 to {n - 1}", lambda v: integer(0).allows(v) and v < n).check(
            "root", root
        )
        points = fitted.lifetime_map_[fitted.places_]
        times = (points - points[root]).norm(dim=1).where(fitted.pieces_ == fitted.pieces_[root], torch.nan)
        times = (times / (float(times.nan_to_num().max()) or 1)).to(fitted.embedding_.dtype)
        return like_input(times, None) if self.gives_arrays_ else times

    def neighbors_needed(self) -> int:
        return self.n_neighbors - 1

    def axis_strengths(self) -> Tensor:
        return 1 / (1 - self.tensors.eigenvalues_)

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        caption = "How slowly the walk forgets each component. The slowest mark the main trends."
        yield Spectrum(self.axis_strengths(), "steps that it lasts", caption)

    def _edges(self, neighbors: Neighbors) -> Affinities:
        return fuzzy_affinities(neighbors, ALONE)

    def _fit_piece(self, graph: Graph, k: int, problem: Problem) -> Piece:
        discounts = graph.sum(1).clip(1e-300) ** -self.alpha
        count = min(max(k, PSEUDOTIME_MODES), graph.shape[0] - 1)
        kernel = rescaled(graph, discounts)
        values, vectors = walk_modes(kernel, count, problem.seed, problem.device)
        vectors = vectors * math.sqrt(kernel.sum())
        kept = padded(values[:k], self.n_components)
        by_row = {
            "discounts_": torch.from_numpy(discounts).to(vectors.device),
            "lifetime_map_": vectors * (values / (1 - values).clamp_min(1e-15)),
        }
        positions = vectors[:, :k] * values[:k].abs() ** self.t
        return Piece(positions, by_row, {"walk_eigenvalues_": kept}, {"eigenvalues_": kept.clone()})

    def _place_in_pieces(self, indices: Tensor, distances: Tensor, pieces: Tensor) -> Tensor:
        """Nyström's formula, as for `SpectralEmbedding`."""
        fitted = self.tensors
        weights = memberships(distances, torch.float64)
        means = self._mean_offsets(indices, weights * fitted.discounts_[fitted.places_[indices]], pieces)
        return means / fitted.walk_eigenvalues_[pieces].clamp_min(LEAST_EIGENVALUE)
