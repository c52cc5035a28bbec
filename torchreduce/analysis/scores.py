"""How well a map keeps the data's neighbours, distances and classes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
import torch
from torch import Tensor

from torchreduce.analysis.borders import groups_of
from torchreduce.analysis.islands import islands_on
from torchreduce.analysis.proportions import gap_distortion, size_distortion
from torchreduce.analysis.spaces import (
    data_and_map,
    fitted_space,
    nearest_first,
    on_its_device,
    pair_values,
    placed,
    some_rows,
    to_others,
)
from torchreduce.analysis.votes import label_scores
from torchreduce.core.chain import Stages, needed_by
from torchreduce.core.reducer import Reducer
from torchreduce.dissimilarities.spaces import MatrixSpace, Space
from torchreduce.graph.neighbor_graph import neighbors_by_row
from torchreduce.inputs.ids import aligned
from torchreduce.inputs.rules import integer
from torchreduce.inputs.tables import as_matrix
from torchreduce.ops.algebra.matrices import pick_rows
from torchreduce.ops.pairs.ranks import ranks_in_rows
from torchreduce.runtime.progress import showing_progress
from torchreduce.runtime.tiles import row_tiles

PAIR_SAMPLE = 1000
LAYOUT_SAMPLE = 2000
MOST_RESTORED_CELLS = 2**24


@showing_progress("Scoring the map")
@on_its_device
def quality(
    x: Any,
    z: Any,
    labels: Any = None,
    *,
    model: Any = None,
    side: Mapping[str, Any] | None = None,
    k: int = 10,
    metric: str | None = None,
    types: Mapping[Any, Any] | None = None,
    sample: int = 2000,
    random_state: int = 0,
    device: str | torch.device = "auto",
) -> dict[str, float]:
    """Scores of the map `z` of the rows `x`. The manual's page on analysis describes each.

    Neighbour scores are means over `rows_scored` random rows, at most `sample`, each compared with
    every other row; `k` is kept below half the rows. `distance_correlation` is Spearman's, over all
    pairs of at most 1,000 rows. `knn_accuracy` needs `labels`, and leaves out rows that have none.
    If `model` was fitted with labels, it is fitted again to score them on rows that are held out. `side`
    has any other inputs of that fit, with a value for each row of `x` in order.
    `reconstruction_error` needs a `model` with an inverse: it is ‖x - x̂‖² over ‖x - mean‖².

    Without a `metric`, the rows are compared as the `model` compares them, or else by plain distance.
    A map is read by plain distance, unless it is the data in another form and `metric` suits it better.
    """
    integer(1).check("k", k)
    x, z, labels = aligned(x=x, z=z, labels=labels)
    model = placed(model, torch.device(device))
    stages = Stages.of(model)
    x = (
        stages.to_reference.transform(x, **needed_by(stages.to_reference, side or {}))
        if len(stages.to_reference)
        else x
    )
    model = stages.reduction
    if metric is None and types is None and model is not None:
        data, drawn = data_and_map(fitted_space(model, x, device), z, "euclidean", None, device)
    else:
        data, drawn = data_and_map(x, z, metric or "euclidean", types, device)
    n = data.n
    rows = some_rows(data, sample, random_state)
    k = max(1, min(k, (n - 1) // 2))
    sums = torch.zeros(3, dtype=torch.float64, device=rows.device)
    for tile in row_tiles(len(rows), n, rows.device, least=128):
        in_data, on_map = (to_others(space, rows[tile]) for space in (data, drawn))
        intruders = ranks_in_rows(in_data, nearest_first(on_map, k))
        missed = ranks_in_rows(on_map, nearest_first(in_data, k))
        sums += torch.stack(
            [(intruders <= k).sum(), (intruders - k).clamp_min(0).sum(), (missed - k).clamp_min(0).sum()]
        )
    kept, *penalties = (sums / (len(rows) * k)).tolist()
    trust, continuity = (1 - 2 * penalty / max(1, 2 * n - 3 * k - 1) for penalty in penalties)
    scores = {"neighbour_recall": kept, "trustworthiness": trust, "continuity": continuity}
    d, e = (
        pair_values(space, some_rows(data, min(sample, PAIR_SAMPLE), random_state)).cpu().numpy()
        for space in (data, drawn)
    )
    d, e = d[~np.isnan(d)], e[~np.isnan(d)]
    scores["distance_correlation"] = (
        float(scipy.stats.spearmanr(d, e)[0]) if len(d) and np.ptp(d) and np.ptp(e) else math.nan
    )
    scores |= _layout_scores(data, drawn, sample, random_state)
    if labels is not None:
        scores |= label_scores(drawn, labels, k, sample, random_state, model, x, side or {})
    facts = {"components": drawn.rows.shape[1], "neighbours": k, "rows_scored": len(rows)}
    if _can_restore(model) and not isinstance(data, MatrixSpace):
        rows = rows[:: 1 + len(rows) * data.rows.shape[1] // MOST_RESTORED_CELLS]
        given = (
            pick_rows(as_matrix(x, sparse=True, missing=True).detach().to(rows.device), rows)
            .to_dense()
            .double()
        )
        scores["reconstruction_error"] = _reconstruction_error(given, drawn.rows[rows], model)
    return scores | facts


@showing_progress("Each row's neighbours")
@on_its_device
def point_recall(
    x: Any,
    z: Any,
    *,
    k: int = 10,
    metric: str = "euclidean",
    types: Mapping[Any, Any] | None = None,
    random_state: int = 0,
    device: str | torch.device = "auto",
) -> np.ndarray:
    """For every row, the share of its `k` nearest in the data that are among its `k` nearest on the map.

    On large data the search is approximate, as that of `neighbors` is.
    """
    integer(1).check("k", k)
    spaces = data_and_map(x, z, metric, types, device)
    k = max(1, min(k, (spaces[0].n - 1) // 2))
    near, drawn = (neighbors_by_row(space, k, "auto", random_state).indices for space in spaces)
    kept = (torch.cat([near, drawn], 1).sort().values.diff() == 0).sum(1)
    return kept.cpu().numpy() / k


def is_quick_to_search(rows: int, columns: int) -> bool:
    """Whether `point_recall` takes seconds at most, under any metric."""
    return rows**2 * columns <= 2e11


def _can_restore(model: Any) -> bool:
    return hasattr(Stages.of(model).method, "inverse_transform")


def _reconstruction_error(given: Tensor, z: Tensor, model: Any) -> float:
    """Over the known cells, in the units that the model fitted them in."""
    scale = model.column_units() if isinstance(model, Reducer) else 1
    scale = torch.as_tensor(scale, device=given.device)
    restored = torch.as_tensor(model.inverse_transform(z), device=given.device).flatten(1)
    misfit, spread = (((given - other) / scale).square().nansum() for other in (restored, given.nanmean(0)))
    return float(misfit / spread)


def _layout_scores(data: Space, drawn: Space, sample: int, seed: int) -> dict[str, float]:
    """The islands are those of the first two axes, which a picture shows."""
    rows = some_rows(data, min(sample, LAYOUT_SAMPLE), seed)
    in_data, on_map = (space.to_rows(space.take(rows), rows).cpu().numpy() for space in (data, drawn))
    is_picture = drawn.is_euclidean and drawn.has_coordinates
    z = drawn.rows[:, :2].double().cpu().numpy() if is_picture else np.zeros((drawn.n, 1))
    islands = islands_on(z, rows.cpu().numpy())
    scores = {
        "gap_distortion": gap_distortion(in_data, on_map, islands),
        "islands": max(1, int(islands.max()) + 1),
    }
    if islands.max() < 1:
        return scores
    sizes = np.bincount(islands[islands >= 0])
    groups = groups_of(islands, in_data)
    return scores | {
        "size_distortion": size_distortion(in_data, on_map, islands),
        "separate_groups": int(groups.max()) + 1,
        "islands_apart": float(pd.Series(sizes).groupby(groups).max().sum() / sizes.sum()),
    }
