"""Supervised UMAP: weakening the edges between rows whose targets differ."""

import pandas as pd
import torch
from torch import Tensor

from torchreduce.graph.affinities import Affinities
from torchreduce.runtime.shard import Shard

MOST_CLASSES = 100  # floats with more values than this are measurements


def as_targets(y: pd.Series) -> Tensor:
    """Classes' codes, or numbers in standard deviations. NaN, None or a class of -1 is no target."""
    numbers = pd.to_numeric(y.astype(object), errors="coerce").astype(float)
    is_numeric = numbers.count() == y.count() and not isinstance(y.dtype, pd.CategoricalDtype)
    if is_numeric and (
        (numbers.dropna() % 1 != 0).any() or (y.dtype.kind == "f" and numbers.nunique() > MOST_CLASSES)
    ):
        values = numbers / (numbers.std() or 1)
    else:
        values = pd.Series(pd.factorize(y)[0]).where(y.notna() & (numbers != -1))
    return torch.tensor(values.to_numpy(float), device="cpu")


def supervised(affinities: Affinities, targets: Tensor, target_weight: float, shard: Shard) -> Affinities:
    order, edges = affinities
    targets = targets[order]
    rows = edges.rows() + shard.share(len(order)).start
    gaps = (targets[rows] - targets[edges.columns]).abs().clamp_max(1)
    penalty = min(2.5 / (1 - target_weight), 60) if target_weight < 1 else 60
    weights = (edges.values * (-(penalty * gaps).nan_to_num(1)).exp()).clamp_min(1e-37)
    # Every row keeps one edge of full weight, as it had.
    strongest = shard.gather(
        torch.segment_reduce(weights, "max", offsets=edges.starts, unsafe=True), len(order)
    )
    one, other = weights / strongest[rows], weights / strongest[edges.columns]
    return Affinities(order, edges._replace(values=(one + other - one * other).float()))
