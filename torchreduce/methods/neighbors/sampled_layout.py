"""The layout that UMAP and PaCMAP share: Adam on neighbours' pulls and on pushes from negative samples."""

import abc
import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchreduce.core.neighbor_search import search_facts
from torchreduce.core.pairwise import first_duplicates
from torchreduce.core.placing_among import with_unrelated_apart
from torchreduce.core.solver import Fitted, Problem, Saved
from torchreduce.graph.affinities import Affinities
from torchreduce.methods.neighbors.layout import GraphLayout
from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.ops.algebra.sparse import sums_between
from torchreduce.ops.layout.sampled_forces import RUN, Epoch, sampled_step, transposed_rows
from torchreduce.ops.search.affinities import memberships
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import row_tiles

EPOCHS_PER_STEP = 10
POOL = 2**14
SETTLING_EPOCHS = 100


class SampledLayout(GraphLayout):
    """After `begin`, each step takes ten epochs. A method defines `epoch` and `repulsion`."""

    log_every = 5
    moments: Saved[Tensor]

    def __init__(self, problem: Problem, epochs: int) -> None:
        super().__init__(problem)
        self.epochs = epochs
        self.most_steps = 1 + math.ceil(epochs / EPOCHS_PER_STEP)

    @abc.abstractmethod
    def epoch(self, salt: int) -> Epoch:
        """The settings for the present iteration, with its rate before Adam's correction."""

    @abc.abstractmethod
    def repulsion(self) -> Tensor:
        """For each of this process's points, the weight of all its negative samples together."""

    def extra_gradient(self) -> Tensor | None:
        return None

    def begin(self, affinities: Affinities, start: Tensor) -> None:
        """`start` is in the order of the affinities. The kernels take the axes in twos."""
        self.take_graph(affinities)
        self.y = self.shard.agreed(pad(start.float(), (0, start.shape[1] % 2)).contiguous())
        self.moments = self.y.new_zeros(self.own.stop - self.own.start, 2, self.y.shape[1])
        self.iteration = 0

    def step(self) -> None:
        edges = SparseRows(*self.edges)
        repulsion = self.repulsion()
        for _ in range(min(EPOCHS_PER_STEP, self.epochs - self.iteration)):
            count = self.iteration + 1
            epoch = _corrected(self.epoch(self._salts[self.iteration]), count)
            shuffled = transposed_rows(self.y, self._negative_pool())
            moved, self.moments = sampled_step(
                self.y, shuffled, self.own.start, edges, repulsion, self.extra_gradient(), self.moments, epoch
            )
            self.y = self.shard.gather(moved, self.n)
            self.iteration = count
        self.done = self.iteration >= self.epochs

    def progress(self) -> dict[str, float]:
        return {"iteration": self.iteration}

    def final_map(self, n_components: int) -> Fitted:
        """Centred, and with equal rows on one point."""
        y = self.in_row_order(self.y)[first_duplicates(self.problem), :n_components]
        centre = y.mean(0, dtype=torch.float64).float()
        placed = with_unrelated_apart(y - centre, self.has_edges(), self.problem)
        return search_facts(self.recall) | placed | {"n_iter_": self.iteration}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"moments": self.shard.gather(self.moments, self.n)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.moments = self.moments[self.own].contiguous()
        self.most_steps = 1 + math.ceil(self.epochs / EPOCHS_PER_STEP)

    def _negative_pool(self) -> Tensor:
        """The points that this epoch's negative samples come from: few enough to stay in the cache."""
        first = self.iteration * POOL % self.n if self.n > POOL else 0
        return self._shuffle[first : first + min(self.n, POOL) + RUN]

    @functools.cached_property
    def _shuffle(self) -> Tensor:
        order = RandomStream(self.problem.seed, Purpose.LAYOUT_NEGATIVES).subset(self.n, self.n, self.device)
        return torch.cat([order, order[torch.arange(POOL + RUN, device=self.device) % self.n]])

    @functools.cached_property
    def _salts(self) -> list[int]:
        return (
            RandomStream(self.problem.seed, Purpose.LAYOUT_NEGATIVES, 1)
            .generator.integers(2**31, size=self.epochs)
            .tolist()
        )


def _corrected(epoch: Epoch, count: int) -> Epoch:
    """For the start of Adam's moments at 0."""
    return epoch._replace(rate=epoch.rate * math.sqrt(1 - epoch.memory**count) / (1 - epoch.momentum**count))


def settled(y: Tensor, first: int, edges: SparseRows, repulsion: float, epoch: Epoch, seed: int) -> Tensor:
    """The points from `first` on, once they have come to rest among the others, which do not move.

    `repulsion` is for each unit of a point's weights, and the rate falls from that of `epoch` to 0.
    """
    n, width = y.shape
    y = pad(y, (0, width % 2)).contiguous()
    weights = repulsion * sums_between(edges.values, edges.starts).float()
    moments, draws = y.new_zeros(n - first, 2, y.shape[1]), RandomStream(seed, Purpose.EXTENSION, 1)
    for count in range(SETTLING_EPOCHS):
        pool = torch.from_numpy(draws.generator.integers(n, size=min(4 * n, POOL) + RUN)).to(y.device)
        rate, salt = epoch.rate * (1 - count / SETTLING_EPOCHS) ** 2, int(draws.generator.integers(2**31))
        present = _corrected(epoch._replace(rate=rate, salt=salt), count + 1)
        y[first:], moments = sampled_step(
            y, transposed_rows(y, pool), first, edges, weights, None, moments, present
        )
    return y[first:, :width]


def place_among_neighbors(frozen: Tensor, indices: Tensor, distances: Tensor, spread: float) -> Tensor:
    """Each new row at the heart of its neighbours on the map, where `spread` is a small gap.

    No other row counts, and there is no repulsion, which would ring the clusters with new rows.
    """
    positions = frozen.new_empty(len(indices), frozen.shape[1])
    for tile in row_tiles(len(indices), indices.shape[1] ** 2 * frozen.shape[1], frozen.device):
        near = frozen[indices[tile]]
        d = distances[tile]
        weights = memberships(d)[..., None]

        def closeness(gaps: Tensor) -> Tensor:
            return 1 / (1 + gaps.square().sum(-1, keepdim=True) / spread**2)

        # Start on the neighbour that has most of the others around it: their mean may lie between clusters.
        support = (weights[:, None] * closeness(near[:, :, None] - near[:, None])).sum(2)
        y = near.gather(1, support.argmax(1, keepdim=True).expand(-1, -1, near.shape[2]))
        for _ in range(8):
            pulls = weights * closeness(near - y)
            y = (pulls * near).sum(1, keepdim=True) / pulls.sum(1, keepdim=True)
        # A row that nearly equals a training row belongs beside it.
        likeness = (
            (1 - 2 * d[:, :1] / d.where(d.isfinite(), torch.nan).nanmean(1, keepdim=True))
            .clamp_min(0)
            .nan_to_num(1)
        )
        positions[tile] = y[:, 0].lerp(near[:, 0], likeness.to(y.dtype))
    return positions
