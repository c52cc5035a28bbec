"""t-distributed stochastic neighbour embedding."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, Score, Wording, iteration_count
from torchreduce.core.neighbor_search import GRAPH, NeighborSearch, search_facts
from torchreduce.core.pairwise import PairwiseReducer, first_duplicates
from torchreduce.core.placing_among import AmongNeighbors, with_unrelated_apart
from torchreduce.core.solver import Fitted, Problem, Solver
from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.graph.affinities import (
    among_last_rows,
    check_perplexity,
    neighbor_count,
    perplexity_affinities,
)
from torchreduce.inputs.rules import ARRAY, AUTO, FROM_0_TO_1, POSITIVE, Rule, at_least, integer, one_of
from torchreduce.methods.neighbors.extension import Newcomers, extended
from torchreduce.methods.neighbors.starts import is_spectral, plain_start, spectral_start
from torchreduce.methods.neighbors.tsne_layout import (
    ITERATIONS_PER_STEP,
    Schedule,
    TSNELayout,
    at_least_two_columns,
    settled,
    shrunken_start,
)
from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.ops.layout.forces import attraction
from torchreduce.ops.layout.repulsion_plan import plan_repulsion
from torchreduce.ops.search.affinities import conditional_probabilities

PLACEMENT_PERPLEXITY = 5.0  # a new row follows its very nearest neighbours
PLACEMENT_ITERATIONS = 100
PLACEMENT_BORDER = 10.0
# With `global_weight`. The clusters soon drift back, so the pulls go on until so many steps are left.
LAST_PULL, LAYOUT_SLACK = 3, 0.1
# The last pulls are gentler, and give the clusters some room. A map that grew sooner would be slower.
FADING_STEPS, GROWING_STEPS, LAYOUT_GROWTH = 6, 14, 1.025
# A larger map keeps a third of the neighbours. Their weights alone have about this power of the perplexity.
MOST_ROWS_WITH_ALL_NEIGHBORS, THINNED_POWER = 2_000_000, 0.83
# A map grows at one pace, whatever its rows. With more than so many, it would end far short of its best size.
MOST_ROWS_WITH_ROOM, MOST_ENLARGEMENT = 100_000, 6


class TSNE(PairwiseReducer):
    """t-distributed stochastic neighbour embedding: a map in which each row's nearest stay near it.

    Parameters
    ----------
    n_components : int, default 2
        1, 2 or 3. A third keeps more neighbours, and takes longer.
    perplexity : float or list of float, default 30
        The effective number of neighbours, below the number of rows. Raising it keeps more of the overall
        layout and less fine detail, and takes longer. A list keeps the structure at each of its scales.
    metric
    types
    init : "spectral", "pca", "random" or array of shape (n, n_components), default "spectral"
        The start, as for `UMAP`. It is shrunk to a standard deviation of 1e-4, unless it is an array and
        `early_iter` is 0.
    early_exaggeration : float, default 12
        The factor on attraction at first. Raising it gathers clusters more tightly before they spread.
    early_iter : int, default 250
        The exaggerated iterations. More give the clusters longer to find their places.
    max_iter : int, default 750
        All the iterations; there is no tolerance. More spread the clusters further.
    learning_rate : float or "auto", default "auto"
        For the gradient without its factor 4. Raising it moves points faster, until they scatter. "auto" is
        n over the present exaggeration.
    global_weight
    random_state
    device
    verbose

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The map. Equal rows share a point.
    kl_divergence_ : float
        KL(P‖Q), with P over each row's 3 × perplexity nearest neighbours.
    neighbor_recall_ : float
        The share of the true neighbours that the search found.

    Notes
    -----
    `fit(X, graph=graph)` takes the neighbours from a `NeighborGraph`.
    """

    wording = Wording("t-SNE", "t-SNE")
    rules: ClassVar[dict[str, Rule]] = METRIC_RULES | {
        "n_components": Rule("1, 2 or 3 (at most 3)", lambda v: integer(1).allows(v) and v <= 3),
        "perplexity": POSITIVE
        | Rule(
            "a list of them",
            lambda v: isinstance(v, list | tuple) and len(v) > 0 and all(map(POSITIVE.allows, v)),
        ),
        "init": one_of("spectral", "pca", "random") | ARRAY,
        "early_exaggeration": at_least(1),
        "early_iter": integer(0),
        "max_iter": integer(1),
        "learning_rate": AUTO | POSITIVE,
        "global_weight": FROM_0_TO_1,
    }
    advice = Advice(pca_first=50, warm_start={"early_iter": 0, "max_iter": 250})
    side_inputs = GRAPH
    placing = AmongNeighbors(neighbor_count(PLACEMENT_PERPLEXITY), needs_every_row=False)
    keeps_sparse = True
    allows_mixed_processors = True

    kl_divergence_: Tensor
    perplexity_: float
    n_iter_: int

    def __init__(
        self,
        n_components: int = 2,
        perplexity: Any = 30,
        metric: str = "euclidean",
        *,
        types: Mapping[Any, Any] | None = None,
        init: Any = "spectral",
        early_exaggeration: float = 12,
        early_iter: int = 250,
        max_iter: int = 750,
        learning_rate: Any = "auto",
        global_weight: float = 0,
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.perplexity = perplexity
        self.metric = metric
        self.types = types
        self.init = init
        self.early_exaggeration = early_exaggeration
        self.early_iter = early_iter
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.global_weight = global_weight
        self.random_state = random_state

    def extend(self, X: Any) -> Any:
        """Add the rows of `X` to the map and to the model, and give their positions. No old point moves."""
        return extended(self, X, neighbor_count(self.perplexity_), self._settle)

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        meaning = "What t-SNE minimises. Compare it only at the same data and perplexity."
        yield Score("kl_divergence", float(self.kl_divergence_), meaning)
        yield iteration_count(self.n_iter_)

    def neighbors_needed(self) -> int:
        return neighbor_count(max(self.perplexities))

    @property
    def perplexities(self) -> list[float]:
        return list(self.perplexity) if isinstance(self.perplexity, list | tuple) else [self.perplexity]

    def _solver(self, problem: Problem) -> Solver:
        for perplexity in self.perplexities:
            check_perplexity(perplexity, len(problem.rows))
        if self.max_iter <= self.early_iter and self.early_exaggeration > 1:
            raise ValueError(
                f"max_iter={self.max_iter} would end the fit during the early_iter={self.early_iter} "
                "exaggerated iterations. Raise max_iter or lower early_iter."
            )
        return TSNESolver(self, problem)

    def _place_among(self, indices: Tensor, distances: Tensor) -> Tensor:
        """Minimise each row's own KL divergence against the frozen map."""
        frozen = at_least_two_columns(self.tensors.embedding_.float())
        perplexity = min(PLACEMENT_PERPLEXITY, self.perplexity_)
        indices, distances = (part[:, : neighbor_count(perplexity)] for part in (indices, distances))
        p = conditional_probabilities(distances, perplexity)
        # Start on the neighbour that suits the others best: their mean may lie between clusters.
        near = frozen[indices]
        costs = [(p * (near - spot[:, None]).square().sum(2).log1p()).sum(1) for spot in near.unbind(1)]
        y = frozen[indices.gather(1, torch.stack(costs, 1).argmin(1, keepdim=True))[:, 0]]
        affinities = SparseRows.from_neighbors(indices, p)
        active = frozen.any(0)
        field = plan_repulsion(frozen, PLACEMENT_BORDER).field_of(frozen)
        velocity = torch.zeros_like(y)
        for _ in range(PLACEMENT_ITERATIONS):
            push, potential = field(y)
            velocity = 0.5 * velocity + 0.5 * (push / potential[:, None] - attraction(y, frozen, affinities))
            y = y + velocity * active
        return y[:, : self.n_components_]

    def _settle(self, new: Newcomers) -> Tensor:
        p = conditional_probabilities(new.distances, min(self.perplexity_, new.distances.shape[1]))
        return settled(new.y, new.first, among_last_rows(new.indices, p * new.damping, new.first))[
            :, : self.n_components_
        ]


class TSNESolver(TSNELayout):
    """The first step finds the start, the neighbours and P. The layout takes the rest."""

    def __init__(self, tsne: TSNE, problem: Problem) -> None:
        crowding = len(problem.rows) / MOST_ROWS_WITH_ROOM
        is_enlarged = tsne.n_components == 2 and tsne.early_iter > 0
        enlargement = min(MOST_ENLARGEMENT, math.sqrt(crowding)) if is_enlarged else 1
        schedule = Schedule(
            tsne.early_exaggeration, tsne.early_iter, tsne.max_iter, tsne.learning_rate, enlargement
        )
        super().__init__(schedule, problem)
        self.tsne = tsne
        self.is_thinned = self.n > MOST_ROWS_WITH_ALL_NEIGHBORS
        count = math.ceil(max(tsne.perplexities)) if self.is_thinned else None
        self.search = NeighborSearch(tsne, problem, count=count)

    def step(self) -> None:
        if self.iteration >= 0:
            steps_left = math.ceil((self.schedule.max_iter - self.iteration) / ITERATIONS_PER_STEP)
            if (weight := self.tsne.global_weight) and steps_left >= LAST_PULL and steps_left % 2:
                growth = LAYOUT_GROWTH if steps_left < GROWING_STEPS else 1
                self.keep_overall_layout(weight * min(1, steps_left / FADING_STEPS), growth, LAYOUT_SLACK)
            return super().step()
        tsne = self.tsne
        problem = self.problem
        shard = self.shard
        start = plain_start(tsne.init, problem, tsne.n_components)
        neighbors = self.search.find(shard)
        if is_spectral(tsne.init):
            start = spectral_start(neighbors, start, problem.seed, shard)
        goes_on = not isinstance(tsne.init, str) and tsne.early_iter == 0
        start = start - start.mean(0) if goes_on else shrunken_start(start, problem.seed)
        self.recall = neighbors.recall
        perplexities = [value**THINNED_POWER if self.is_thinned else value for value in tsne.perplexities]
        self.begin(perplexity_affinities(neighbors, perplexities, shard), start[first_duplicates(problem)])

    def result(self) -> Fitted:
        y = super().result()["embedding_"][first_duplicates(self.problem)]
        y = (y - y.mean(0))[:, : self.tsne.n_components]
        thinning = f"each row's nearest {self.search.count} neighbours alone" if self.is_thinned else None
        facts = search_facts(self.recall, plan_repulsion(self.y).approximation, thinning)
        return (
            facts
            | with_unrelated_apart(y, self.has_edges(), self.problem)
            | {
                "kl_divergence_": self.divergence(at_least_two_columns(y[self.order])),
                "perplexity_": float(min(self.tsne.perplexities)),
                "n_iter_": self.iteration,
            }
        )
