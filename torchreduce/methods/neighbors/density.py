"""densMAP: rewarding the correlation between each point's local radius in the data and on the map."""

import torch
from torch import Tensor

from torchreduce.graph.affinities import Affinities, symmetric
from torchreduce.graph.recall import Neighbors
from torchreduce.ops.algebra.matrices import SparseRows
from torchreduce.ops.algebra.sparse import sums_between
from torchreduce.ops.layout.sampled_forces import CLIP
from torchreduce.runtime.shard import Shard

DENSITY_EPOCHS = 200  # added to UMAP's own
DENSITY_SHARE = 0.3  # the last share of all the epochs, in which the density term acts
STRENGTH = 2.0
VARIANCE_SHIFT = 0.1


def log_radii(neighbors: Neighbors, affinities: Affinities, shard: Shard) -> Tensor:
    """Each point's standardised log of Σ w d² / Σ w."""
    order, edges = affinities
    squares = neighbors.distances.nan_to_num(posinf=0).double().square()
    squares = (
        squares / shard.max(squares.max() if len(squares) else squares.sum()).clamp_min(1e-300)
    ).float() + 1e-30
    # An edge may come from either end or from both, so the sum of its squares needs their count.
    sums, counts = (
        symmetric(order, neighbors.indices, part, shard).weights
        for part in (squares, torch.ones_like(squares))
    )
    keys, by_key = (sums.rows() * len(order) + sums.columns).sort()
    entries = by_key[torch.searchsorted(keys, edges.rows() * len(order) + edges.columns)]
    weighted = edges.values * (sums.values / counts.values)[entries]
    radii = shard.gather(
        sums_between(weighted, edges.starts) / sums_between(edges.values, edges.starts), len(order)
    )
    logs = (radii + 1e-8 * radii.nanmedian().clamp_min(1e-30)).log()
    logs = (logs - logs.nanmean()).nan_to_num()
    return (logs / logs.std().clamp_min(1e-12)).float()


def density_gradient(y: Tensor, edges: SparseRows, radii: Tensor, a: float, b: float, shard: Shard) -> Tensor:
    """Of minus that correlation, on the scale of the edges' own forces, for this process's points."""
    n = len(y)
    rows = edges.rows() + shard.share(len(y)).start
    columns = edges.columns
    gaps = y.index_select(0, rows) - y.index_select(0, columns)
    s = (gaps.square() @ gaps.new_ones(y.shape[1])).add_(1e-12)
    closeness = 1 / (1 + a * (b * s.log()).exp())

    def totals(values: Tensor) -> Tensor:
        return shard.gather(sums_between(values, edges.starts).float(), n)

    mass = totals(closeness).clamp_min(1e-12)
    logs = (1e-8 + totals(closeness * s) / mass).log()
    variance = logs.var() + VARIANCE_SHIFT
    covariance = (logs * radii).sum() / (n - 1)
    wish = (radii - covariance * (logs - logs.mean()) / variance) / (2 * mass)

    def at_both_ends(values: Tensor) -> Tensor:
        return values.index_select(0, rows) + values.index_select(0, columns)

    slopes = (1 - b * (1 - closeness)) * at_both_ends(wish * (-logs).exp()) + b * (
        1 - closeness
    ) / s * at_both_ends(wish)
    factors = (
        2 * STRENGTH * totals(edges.values).sum() / (n * variance.sqrt()) * closeness * slopes / edges.values
    )
    terms = (gaps * factors[:, None]).nan_to_num_().clamp_(-CLIP, CLIP).mul_(-edges.values[:, None])
    return torch.stack([sums_between(column, edges.starts).float() for column in terms.T.contiguous()], dim=1)
