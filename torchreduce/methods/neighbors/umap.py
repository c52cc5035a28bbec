"""Uniform manifold approximation and projection."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import scipy.sparse
import torch
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, iteration_count
from torchreduce.core.neighbor_search import GRAPH, NeighborSearch
from torchreduce.core.pairwise import PairwiseReducer
from torchreduce.core.placing_among import AmongNeighbors
from torchreduce.core.side_inputs import SideInput
from torchreduce.core.solver import Fitted, Problem, Saved, Solver
from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.graph.affinities import among_last_rows, fuzzy_affinities, whole_graph
from torchreduce.graph.closeness import REPULSION, fit_curve
from torchreduce.inputs.rules import (
    ARRAY,
    AUTO,
    FLAG,
    FROM_0_TO_1,
    NONE,
    POSITIVE,
    Rule,
    at_least,
    integer,
    one_of,
)
from torchreduce.inputs.tables import as_matrix
from torchreduce.methods.neighbors.density import DENSITY_EPOCHS, DENSITY_SHARE, density_gradient, log_radii
from torchreduce.methods.neighbors.extension import Newcomers, extended
from torchreduce.methods.neighbors.sampled_layout import EPOCHS_PER_STEP, place_among_neighbors, settled
from torchreduce.methods.neighbors.starts import MOST_GATHERED_ROWS, is_spectral, plain_start, spectral_start
from torchreduce.methods.neighbors.supervision import as_targets, supervised
from torchreduce.methods.neighbors.umap_layout import PHASES, UMAPLayout, umap_epoch, usual_epochs
from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.ops.search.affinities import memberships

# `global_weight` acts in so many steps before this share of the epochs, and gives the moving clusters room.
PULLS, LAYOUT_SHARE, LAYOUT_GROWTH = 5, 0.8, 1.15
LAST_SLACK = 0.45  # a late pull is gentle on a map that is nearly right, since its seams have no time to mend
SETTLING_RATE = 0.3  # of rows that are added to a map


class UMAP(PairwiseReducer):
    """Uniform manifold approximation and projection: a map of the graph of each row's nearest neighbours.

    Parameters
    ----------
    n_components : int, default 2
        From 1 to 100. More keep more neighbours, and suit clustering.
    n_neighbors : int, default 15
        The size of a neighbourhood, with the row itself. Raising it keeps more of the overall layout and
        less fine detail.
    min_dist : float, default 0.1
        How tightly points may pack, at most `spread`. Raising it spreads the clusters out.
    metric
    types
    spread : float, default 1
        The scale of the map.
    n_epochs : int or "auto", default "auto"
        "auto" is 130 up to 10,000 rows and then 100, or three times that for one component, with 200 more for
        densMAP. More refine the map.
    init : "spectral", "pca", "random" or array of shape (n, n_components), default "spectral"
        The start, which is rescaled. "spectral" is the lowest eigenvectors of the graph's Laplacian.
    densmap : bool, default False
        Make the clusters' sizes on the map follow their sizes in the data.
    supervised : bool, default False
        Weaken the edges between rows whose `y` differ. Otherwise `y` is ignored.
    target_weight : float, default 0.5
        From 0 to 1. Raising it separates the classes more sharply.
    global_weight
    random_state
    device
    verbose

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The map. Equal rows share a point.
    neighbor_recall_ : float
        The share of the true neighbours that the search found.

    Notes
    -----
    `fit(X, graph=graph)` takes the neighbours from a `NeighborGraph`.
    """

    rules: ClassVar[dict[str, Rule]] = METRIC_RULES | {
        "n_components": Rule(
            "an integer from 1 to 100 (at most 100)", lambda v: integer(1).allows(v) and v <= 100
        ),
        "n_neighbors": integer(2),
        "min_dist": at_least(0),
        "spread": POSITIVE,
        "n_epochs": NONE | AUTO | integer(1),
        "init": one_of("spectral", "pca", "random") | ARRAY,
        "densmap": FLAG,
        "supervised": FLAG,
        "target_weight": FROM_0_TO_1,
        "global_weight": FROM_0_TO_1,
    }
    advice = Advice(pca_first=50)
    side_inputs = GRAPH | {
        "y": SideInput("column", is_required=True, is_used_by=lambda umap: umap.supervised)
    }
    placing = AmongNeighbors(15, needs_every_row=False)
    keeps_sparse = True
    allows_mixed_processors = True

    n_iter_: int

    def __init__(
        self,
        n_components: int = 2,
        n_neighbors: int = 15,
        min_dist: float = 0.1,
        metric: Any = "euclidean",
        *,
        types: Mapping[Any, Any] | None = None,
        spread: float = 1.0,
        n_epochs: Any = "auto",
        init: Any = "spectral",
        densmap: bool = False,
        supervised: bool = False,
        target_weight: float = 0.5,
        global_weight: float = 0,
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.n_neighbors = n_neighbors
        self.min_dist = min_dist
        self.metric = metric
        self.types = types
        self.spread = spread
        self.n_epochs = n_epochs
        self.init = init
        self.densmap = densmap
        self.supervised = supervised
        self.target_weight = target_weight
        self.global_weight = global_weight
        self.random_state = random_state

    @property
    def graph_(self) -> Any:
        """The symmetric weights, (n, n): a scipy matrix, or a sparse tensor after a fit on a tensor.

        A fit of rows that stayed on disk has none, and nor has a map that was extended.
        """
        if not hasattr(fitted := self.tensors, "edge_weights_"):
            raise AttributeError("graph_")
        order, n = fitted.edge_order_.cpu().numpy(), len(fitted.edge_order_)
        values, columns, starts = (
            part.cpu().numpy() for part in (fitted.edge_weights_, fitted.edge_columns_, fitted.edge_starts_)
        )
        graph = scipy.sparse.csr_matrix((values, order[columns], starts), shape=(n, n))[order.argsort()]
        graph.sort_indices()
        return graph if self.gives_arrays_ else as_matrix(graph, sparse=True).to(self._home)

    def extend(self, X: Any) -> Any:
        """Add the rows of `X` to the map and to the model, and give their positions. No old point moves."""
        z = extended(self, X, self.neighbors_needed(), self._settle)
        self.drop_fitted("edge_order_", "edge_starts_", "edge_columns_", "edge_weights_")
        return z

    def neighbors_needed(self) -> int:
        return self.n_neighbors - 1

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        yield iteration_count(self.n_iter_)

    def _solver(self, problem: Problem) -> Solver:
        if self.min_dist > self.spread:
            raise ValueError(f"min_dist={self.min_dist:g} must not exceed spread={self.spread:g}.")
        return UMAPSolver(self, problem)

    def _place_among(self, indices: Tensor, distances: Tensor) -> Tensor:
        indices, distances = indices[:, : self.n_neighbors], distances[:, : self.n_neighbors]
        return place_among_neighbors(self.tensors.embedding_.float(), indices, distances, self.spread)

    def _settle(self, new: Newcomers) -> Tensor:
        edges, last = (
            among_last_rows(new.indices, memberships(new.distances).float() * new.damping, new.first, True),
            PHASES[-1],
        )
        epoch = umap_epoch(*fit_curve(self.min_dist, self.spread), last.runs, 0, SETTLING_RATE * self.spread)
        return settled(new.y, new.first, edges, REPULSION * last.repulsion, epoch, new.seed)


class UMAPSolver(UMAPLayout):
    """The first step finds the neighbours, the weights and the start. The layout takes the rest."""

    version = 2
    epochs: Saved[int]
    radii: Saved[Tensor | None] = None  # for densMAP: each point's standardised log radius in the data

    def __init__(self, umap: UMAP, problem: Problem) -> None:
        epochs = (
            usual_epochs(problem.space.n, umap.n_components) + DENSITY_EPOCHS * umap.densmap
            if umap.n_epochs in (None, "auto")
            else umap.n_epochs
        )
        super().__init__(problem, epochs, umap.min_dist, umap.spread)
        self.umap = umap
        self.targets = as_targets(problem.side["y"]).to(problem.device) if umap.supervised else None
        start_bytes = (
            48 * is_spectral(umap.init) * (self.n <= MOST_GATHERED_ROWS)
        )  # for each edge: the coarser graphs
        self.search = NeighborSearch(umap, problem, start_bytes + 100 * bool(umap.densmap or umap.supervised))

    def upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Version 1 took more epochs by default, and its fit must run to their end."""
        usual = (200 if self.n <= 10_000 else 120) + DENSITY_EPOCHS * self.umap.densmap
        return state | {"epochs": usual if self.umap.n_epochs in (None, "auto") else self.epochs}

    def step(self) -> None:
        if self.iteration >= 0:
            steps_left = math.ceil((LAYOUT_SHARE * self.epochs - self.iteration) / EPOCHS_PER_STEP)
            if (weight := self.umap.global_weight) and 0 < steps_left <= PULLS:
                self.keep_overall_layout(weight, LAYOUT_GROWTH, LAST_SLACK * (1 - steps_left / (PULLS + 1)))
            return super().step()
        umap = self.umap
        problem = self.problem
        shard = self.shard
        start = plain_start(umap.init, problem, umap.n_components)
        neighbors = self.search.find(shard)
        affinities = fuzzy_affinities(neighbors, shard)
        if self.targets is not None:
            affinities = supervised(affinities, self.targets, umap.target_weight, shard)
        self.recall = neighbors.recall
        self.radii = log_radii(neighbors, affinities, shard) if umap.densmap else None
        if is_spectral(umap.init):
            start = spectral_start(neighbors, start, problem.seed, shard, affinities)
        self.begin_from(affinities, start)

    def extra_gradient(self) -> Tensor | None:
        if self.radii is None or self.iteration < (1 - DENSITY_SHARE) * self.epochs:
            return None
        return density_gradient(self.y, SparseRows(*self.edges), self.radii, self.a, self.b, self.shard)

    def result(self) -> Fitted:
        if self.shard.scratch:
            return self.final_map(self.umap.n_components)
        starts, columns, weights = whole_graph(SparseRows(*self.edges), self.shard)
        graph = {
            "edge_order_": self.order,
            "edge_starts_": starts,
            "edge_columns_": columns,
            "edge_weights_": weights,
        }
        return self.final_map(self.umap.n_components) | graph
