"""The classical map as a start for the iterative methods."""

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.methods.linear.projection import project
from torchreduce.methods.spectral.kernel_scaling import NOISE, KernelScaling
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.matrices import is_sparse, with_values
from torchreduce.ops.algebra.principal_axes import principal_axes
from torchreduce.runtime.random_streams import RandomStream
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.tiles import cached_tiles, joined, row_tiles

START_LANDMARKS = 1000


def principal_scores(x: Tensor, k: int, seed: int, shard: Shard) -> Tensor:
    """The float64 scores on the first `k` principal axes; zero past the rank."""
    data = Centred(x, shard=shard)
    return scores_on(x, data.mean, principal_axes(data, k, seed=seed).directions)


def scores_on(x: Tensor, mean: Tensor, directions: Tensor) -> Tensor:
    if is_sparse(x):
        return project(with_values(x, x.values().double()), mean, directions)
    return joined((project(x[tile].double(), mean, directions) for tile in cached_tiles(x)), len(x))


def classical_start(space: Space, k: int, seed: int, shard: Shard, is_rough: bool = False) -> Tensor:
    """A float64 start in the space's unit, with columns of zeros past the data's rank.

    Where the rows are not points, landmarks are scaled and the rest placed from them. A missing
    dissimilarity is replaced by the shortest route through a third landmark. If a rough start
    will do, as for a graph method, rows under an angular metric count as points.
    """
    if space.is_euclidean or (is_rough and space.has_coordinates):
        return principal_scores(space.rows, k, seed, shard) / space.unit
    landmarks = (
        RandomStream(seed).subset(space.n, max(START_LANDMARKS, 2 * k), space.rows.device).sort().values
    )
    among = space.to_rows(space.take(landmarks), landmarks)
    among = _bridge_gaps(among, among)
    inner = among.double().square().mul_(-0.5)
    scaler = KernelScaling(lambda rows, others, _: inner[rows][:, others].clone(), inner, seed)
    scaling = scaler.solve(k, len(inner), NOISE[space.input_dtype])
    start = inner.new_empty(space.n, k)
    for tile in row_tiles(space.n, len(landmarks), inner.device):
        rows = _bridge_gaps(space.to_rows(space.take(tile), landmarks), among)
        start[tile] = rows.double().square().mul_(-0.5) @ scaling.weights
    return start - start.mean(0)


def _bridge_gaps(rows: Tensor, among: Tensor) -> Tensor:
    missing = rows.isnan()
    if not missing.any():
        return rows
    routes = torch.full_like(rows, torch.nan)
    for via in range(0, len(among), max(1, len(among) // 100)):
        routes = routes.fmin(rows[:, via, None] + among[via])
    return routes.nan_to_num(float(among.nan_to_num().max())).where(missing, rows)
