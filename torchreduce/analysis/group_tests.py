"""PERMANOVA: whether groups, or a measurement, make a difference in the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchreduce.analysis.shuffling import Grouping, Shuffler, Statistic, Units
from torchreduce.analysis.spaces import data_space, on_its_device
from torchreduce.dissimilarities.spaces import Space, refuse_undefined
from torchreduce.inputs.ids import aligned, are_classes, as_classes, as_labels
from torchreduce.inputs.objects import names_of
from torchreduce.inputs.rules import AUTO, FLAG
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.progress import showing_progress
from torchreduce.runtime.tiles import joined, row_tiles


@dataclass
class Permanova:
    """The result of `permanova`: the pseudo-F ratio `f` and its `p`, for the `rows` that have a value.

    `r2` is the share of the squared dissimilarities that lies between the `groups`. For a measurement it is
    the share that follows the measurement, and `groups` is None.
    """

    f: float
    r2: float
    p: float
    rows: int
    groups: int | None


@showing_progress("PERMANOVA")
@on_its_device
def permanova(
    x: Any,
    groups: Any,
    *,
    categorical: bool | str = "auto",
    subjects: Any = None,
    metric: str = "euclidean",
    types: Mapping[Any, Any] | None = None,
    permutations: int = 999,
    random_state: int = 0,
    device: str | torch.device = "auto",
) -> Permanova:
    """Whether the groups differ in the dissimilarities of `x`, as vegan's `adonis2` tests one term.

    Numbers with fractions are a measurement, with one degree of freedom, and other values are classes.
    `categorical` says which is meant. `subjects` names the subject of each row, if some were measured more
    than once. Whole subjects are then exchanged, and each must be in one group.

    Rows with no group are left out. A small `p` can also come from groups that differ only in their spread.
    """
    (AUTO | FLAG).check("categorical", categorical)
    x, groups, subjects = aligned(x=x, groups=groups, subjects=subjects)
    with names_of(x):
        space = data_space(x, metric, types, device)
        labels = as_labels(groups, space.n).infer_objects()
        known = labels.notna().to_numpy()
        rows = torch.from_numpy(np.flatnonzero(known)).to(space.rows.device)
        labels = labels[known]
        n = len(rows)
        count = labels.nunique()
        is_measurement = _is_measurement(labels, categorical)
        freedom = 1 if is_measurement else count - 1
        if count < 2 or n <= freedom + 1:
            raise ValueError(f"permanova needs two or more groups, and more rows; got {count} for {n} rows.")
        values = as_measurements(labels, "groups") if is_measurement else as_classes(labels, n)[1]
        subjects = None if subjects is None else as_labels(subjects, space.n)[known]
        units = Units(values, subjects, "groups", rows.device)
        if space.is_euclidean and space.has_coordinates and space.rows.shape[1] < n:
            points = space.rows[rows].double()
            points = points - points.mean(0)
            width = points.shape[1]
            share = _share_along(points, units) if is_measurement else Grouping(units).share_between(points)
        else:
            squares = _squares(space, rows)
            width = n
            share = _share_among(squares, units) if is_measurement else Grouping(units).share_among(squares)
    r2, p = Shuffler(permutations, random_state)(share, units, (freedom + 1) * width)
    if math.isnan(r2):
        raise ValueError("All the rows are equal, so no groups can differ.")
    f = r2 / freedom / ((1 - r2) / (n - freedom - 1)) if r2 < 1 else math.inf
    return Permanova(f, r2, p, n, None if is_measurement else count)


def as_measurements(values: pd.Series, name: str) -> np.ndarray:
    """In float64, about 0 and in a unit whose squares are safe."""
    if values.dtype.kind not in "biufmM":
        raise ValueError(f"{name} must be numbers to be a measurement.")
    numbers = (values.astype("int64") if values.dtype.kind in "mM" else values).to_numpy(float)
    if np.isinf(numbers).any():
        raise ValueError(f"{name} has an infinite value.")
    numbers = numbers - numbers.mean()
    return numbers / (np.abs(numbers).max() or 1)


def _is_measurement(labels: pd.Series, categorical: bool | str) -> bool:
    if categorical != "auto" or labels.dtype.kind not in "iuf":
        return categorical != "auto" and not categorical
    if (labels % 1 != 0).any():
        return True
    if len(labels) > 2 and not are_classes(labels):
        raise ValueError(
            f"groups has {labels.nunique()} different whole numbers in {len(labels)} rows. Pass "
            "categorical=False if they are a measurement, or categorical=True if they number classes."
        )
    return False


def _share_along(centred: Tensor, units: Units) -> Statistic:
    total = centred.square().sum()
    sums = units.sums(centred)
    return lambda orders: (units.standardised(orders) @ sums).square().sum(1) / total


def _share_among(squares: Tensor, units: Units) -> Statistic:
    """The same, from squared dissimilarities."""
    total = squares.sum() / len(squares)
    sums = units.pair_sums(squares)

    def share(orders: Tensor) -> Tensor:
        values = units.standardised(orders)
        return -(values @ sums * values).sum(1) / total

    return share


def _squares(space: Space, rows: Tensor) -> Tensor:
    n = len(rows)
    wide = space.as_type(torch.float64)
    require_memory(9 * n * n, rows.device, f"permanova of {n:,} rows", "Test a random sample of the rows.")
    tiles = row_tiles(n, n, rows.device, least=256)
    d = joined((wide.to_rows(wide.take(rows[tile]), rows) for tile in tiles), n)
    refuse_undefined(d, lambda i, j: (int(rows[i]), int(rows[j])), "permanova")
    return d.square_()
