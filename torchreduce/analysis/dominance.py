"""Finding the columns whose units make them the whole map."""

from typing import Any

import numpy as np
import torch

from torchreduce.analysis.spaces import some_rows
from torchreduce.core.chain import Stages
from torchreduce.dissimilarities.spaces import Space

SAMPLE_ROWS = 2000
SAMPLE_CELLS = 2**23
MOST_COLUMNS = 3
LEAD = 10  # in variance, over every other column
MOST_VARIANCE = 0.5
DRAWN_WHOLE = 0.9
UNSCALED = ("euclidean", "manhattan", "cosine", "correlation", "braycurtis")


def dominant_columns(space: Space, z: np.ndarray, model: Any) -> list[int]:
    """The positions of up to three columns that are far wider than the rest, and that make the map `z`.

    `space` has the rows as `model` compares them. The list is empty if there are no such columns.
    """
    is_by_feature = space.rows.shape[1] == getattr(model, "n_features_in_", 0) > 1  # a whitened one is not
    model = Stages.of(model).method
    settings = model.get_params()
    metric = getattr(model, "coding_", settings).get("metric", "euclidean")
    if metric not in UNSCALED or settings.get("kernel") == "precomputed" or not is_by_feature:
        return []
    rows = some_rows(space, max(200, min(SAMPLE_ROWS, SAMPLE_CELLS // space.rows.shape[1])), 0)
    values = space.take(rows).to_dense().double().cpu()
    values = (values - values.nanmean(0)).nan_to_num()
    values = values / values.abs().max().clamp_min(1e-300)
    variances, order = values.square().sum(0).sort(descending=True)
    leads = (variances[:-1] >= LEAD * variances[1:]) & (variances[1:] > 0)
    if not len(counts := 1 + leads[:MOST_COLUMNS].nonzero()[:, 0]):
        return []
    count = int(counts[-1])
    if variances[:count].sum() < MOST_VARIANCE * variances.sum():
        # Among many narrow columns, a wide one can have a small share and still be an axis of the map.
        points = torch.from_numpy(np.array(z[rows.cpu().numpy(), :2], float))
        axes = torch.linalg.svd(points - points.mean(0), full_matrices=False).U
        if (axes.T @ values[:, order[0]]).square().sum() < DRAWN_WHOLE * variances[0]:
            return []
    return order[:count].tolist()
