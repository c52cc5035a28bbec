"""Pairwise controlled manifold approximation, and LocalMAP."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, iteration_count
from torchreduce.core.neighbor_search import GRAPH, NeighborSearch
from torchreduce.core.pairwise import PairwiseReducer
from torchreduce.core.placing_among import AmongNeighbors
from torchreduce.core.solver import Fitted, Problem, Solver
from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.graph.affinities import Affinities, among_last_rows, symmetric
from torchreduce.graph.recall import Neighbors
from torchreduce.graph.search import with_far_gaps
from torchreduce.inputs.rules import ARRAY, FLAG, Rule, integer, one_of
from torchreduce.methods.neighbors.extension import Newcomers, extended
from torchreduce.methods.neighbors.sampled_layout import SampledLayout, place_among_neighbors, settled
from torchreduce.methods.neighbors.starts import (
    is_spectral,
    plain_start,
    scaled,
    spectral_start,
)
from torchreduce.ops.algebra.matrices import SparseRows, inverse_of, looked_up
from torchreduce.ops.layout.sampled_forces import LOCALMAP_FORCE, PACMAP_FORCE, Epoch
from torchreduce.ops.search.affinities import edges_within
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.stages import all_rows_of
from torchreduce.runtime.tiles import row_tiles, tiles_of

EXTRA_CANDIDATES = 50
MID_NEAR_SHARE, FAR_SHARE = 0.5, 2.0  # of `n_neighbors`
CIRCLE_ROWS = 2**18  # a larger table is dealt into circles, and a row finds its mid-near pairs in its own
PHASES = (100, 200, 450)  # the iteration that each ends at
ADAM = 0.9, 0.999
SETTLING_RATE = 0.3  # of rows that are added to a map


class PaCMAP(PairwiseReducer):
    """Pairwise controlled manifold approximation: a map from near, mid-near and far pairs of rows.

    Parameters
    ----------
    n_components : int, default 2
        The dimensions of the map. More keep more neighbours.
    n_neighbors : int, default 10
        The near pairs of each row. Raising it keeps more of the overall layout and less fine detail.
    metric
    types
    local : bool, default False
        End as LocalMAP does, which parts clusters that touch.
    init : "pca", "spectral", "random" or array of shape (n, n_components), default "pca"
        The start, which is rescaled. For other metrics "pca" is classical scaling.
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
        "n_neighbors": integer(1),
        "local": FLAG,
        "init": one_of("spectral", "pca", "random") | ARRAY,
    }
    advice = Advice(pca_first=50)
    side_inputs = GRAPH
    placing = AmongNeighbors(10, needs_every_row=False)
    keeps_sparse = True
    allows_mixed_processors = True

    n_iter_: int

    def __init__(
        self,
        n_components: int = 2,
        n_neighbors: int = 10,
        metric: Any = "euclidean",
        *,
        types: Mapping[Any, Any] | None = None,
        local: bool = False,
        init: Any = "pca",
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.types = types
        self.local = local
        self.init = init
        self.random_state = random_state

    def extend(self, X: Any) -> Any:
        """Add the rows of `X` to the map and to the model, and give their positions. No old point moves."""
        return extended(self, X, self.n_neighbors, self._settle)

    def neighbors_needed(self) -> int:
        return self.n_neighbors + EXTRA_CANDIDATES

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        yield iteration_count(self.n_iter_)

    def _solver(self, problem: Problem) -> Solver:
        return PaCMAPSolver(self, problem)

    def _place_among(self, indices: Tensor, distances: Tensor) -> Tensor:
        return place_among_neighbors(self.tensors.embedding_.float(), indices, distances, spread=2.0)

    def _settle(self, new: Newcomers) -> Tensor:
        edges = among_last_rows(new.indices, new.distances.isfinite() * new.damping, new.first)
        force_kind, runs = _last_force(self.local)
        epoch = Epoch(force_kind, 1.0, 0.0, runs, 0, SETTLING_RATE, *ADAM)
        return settled(new.y, new.first, edges, FAR_SHARE, epoch, new.seed)


class PaCMAPSolver(SampledLayout):
    """Near pairs have a positive weight, and mid-near pairs a negative one. Each epoch draws far pairs."""

    _has_mid_near_pairs = True

    def __init__(self, pacmap: PaCMAP, problem: Problem) -> None:
        super().__init__(problem, PHASES[-1])
        self.search = NeighborSearch(pacmap, problem)
        self.pacmap = pacmap
        self.near_count = min(pacmap.n_neighbors, max(1, (self.n - 1) // 4))

    def step(self) -> None:
        if self.iteration < 0:
            return self._begin()
        if self.iteration >= PHASES[1] and self._has_mid_near_pairs:  # which have done their work
            self._has_mid_near_pairs = False
            edges = SparseRows(*self.edges)
            self.edges = list(edges_within(edges.values, edges, 0, torch.inf))
        super().step()

    def epoch(self, salt: int) -> Epoch:
        force_kind, runs = _last_force(is_local=False)
        early = self.iteration / PHASES[0]
        near, mid_near = (2.0, 1000 * (1 - early) + 3 * early) if early < 1 else (3.0, 3.0)
        if self.iteration >= PHASES[1]:
            near, mid_near = 1.0, 0.0
            force_kind, runs = _last_force(self.pacmap.local)
        # New far pairs in each iteration keep the points moving, so the rate must fall for them to settle.
        rate = min(1.0, (PHASES[2] - self.iteration) / 150)
        return Epoch(force_kind, near, mid_near, runs, salt, rate, *ADAM)

    def repulsion(self) -> Tensor:
        return self.y.new_full((self.own.stop - self.own.start,), 2 * FAR_SHARE * self.near_count)

    def result(self) -> Fitted:
        return self.final_map(self.pacmap.n_components)

    def _begin(self) -> None:
        pacmap = self.pacmap
        problem = self.problem
        shard = self.shard
        start = plain_start(pacmap.init, problem, pacmap.n_components)
        neighbors = self.search.find(shard)
        if is_spectral(pacmap.init):
            start = spectral_start(neighbors, start, problem.seed, shard)
        order = neighbors.order
        self.recall = neighbors.recall
        near, weights = self._near_pairs(neighbors)
        mid_near = self._mid_near_pairs(order)
        near_edges = symmetric(order, near, weights, shard).weights
        mid_edges = symmetric(order, mid_near, -torch.ones_like(mid_near, dtype=torch.float32), shard).weights
        self.begin(
            Affinities(order, _side_by_side(near_edges, mid_edges)), scaled(start[order], 0.01, problem.seed)
        )

    def _near_pairs(self, neighbors: Neighbors) -> tuple[Tensor, Tensor]:
        """The nearest by d² / σᵢσⱼ, where σ is the mean distance to the fourth to sixth neighbours."""
        order, indices, distances, _ = neighbors
        d = with_far_gaps(distances)
        scales = self.shard.gather(d[:, min(3, d.shape[1] - 1) : 6].mean(1), self.n)[inverse_of(order)]
        scales = scales.maximum(1e-6 * d.new_tensor(float(scales.median()) or 1))
        near = indices.new_empty(len(d), self.near_count)
        weights = torch.empty_like(near, dtype=torch.float32)
        for tile in tiles_of(d):
            costs = (d[tile] / looked_up(scales, indices[tile])).mul_(d[tile])
            best = costs.topk(self.near_count, largest=False).indices
            near[tile], weights[tile] = (
                indices[tile].gather(1, best),
                distances[tile].gather(1, best).isfinite(),
            )
        return near, weights

    def _mid_near_pairs(self, order: Tensor) -> Tensor:
        """Each is the second nearest of six random rows."""
        space, count = self.problem.space, max(1, round(MID_NEAR_SHARE * self.near_count))
        draws = RandomStream(self.problem.seed, Purpose.MID_NEAR_PAIRS)
        dealt = draws.subset(self.n, self.n, self.device)
        circles = dealt.tensor_split(max(1, self.n // CIRCLE_ROWS) if space.has_coordinates else 1)
        offsets = torch.from_numpy(draws.generator.integers(1, len(circles[-1]), 6 * count)).to(self.device)

        def pairs_in(circle: Tensor, places: Tensor) -> Tensor:
            d = space.at_offsets(circle, offsets)[:, places].nan_to_num_(torch.inf)
            second = d.T.unflatten(1, (count, 6)).topk(2, largest=False).indices[..., 1]
            chosen = offsets[second + 6 * torch.arange(count, device=self.device)]
            return circle[(places[:, None] + chosen) % len(circle)].int()

        def pairs_of(some: slice) -> list[Tensor]:
            parts, first = [], 0
            for circle in circles:
                places = torch.arange(len(circle), device=self.device)
                places = places[max(0, some.start - first) : max(0, some.stop - first)]
                parts += [pairs_in(circle, places)] if len(places) or len(circles) == 1 else []
                first += len(circle)
            return [torch.cat(parts)]

        (pairs,) = all_rows_of("mid-near pairs", self.n, pairs_of, self.shard, 4)
        return pairs.to(self.device)[inverse_of(dealt)[order[self.own]]]


def _last_force(is_local: bool) -> tuple[int, int]:
    """Its kind, and its runs of negative samples."""
    return (LOCALMAP_FORCE, 6) if is_local else (PACMAP_FORCE, 2)


def _side_by_side(first: SparseRows, second: SparseRows) -> SparseRows:
    """Each row's entries from both. A pair that is in both stays two entries."""
    starts = first.starts + second.starts
    columns, values = (part.new_empty(len(first.values) + len(second.values)) for part in first[1:])
    for rows in row_tiles(len(starts) - 1, len(values) // len(starts), starts.device):
        for edges, before in ((first, second.starts[:-1]), (second, first.starts[1:])):
            own = edges.take(rows)
            places = (before[rows] + edges.starts[rows.start]).repeat_interleave(own.starts.diff())
            places += torch.arange(len(own.values), device=before.device)
            columns[places], values[places] = own.columns, own.values
    return SparseRows(starts, columns, values)
