"""Choosing a table's columns: those that are seen often enough, and those that vary most."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import is_sparse, pick_rows
from torchreduce.ops.algebra.sparse import ColumnMoments
from torchreduce.runtime.shard import Shard

DISPERSION_BINS = 20
Moments = tuple[Tensor, Tensor, Tensor]  # counts, means and variances, with a row for each batch


def presence_of(tiles: Iterable[Tensor], shard: Shard) -> tuple[Tensor, Tensor]:
    """For each column, the rows in which it is neither 0 nor missing, and those in which it is missing."""
    counts = torch.zeros((), dtype=torch.int64, device="cpu")
    for tile in tiles:
        values = tile.values() if is_sparse(tile) else tile
        masks = values.abs() > 0, values.isnan()
        counts = counts + torch.stack(
            [
                tile.col_indices()[mask].bincount(minlength=tile.shape[1]) if is_sparse(tile) else mask.sum(0)
                for mask in masks
            ]
        )
    detected, missing = shard.sum(counts)
    return detected, missing


def moments_by_batch(tiles: Iterable[Tensor], batch: Tensor | None, shard: Shard) -> Moments:
    """`batch` is that of all the rows, of which the tiles hold this process's share."""
    groups = [ColumnMoments() for _ in range(1 if batch is None else int(batch.max()) + 1)]
    first = 0 if batch is None else shard.share(len(batch)).start
    for tile in tiles:
        if batch is None:
            groups[0].add(tile)
            continue
        own = batch[first : (first := first + tile.shape[0])].to(tile.device)
        for code in (present := own.unique().tolist()):
            groups[code].add(tile if len(present) == 1 else pick_rows(tile, (own == code).nonzero()[:, 0]))
    counts, means, variances = zip(*(group.result(shard, tile) for group in groups), strict=True)
    return torch.stack(counts), torch.stack(means), torch.stack(variances)


def most_varied(moments: Moments, count: int) -> Tensor:
    """By the variance within the batches."""
    counts, _, variances = moments
    degrees = (counts - 1).clamp_min(0)
    pooled = ((variances * degrees).nansum(0) / degrees.sum(0)).nan_to_num(-1)
    return pooled.argsort(descending=True, stable=True)[:count].sort().values


def most_dispersed(moments: Moments, count: int) -> Tensor:
    """With several batches, as in scanpy: those that most batches choose, and then by their mean score."""
    _, means, variances = moments
    if len(means) == 1:
        best = _ranking(_dispersions(means[0], variances[0]))[:count]
        return torch.from_numpy(np.sort(best)).to(means.device)
    scores, votes = np.zeros(means.shape), np.zeros(means.shape[1], int)
    for own, mean, variance in zip(scores, means.cpu(), variances.cpu(), strict=True):
        if len(seen := (mean > 0).nonzero()[:, 0].numpy()):
            own[seen] = _dispersions(mean[seen], variance[seen])
            chosen = seen[_ranking(own[seen])[:count]]
            votes[chosen] += ~np.isnan(own[chosen])
    order = _ranking(pd.DataFrame(scores).mean().to_numpy())
    best = order[np.argsort(-votes[order], kind="stable")][:count]
    return torch.from_numpy(np.sort(best)).to(means.device)


def _dispersions(mean: Tensor, variance: Tensor) -> np.ndarray:
    """The log of variance over mean, standardised within bins of equal width in log(1 + mean)."""
    dispersion = pd.Series((variance / mean).log().where(variance > 0, torch.nan).cpu().numpy())
    bins = dispersion.groupby(pd.cut(mean.log1p().cpu().numpy(), DISPERSION_BINS), observed=True)
    scores = (dispersion - bins.transform("mean")) / bins.transform("std")
    return scores.mask(dispersion.notna() & (bins.transform("count") == 1), 1).to_numpy()  # alone in its bin


def _ranking(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-np.where(np.isnan(scores), -np.inf, scores), kind="stable")
