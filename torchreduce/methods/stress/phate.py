"""PHATE: potential of heat diffusion for affinity-based transition embedding."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, Picture, Score
from torchreduce.core.solver import Problem
from torchreduce.dissimilarities.coding import METRIC_RULES
from torchreduce.exceptions import RankWarning
from torchreduce.graph.affinities import Affinities, symmetric
from torchreduce.graph.diffusion import as_chances, through_landmarks
from torchreduce.graph.recall import Neighbors
from torchreduce.inputs.rules import AUTO, POSITIVE, Rule, integer
from torchreduce.methods.spectral.piecewise import Piece, PiecewiseReducer
from torchreduce.methods.stress.metric import MetricMDS
from torchreduce.ops.algebra.coarsening import Graph
from torchreduce.ops.algebra.products import product
from torchreduce.ops.pairs.distances import euclidean
from torchreduce.runtime.interrupts import interruptible
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.shard import ALONE
from torchreduce.runtime.warning import muted

SEARCHED_PER_NEIGHBOR = 6
WEAKEST_WEIGHT = 1e-4
LEAST_CHANCE = 1e-7
NEGLIGIBLE = 1e-15  # products of smaller chances would leave float32's range, and be slow
LANDMARKS = 2000
MOST_STEPS = 100


class PHATE(PiecewiseReducer):
    """A map of trajectories and their branches: metric MDS of the potentials -log(Pᵗ) of a random walk.

    Parameters
    ----------
    n_components : int, default 2
        The columns of the map.
    n_neighbors : int, default 5
        The neighbour whose distance is each row's bandwidth ε. Raising it smooths the map, and joins pieces.
    metric
    types
    decay : float, default 40
        The weight at a distance d is exp(-(d / ε) ** decay). Lowering it reaches farther.
    t : int or "auto", default "auto"
        The steps of the walk. More remove more noise, and then detail. "auto" is the knee of the entropy.
    random_state
    device
    verbose

    Attributes
    ----------
    embedding_ : array of shape (n, n_components)
        The map. Equal rows share a point.
    t_ : int
        The steps that were taken.
    entropy_ : array of shape (100,)
        The von Neumann entropy after 1 to 100 steps; empty if `t` was given.
    pieces_ : array of shape (n,)
        Each row's piece of the graph, with 0 for the largest. The other attributes describe that one.

    Notes
    -----
    `fit(X, graph=graph)` takes the neighbours from a `NeighborGraph`.
    """

    rules: ClassVar[dict[str, Rule]] = METRIC_RULES | {
        "n_neighbors": integer(1),
        "decay": POSITIVE,
        "t": AUTO | integer(1),
    }
    advice = Advice(pca_first=100)
    weakest_edge = 0.0  # the potentials' floor keeps weakly joined groups from shrinking

    t_: int
    entropy_: Tensor

    def __init__(
        self,
        n_components: int = 2,
        n_neighbors: int = 5,
        metric: Any = "euclidean",
        *,
        types: Mapping[Any, Any] | None = None,
        decay: float = 40.0,
        t: Any = "auto",
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.types = types
        self.random_state = random_state
        self.decay = decay
        self.t = t

    def neighbors_needed(self) -> int:
        return SEARCHED_PER_NEIGHBOR * self.n_neighbors

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        yield Score("t", self.t_, "The steps of the random walk.")
        if len(self.tensors.entropy_):
            caption = (
                "The walk forgets noise quickly, and structure slowly. It stops at the knee between the two."
            )
            yield Picture("entropy", caption, self._draw_entropy)

    def _draw_entropy(self, ax: Any) -> None:
        ax.plot(range(1, MOST_STEPS + 1), self.tensors.entropy_.cpu().numpy())
        ax.axvline(self.t_, color="#555555", linestyle="--", linewidth=0.8)
        ax.set(xlabel="steps of the walk", ylabel="von Neumann entropy")

    def _weights(self, distances: Tensor) -> Tensor:
        """Equal rows, and those with no dissimilarity, do not set a row's bandwidth."""
        known = distances.nan_to_num(posinf=0)
        bandwidth = known[:, : self.n_neighbors].amax(1, keepdim=True)
        bandwidth = bandwidth.where(bandwidth > 0, known.where(known > 0, 1).amin(1, keepdim=True))
        weights = (distances / bandwidth).pow_(self.decay).clamp_max_(20).neg_().exp_()
        return weights.where(weights >= WEAKEST_WEIGHT, 0)

    def _edges(self, neighbors: Neighbors) -> Affinities:
        return symmetric(
            neighbors.order, neighbors.indices, self._weights(neighbors.distances).float() / 2, ALONE
        )

    def _fit_piece(self, graph: Graph, k: int, problem: Problem) -> Piece:
        n = graph.shape[0]
        device = problem.device
        kernel = graph + scipy.sparse.eye_array(n, format="csr")
        to_cells, from_cells = (
            through_landmarks(kernel, LANDMARKS, problem.seed, device) if n > LANDMARKS else (None, None)
        )
        chances = as_chances(kernel) if to_cells is None else from_cells @ to_cells
        require_memory(64 * chances.shape[0] ** 2, device, "PHATE", "Use device='cpu'.")
        walk = torch.from_numpy(chances.toarray()).to(device, torch.float32 if n > 500 else torch.float64)
        entropy = _entropies(walk) if self.t == "auto" else walk.new_empty(0, dtype=torch.float64)
        t = 1 + _knee(entropy.cpu().numpy()) if self.t == "auto" else int(self.t)
        positions = _scaled(_power(walk, t).add_(LEAST_CHANCE).log_(), k, problem.seed)
        if to_cells is not None:
            positions = torch.from_numpy(to_cells @ positions.cpu().numpy()).to(device)
        shortcut = None if to_cells is None else f"built on {len(walk):,} landmarks"
        return Piece(positions, summary={"t_": t, "entropy_": entropy, "approximation_": shortcut})

    def _place_in_pieces(self, indices: Tensor, distances: Tensor, pieces: Tensor) -> Tensor:
        return self._mean_offsets(indices, self._weights(distances), pieces)


def _entropies(walk: Tensor) -> Tensor:
    """Of the walk's eigenvalues to each power, taken as shares of their sum.

    The walk is reversible, so √(P ∘ Pᵀ) is symmetric and has the same ones.
    """
    values = interruptible(torch.linalg.eigvalsh)(walk.mul(walk.T).sqrt_()).double()
    steps = torch.arange(1, MOST_STEPS + 1, device=walk.device)[:, None]
    return torch.special.entr((steps * values.abs().clamp_min(1e-30).log()).softmax(1)).sum(1)


def _knee(curve: np.ndarray) -> int:
    """Where the curve is farthest below its chord. Two fitted lines can have several best places."""
    return int((np.linspace(curve[0], curve[-1], len(curve)) - curve).argmax())


def _power(walk: Tensor, t: int) -> Tensor:
    result = walk = torch.threshold(walk, NEGLIGIBLE, 0)
    for bit in f"{t:b}"[1:]:
        for factor in (result, walk)[: 1 + int(bit)]:
            result = torch.threshold_(product(result, factor), NEGLIGIBLE, 0)
    return result


def _scaled(potentials: Tensor, k: int, seed: int) -> Tensor:
    if k == 0:
        return potentials.new_zeros(len(potentials), 0, dtype=torch.float64)
    mds = MetricMDS(k, "precomputed", n_init=1, random_state=seed, device=potentials.device, verbose=False)
    with muted(RankWarning):
        return mds.fit_transform(euclidean(potentials, potentials)).double()
