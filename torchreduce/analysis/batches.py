"""How well batches are mixed, and whether they can be told from the labels."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
import torch

from torchreduce.analysis.spaces import data_space, on_its_device, some_rows
from torchreduce.graph.search import nearest_rows
from torchreduce.inputs.ids import aligned, as_classes
from torchreduce.inputs.rules import integer
from torchreduce.inputs.tables import listing

CONFOUNDED, WHOLLY_CONFOUNDED = 0.3, 0.99  # shares of the labels' entropy that the batches explain
ALL_BUT, LUCK = 0.99, 0.001


@on_its_device
def mixing(
    z: Any,
    batch: Any,
    *,
    k: int = 30,
    metric: str = "euclidean",
    types: Mapping[Any, Any] | None = None,
    sample: int = 5000,
    random_state: int = 0,
    device: str | torch.device = "auto",
) -> float:
    """The share of a row's `k` nearest that come from other batches, over the share that chance would give.

    It is 0 for batches that lie apart, and about 1 if they are wholly mixed. It is a mean over at most
    `sample` random rows, and `k` is kept below half the mean size of a batch. One batch gives NaN.
    """
    integer(1).check("k", k)
    z, batch = aligned(z=z, batch=batch)
    space = data_space(z, metric, types, device)
    names, codes = as_classes(batch, space.n)
    if (codes < 0).any():
        raise ValueError(f"batch is missing for row {int(codes.argmin())}.")
    if len(names) < 2:
        return math.nan
    k = max(1, min(k, space.n // (2 * len(names))))
    chosen = some_rows(space, sample, random_state)
    rows, near = chosen.cpu().numpy(), nearest_rows(space, k + 1, space.take(chosen))[0].cpu().numpy()
    # The row itself is the one to leave out, and among equal rows it need not come first.
    near = np.take_along_axis(near, (near == rows[:, None]).argsort(1, kind="stable")[:, :k], 1)
    by_chance = (space.n - np.bincount(codes)[codes[rows]]) / (space.n - 1)
    return float((codes[near] != codes[rows, None]).mean() / by_chance.mean())


def confounding(batch: pd.Series, labels: pd.Series) -> str | None:
    """Sentences on labels that go with the batches, if any do."""
    table = pd.crosstab(labels.to_numpy(), batch.to_numpy())
    if min(table.shape) < 2:
        return None
    entropy = scipy.stats.entropy
    counts = table.to_numpy()
    explained = 1 - entropy(counts) @ counts.sum(0) / counts.sum() / entropy(counts.sum(1))
    home_shares = counts.sum(0)[counts.argmax(1)] / counts.sum()
    is_confined = (counts.max(1) >= ALL_BUT * counts.sum(1)) & (home_shares ** counts.max(1) < LUCK)
    if explained >= WHOLLY_CONFOUNDED:
        return (
            "The batch is confounded with the labels: each batch has one label. No method can tell a "
            "batch's effect from a difference between the labels, and removing one removes the other."
        )
    sentences = []
    if explained >= CONFOUNDED and scipy.stats.chi2_contingency(counts).pvalue < 10 * LUCK:
        sentences.append(f"Knowing a row's batch gives {explained:.0%} of the information in its label.")
    if is_confined.any():
        sentences.append(f"The rows labelled {listing(table.index[is_confined])} come from one batch each.")
    if not sentences:
        return None
    return " ".join(
        [
            "The batch is partly confounded with the labels.",
            *sentences,
            "Their differences may be the batches'.",
        ]
    )
