"""Keeping a map's overall layout, by moving its neighbourhoods whole towards where the data would have them.

A pull on each point would crush the neighbourhoods. Here the map is cut into cells, and each cell moves so
that its distances to some anchor rows correlate better with the mean of its rows' own dissimilarities.
"""

import torch
from scipy.spatial import KDTree
from torch import Tensor

from torchreduce.core.solver import Problem
from torchreduce.ops.algebra.matrices import SparseRows, csr
from torchreduce.ops.algebra.sparse import sparse_product, sums_between
from torchreduce.ops.search.k_means import nearest_centres, sums_by_cell
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import joined, row_tiles

SAMPLE_ROWS, ANCHORS = 20_000, 128
MOST_CELLS, ROWS_PER_CELL = 400, 20
OWN_SHARE = 0.25  # of a point's move is its own cell's, and the rest is the mean of its neighbours'
MOST_UNCOMPILED = 1000  # by the whole map's rows, so that the number of processes does not choose the route
MOVES = 4  # of the cells, in each pull
LEAST_CORRELATION = 0.4  # a weaker one would exaggerate the targets without bound


class OverallLayout:
    """It holds nothing that a fit changes, so a resumed fit builds it anew."""

    def __init__(self, problem: Problem, order: Tensor) -> None:
        self.problem, space = problem, problem.space
        self.points = RandomStream(problem.seed, Purpose.GLOBAL_LAYOUT).subset(
            space.n, SAMPLE_ROWS, order.device
        )
        rows = order[self.points]
        anchors = rows[:ANCHORS]
        tiles = row_tiles(len(rows), max(ANCHORS, space.rows.shape[1]), order.device)
        gaps = joined((space.to_rows(space.take(rows[tile]), anchors).float() for tile in tiles), len(rows))
        usual = gaps[:32].flatten().nan_to_num(0, 0).sort().values
        # Neither an outlier nor a pair that has no dissimilarity may decide the layout.
        far = usual[int(0.95 * len(usual))].clamp_min(1e-30)
        self.gaps = gaps.div_(far).nan_to_num_(1).clamp_max_(1.5)

    def pull(self, y: Tensor, edges: SparseRows, iteration: int, growth: float, slack: float) -> Tensor:
        """The move of every point. `edges` are those of this process's points, which it is smoothed along.

        The pull is gentler once the correlation is within `slack` of 1.
        """
        shard, sample = (
            self.problem.shard,
            y[self.points].double(),
        )  # so that threads cannot change a float32 move
        origin = sample.mean(0)
        unit = (sample - origin).square().sum(1).mean().sqrt().clamp_min(1e-30)
        sample = (sample - origin) / unit
        count = max(min(len(sample), 20), min(MOST_CELLS, len(sample) // ROWS_PER_CELL))
        draws = RandomStream(self.problem.seed, Purpose.GLOBAL_LAYOUT, 1, iteration)
        seeds = sample[draws.subset(len(sample), count, y.device)]
        own = (y[shard.share(len(y))] - origin) / unit
        cells = shard.gather(_cells_of(own, seeds), len(y))
        moves = (unit * self._moves(sample, cells[self.points], seeds, growth, slack)).float()[cells]
        graph = csr(edges.starts.int(), edges.columns, edges.values, (len(own), len(y)))
        degrees = sums_between(edges.values, edges.starts).float().clamp_min(1e-30)
        product = sparse_product.on_cpu if y.is_cpu and len(y) > MOST_UNCOMPILED else sparse_product
        smooth = (product(moves, graph) / degrees[:, None]).lerp_(moves[shard.share(len(y))], OWN_SHARE)
        return shard.agreed(shard.gather(smooth, len(y)))

    def _moves(self, sample: Tensor, cells: Tensor, seeds: Tensor, growth: float, slack: float) -> Tensor:
        """Of each cell, by Guttman's transform. The map keeps its size, but for the `growth`."""
        sizes = cells.bincount(minlength=len(seeds))[:, None]
        start, wanted = (
            sums_by_cell(values, cells, sizes[:, 0]).double() / sizes.clamp_min(1)
            for values in (sample, self.gaps)
        )
        shares = sizes[:, 0].double() / len(cells)
        spread = (sample - start[cells]).square().sum(1).mean().clamp_min(1e-12)
        wanted = wanted - (shares @ wanted).mean()
        variance = (shares @ wanted.square()).mean().clamp_min(1e-30)
        anchors, anchor_cells, places = sample[:ANCHORS], cells[:ANCHORS], start
        for _ in range(MOVES):
            others = anchors + (places - start)[anchor_cells]
            drawn = torch.cdist(places, others).square_().add_(spread).sqrt_()
            mean = (shares @ drawn).mean()
            deviation = (shares @ (drawn - mean).square_()).mean().sqrt()
            agreement = ((shares @ (drawn * wanted)).mean() / (deviation * variance.sqrt())).nan_to_num(1)
            # With this slope, the transform is a step up the gradient of the correlation.
            slope = deviation / (variance.sqrt() * agreement.clamp(LEAST_CORRELATION, 1))
            ratios = (wanted * slope).add_(mean).clamp_min_(0).div_(drawn)
            places = ratios.sum(1, keepdim=True) * places - ratios @ others
            places -= shares @ places
            places *= (
                (shares @ start.square()).sum() / (shares @ places.square()).sum().clamp_min(1e-30)
            ).sqrt()
        return (growth * places - start) * ((1 - agreement) / slack).clamp(0, 1)


def _cells_of(points: Tensor, seeds: Tensor) -> Tensor:
    if points.is_cpu and points.shape[1] <= 4:
        return torch.from_numpy(KDTree(seeds).query(points)[1]).long()
    return nearest_centres(points, seeds) if len(points) else points.new_zeros(0, dtype=torch.int64)
