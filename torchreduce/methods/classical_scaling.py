"""Coordinates whose inner products best match -J D² J / 2: classical MDS, and other methods' start."""

import torch
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.methods.linear import project
from torchreduce.ops.centring import Centred
from torchreduce.ops.eigen import leading_signs, top_eigenpairs
from torchreduce.ops.principal_axes import principal_axes
from torchreduce.ops.sampling import Draws
from torchreduce.ops.tiles import row_tiles

START_LANDMARKS = 1000


def double_centre(matrix: Tensor) -> Tensor:
    """Remove row and column means, in place. Gives the column means that were removed."""
    means = matrix.mean(0)
    matrix.sub_(means).sub_((means - means.mean())[:, None])
    return means


def positive_part(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Eigenvalues, with zero for those that are negative or within the rounding of `dtype`."""
    noise = (4e-6 if dtype == torch.float32 else 1e-13) * values.abs().max()
    return values.where(values > noise, 0)


def principal_scores(x: Tensor, k: int, seed: int) -> Tensor:
    """The float64 scores on the first `k` principal axes; zero past the rank."""
    data = Centred(x)
    directions = principal_axes(data, k, seed=seed).directions
    tiles = row_tiles(*x.shape, x.device)
    return torch.cat([project(x[tile].double(), data.mean, directions) for tile in tiles])


def classical_start(space: Space, k: int, seed: int) -> Tensor:
    """A float64 start in the space's unit, with columns of zeros past the data's rank.

    Where the rows are not points, landmarks are scaled and the rest placed from them. A missing
    dissimilarity is replaced by the shortest route through a third landmark.
    """
    if space.is_euclidean:
        return principal_scores(space.rows, k, seed) / space.unit
    landmarks = Draws(seed).subset(space.n, max(START_LANDMARKS, 2 * k), space.rows.device).sort().values
    among = space.to_rows(space.rows[landmarks], landmarks)
    among = _bridge_gaps(among, among)
    inner = among.double().square().mul_(-0.5)
    means = double_centre(inner)
    values, vectors = top_eigenpairs(inner.matmul, len(inner), k, inner, seed)
    # A negative eigenvalue is a direction that the iterative methods can still make use of.
    sizes = positive_part(values.abs(), space.rows.dtype)
    weights = vectors * leading_signs(vectors) * sizes.rsqrt().where(sizes > 0, 0)
    parts = []
    for tile in row_tiles(space.n, len(landmarks), means.device):
        rows = _bridge_gaps(space.to_rows(space.rows[tile], landmarks), among)
        parts.append((rows.double().square() * -0.5 - means) @ weights)
    start = torch.cat(parts)
    return start - start.mean(0)


def _bridge_gaps(rows: Tensor, among: Tensor) -> Tensor:
    missing = rows.isnan()
    if not missing.any():
        return rows
    routes = torch.full_like(rows, torch.nan)
    for via in range(0, len(among), max(1, len(among) // 100)):
        routes = routes.fmin(rows[:, via, None] + among[via])
    return routes.nan_to_num(float(among.nan_to_num().max())).where(missing, rows)
