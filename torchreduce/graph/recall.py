"""Neighbours as a search found them, and the checks that hold an approximate search to the truth."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import looked_up
from torchreduce.runtime.shard import ALONE, Shard

LEAST_RECALL = 0.95
AIMED_RECALL = 0.965
RECALL_SAMPLE = 384
FIRST_BAND, COMPARED_NEIGHBORS = 256, 5  # in the second search for outliers' neighbours


class Neighbors(NamedTuple):
    """Of this process's share of the rows in `order`, which keeps neighbours near each other in memory."""

    order: Tensor
    indices: Tensor  # (rows, k), int32, nearest first
    distances: Tensor  # in the space's unit; infinite where there is no dissimilarity
    recall: float = 1.0

    def with_recall(self, places: Tensor, truth: Tensor, shard: Shard) -> "Neighbors":
        """`truth` has the true distances of the rows at those places in `order`."""
        share = shard.share(len(self.order))
        is_own = (places >= share.start) & (places < share.stop)
        right = count_right(self.distances[places[is_own] - share.start], truth[is_own], shard)
        return self._replace(recall=right / truth.numel())


def count_right(found: Tensor, truth: Tensor, shard: Shard = ALONE) -> int:
    """By distance, since any of several tied rows is as right as another."""
    return int(shard.sum((found <= truth[:, -1:] * (1 + 1e-5)).sum()))


def search_outliers_again(
    search: Callable[[Tensor], tuple[Tensor, Tensor]], found: Neighbors, shard: Shard, enough: float
) -> None:
    """An outlier's neighbours are all at the edge of its reach, and outliers are too few to show in a sample.

    The rows with the widest neighbourhoods, in themselves or beside those of their neighbours, go to a more
    thorough `search`, by their places. Ever larger bands follow, until one already had `enough` of them.
    """
    order, indices, distances, _ = found
    n, share = len(order), shard.share(len(order))
    radii = shard.gather(distances[:, -1].contiguous(), n)
    by_row = torch.empty_like(radii).index_copy_(0, order, radii)
    around = looked_up(by_row, indices[:, :COMPARED_NEIGHBORS]).amin(1)
    ratios = shard.gather((distances[:, -1] / around).nan_to_num(0), n)
    is_done = torch.zeros_like(radii, dtype=torch.bool)
    limit = min(n, max(FIRST_BAND, n // 400))
    while not is_done.all():
        is_in_band = torch.zeros_like(is_done)
        for widths in (radii, ratios):
            is_in_band[widths.topk(limit, sorted=False).indices] = True
        is_in_band &= ~is_done
        own = is_in_band[share].nonzero()[:, 0]
        rough = distances[own]
        if len(own):
            distances[own], indices[own] = search(own + share.start)
        if count_right(rough, distances[own], shard) >= enough * indices.shape[1] * int(is_in_band.sum()):
            return
        is_done |= is_in_band
        limit = min(n, 2 * limit)
