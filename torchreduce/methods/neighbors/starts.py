"""The starts of t-SNE, UMAP and PaCMAP."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from torchreduce.core.pairwise import given_start
from torchreduce.core.solver import Problem
from torchreduce.dissimilarities.spaces import Space
from torchreduce.graph.affinities import Affinities, fuzzy_affinities, whole_graph
from torchreduce.graph.pieces import pieces_of
from torchreduce.graph.recall import Neighbors
from torchreduce.inputs.parameters import warn_of_rank
from torchreduce.methods.neighbors.coarse_graph import CoarseGraph
from torchreduce.methods.spectral.classical_start import classical_start, scores_on
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.graph_spectrum import rough_modes
from torchreduce.ops.algebra.matrices import column_medians, take_rows
from torchreduce.ops.algebra.principal_axes import principal_axes
from torchreduce.ops.pairs.distances import euclidean
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.shard import ALONE, Shard

START_NEIGHBORS = 14
MOST_GATHERED_ROWS = 500_000
MOST_MODES = 10
SMALLEST_PIECE, MOST_PIECES = 50, 100  # smaller pieces of the graph start from the classical map alone
WEAKEST_EDGE = 1e-4  # the two sides of a weaker edge would each shrink to a dot
CLASSICAL_SHARE = 0.3  # of the start. It parts the rows that the eigenvectors put on one spot
ROOM = 6  # the distance to the nearest other piece, in a piece's own deviations
SAMPLE_ROWS = 4096
SAMPLE_CELLS = 2**20
# A start is rounded to these steps, since the iterations would magnify the rounding of each thread count.
GRAIN, MODE_GRAIN = 2**-12, 2**-8


def plain_start(init: Any, problem: Problem, k: int) -> Tensor:
    """The user's array, or else the classical map, or a random one on the axes within the data's rank."""
    if not isinstance(init, str):
        return given_start(init, problem, k)
    start = rough_start(problem.space, k, problem.seed, problem.shard if problem.shard.scratch else ALONE)
    warn_of_rank(int(start.any(0).sum()), k)
    if init == "random":
        return RandomStream(problem.seed, Purpose.LAYOUT_START, 1).uniform(
            *start.shape, like=start
        ) * start.any(0)
    return start


def rough_start(space: Space, k: int, seed: int, shard: Shard = ALONE) -> Tensor:
    """Scores on the axes of a sample, all in float64, so that `scaled` can round off what threads change."""
    if not (space.has_coordinates or space.is_euclidean):
        return classical_start(space, k, seed, ALONE)
    rows = space.rows
    size = min(SAMPLE_ROWS, max(256 + 2 * k, SAMPLE_CELLS // rows.shape[1]))
    sample = space.take(RandomStream(seed).subset(space.n, size, rows.device)).to_dense()
    data = Centred(sample.double())
    data.input_dtype = sample.dtype
    axes = principal_axes(data, k, seed=seed)
    if axes.rank < min(k, rows.shape[1]) and size < space.n:  # rare rows may hold the other axes
        return classical_start(space, k, seed, ALONE, is_rough=True)
    return shard.gather(scores_on(take_rows(rows, shard.share(space.n)), data.mean, axes.directions), space.n)


def scaled(start: Tensor, deviation: float, seed: int, grain: float = GRAIN) -> Tensor:
    """In float32, with this deviation on its widest axis. An outlier does not set the scale."""
    start = start.double() - column_medians(start)
    some = start[:: 1 + start.numel() // 2**16].abs()
    typical = some.where(some != 0, torch.nan).nanquantile(0.9, dim=0).nan_to_num().max()
    typical = typical.where(typical > 0, start.abs().max())
    start = (start / typical.clamp_min(1e-300) / grain).round().mul(grain).clamp(-4, 4).float()
    noise = RandomStream(seed, Purpose.LAYOUT_START).normal(*start.shape, like=start) * start.any(0)
    return (start + 1e-3 * noise) * (1.645 * deviation)  # 90% of a Gaussian lies within 1.645 deviations


def is_spectral(init: Any) -> bool:
    return isinstance(init, str) and init == "spectral"


def spectral_start(
    neighbors: Neighbors, classical: Tensor, seed: int, shard: Shard, affinities: Affinities | None = None
) -> Tensor:
    """The first process finds it, from `affinities` or else from UMAP's usual graph, and sends it on."""
    if len(classical) > MOST_GATHERED_ROWS:
        coarse = CoarseGraph(neighbors, shard)
        means = coarse.means(classical)
        start = _unwound(graph, means, seed) if (graph := coarse.affinities()) else means
        return coarse.spread(shard.agreed(start))
    if affinities is None:
        indices, distances = (part[:, :START_NEIGHBORS].contiguous() for part in neighbors[1:3])
        affinities = fuzzy_affinities(neighbors._replace(indices=indices, distances=distances), shard)
    whole = affinities._replace(weights=whole_graph(affinities.weights, shard))
    return shard.agreed(_unwound(whole, classical, seed) if shard.rank == 0 else classical)


def _unwound(affinities: Affinities, classical: Tensor, seed: int) -> Tensor:
    """The lowest eigenvectors of the whole graph's Laplacian, in the order of the rows.

    They follow the graph, so they unwind a curve that the `classical` map folds onto itself. They cannot say
    where separate pieces of the graph lie, or how to turn each piece, so that comes from the classical map.
    """
    classical = scaled(classical, 1.0, seed).double()
    n = len(classical)
    k = min(MOST_MODES, int(classical.any(0).sum()))
    least = max(SMALLEST_PIECE, n // MOST_PIECES)
    pieces = list(itertools.takewhile(lambda p: len(p[0]) >= least, pieces_of(affinities, WEAKEST_EDGE)))
    if not pieces or k == 0:
        return classical
    members = [torch.from_numpy(rows).to(classical.device) for rows, _ in pieces]
    centres = torch.stack([classical[rows].mean(0) for rows in members])
    room = euclidean(centres, centres).fill_diagonal_(torch.inf).amin(1) / ROOM
    start = classical.clone()
    for rows, (_, graph), centre, most_spread in zip(members, pieces, centres, room, strict=True):
        offsets = classical[rows] - centre
        spread = offsets.square().mean().sqrt()
        modes = rough_modes(graph, k, seed, classical.device)
        modes = torch.cat([scaled(mode[:, None], 1.0, seed, MODE_GRAIN) for mode in modes.T], 1).double()
        modes -= modes.mean(0)
        left, _, right = torch.linalg.svd(modes.T @ offsets[:, :k])
        shape = CLASSICAL_SHARE * offsets / spread
        shape[:, :k] += modes @ (left @ right)
        natural = math.sqrt(len(rows) / n)  # a piece that must grow to its size tears as it does so
        start[rows] = centre + shape * most_spread.clamp(natural / 20, natural)
    return start
