"""Where the features lie on a map, and which of them set each group of rows apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from torchreduce.inputs.ids import aligned, as_classes
from torchreduce.inputs.objects import coerce_input, column_names, names_of
from torchreduce.inputs.tables import as_matrix, like_input
from torchreduce.ops.algebra.matrices import is_sparse, take_rows
from torchreduce.runtime.tiles import row_tiles


def feature_scores(x: Any, z: Any, *, features: Sequence[Any] | None = None) -> pd.DataFrame:
    """Each feature's place on the map `z`: the mean of the rows' places, weighted by its values in `x`.

    These are the species scores of an ordination. The frame has a row for each feature and the columns `z1`,
    `z2` and so on. A feature that is always 0 has NaN. `features` names the columns, if `x` does not.
    """
    x, z = aligned(x=coerce_input(x), z=z)
    with names_of(x):
        weights = as_matrix(x, sparse=True, non_negative_for="feature_scores").detach().cpu()
    places = as_matrix(z).detach().cpu().double().numpy()
    if len(places) != weights.shape[0]:
        raise ValueError(f"The data has {weights.shape[0]} rows, but the map has {len(places)}.")
    extended = np.c_[np.ones(len(places)), places]
    sums: Any = sum(tile.T @ extended[rows] for rows, tile in _tiles(weights))
    with np.errstate(invalid="ignore"):
        scores = sums[:, 1:] / sums[:, :1]
    return pd.DataFrame(scores, _names(x, features, len(scores)), axis_names(places.shape[1]))


def markers(x: Any, groups: Any, *, features: Sequence[Any] | None = None) -> pd.DataFrame:
    """For each group and feature, how the group's rows differ from all the others, best markers first.

    `score` is `mean` less `mean_elsewhere`, in standard deviations of all the rows. `share` and
    `share_elsewhere` count the rows that are not 0. Rows with no group are left out. There are no p-values,
    since groups that were found in the same data would make them far too small.
    """
    x, groups = aligned(x=coerce_input(x), groups=groups)
    with names_of(x):
        values = as_matrix(x, sparse=True).detach().cpu()
    classes, codes = as_classes(groups, values.shape[0])
    if len(classes) < 2:
        raise ValueError(f"markers needs at least two groups; got {len(classes)}.")
    known = np.flatnonzero(codes >= 0)
    members = scipy.sparse.csc_array((np.ones(len(known)), (codes[known], known)), (len(classes), len(codes)))
    # One row is subtracted before squaring, so that a large offset costs no precision.
    origin = 0 if is_sparse(values) else values[0].double().numpy()
    inside = np.zeros((3, len(classes), values.shape[1]))
    for rows, tile in _tiles(values):
        offsets = tile if is_sparse(values) else tile - origin
        for total, part in zip(inside, (offsets, offsets * offsets, tile != 0), strict=True):
            sums = members[:, rows] @ part
            total += sums.toarray() if is_sparse(values) else sums
    sizes = members.sum(1)[:, None]
    everyone = inside.sum(1, keepdims=True)
    mean, _, share = inside / sizes
    other_mean, _, other_share = (everyone - inside) / (len(known) - sizes)
    deviation = np.sqrt((everyone[1] / len(known) - (everyone[0] / len(known)) ** 2).clip(0))
    score = (mean - other_mean) / np.where(deviation > 0, deviation, np.inf)
    order = np.argsort(-score, axis=1, kind="stable")
    figures = {"score": score, "mean": mean + origin, "mean_elsewhere": other_mean + origin}
    figures |= {"share": share, "share_elsewhere": other_share}
    return pd.DataFrame(
        {
            "group": pd.Categorical.from_codes(np.arange(len(classes)).repeat(order.shape[1]), classes),
            "feature": _names(x, features, order.shape[1])[order.ravel()],
        }
        | {name: np.take_along_axis(table, order, 1).ravel() for name, table in figures.items()}
    )


def axis_names(count: int) -> list[str]:
    return [f"z{axis + 1}" for axis in range(count)]


def _tiles(x: Any) -> Any:
    """Ranges of rows, and those rows as a float64 array or SciPy matrix."""
    for rows in row_tiles(x.shape[0], x.shape[1] // (16 if is_sparse(x) else 1), x.device):
        yield rows, like_input(take_rows(x, rows), None).astype(float)


def _names(x: Any, features: Sequence[Any] | None, count: int) -> pd.Index:
    names = column_names(x) if features is None else features
    if names is not None and len(names) != count:
        raise ValueError(f"There are {len(names)} names in features for {count} columns.")
    return pd.Index(range(count) if names is None else names, name="feature")
