"""Permutation tests: whether variables follow a map, and whether groups differ in the data."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchreduce.analysis.features import axis_names
from torchreduce.analysis.spaces import data_space, on_its_device
from torchreduce.dissimilarities.spaces import Space, refuse_undefined
from torchreduce.inputs.ids import aligned, as_classes
from torchreduce.inputs.objects import names_of, understood
from torchreduce.inputs.rules import integer
from torchreduce.inputs.tables import as_matrix, listing
from torchreduce.ops.algebra.matrices import csr
from torchreduce.ops.algebra.sparse import sparse_product
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import joined, row_tiles
from torchreduce.runtime.waiting import shown_if_slow

TIE = 1e-10  # shares of variance this close are equal but for rounding


@dataclass
class Permanova:
    """The result of `permanova`: the pseudo-F ratio `f` and its `p`, for the `rows` that have a group.

    `r2` is the share of the squared dissimilarities that lies between the `groups`.
    """

    f: float
    r2: float
    p: float
    rows: int
    groups: int


@shown_if_slow("Fitting the variables")
@on_its_device
def fit_variables(
    z: Any,
    frame: Any,
    *,
    categorical: Collection[str] = (),
    permutations: int = 999,
    random_state: int = 0,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """How well the map `z` explains each column of `frame`, as vegan's `envfit` says it.

    For a number, `r2` is that of its regression on the map, and `z1`, `z2` and so on are the direction in
    which it grows. For text, or a column in `categorical`, `r2` is the share of the map's variance that lies
    between its classes. `p` is the share of the permutations, with the data itself, that do as well. Each
    variable uses the `rows` where it is known, and one that cannot be tested has NaN.
    """
    z, frame = aligned(z=z, frame=frame)
    frame = pd.DataFrame(frame if isinstance(frame, Mapping) else understood(frame)).infer_objects()
    points = as_matrix(z).detach().to(device, torch.float64)
    if len(frame) != len(points):
        raise ValueError(f"frame has {len(frame)} rows, but the map has {len(points)}.")
    if unknown := [name for name in categorical if name not in frame]:
        raise ValueError(f"categorical names {listing(unknown)}, but the columns are {listing(list(frame))}.")
    test, results = _Shuffler(permutations, random_state, points.device), []
    for name, values in frame.items():
        values = values.astype("int64").where(values.notna()) if values.dtype.kind in "mM" else values
        is_number, known = values.dtype.kind in "iuf" and name not in categorical, values.notna().to_numpy()
        own, values = points[torch.tensor(known, device=points.device)], values[known]
        own = own - own.mean(0)
        if is_number and np.isinf(values.to_numpy(float)).any():
            raise ValueError(f"The variable {name!r} has an infinite value.")
        results.append({"rows": len(own)} | (_fit_number if is_number else _fit_classes)(own, values, test))
    columns = ["r2", "p", *axis_names(points.shape[1]), "rows"]
    return pd.DataFrame(results, pd.Index(frame.columns, name="variable"), columns)


@shown_if_slow("PERMANOVA")
@on_its_device
def permanova(
    x: Any,
    groups: Any,
    *,
    metric: str = "euclidean",
    types: Mapping[Any, Any] | None = None,
    permutations: int = 999,
    random_state: int = 0,
    device: str | torch.device = "auto",
) -> Permanova:
    """Whether the groups differ in the dissimilarities of `x`, as vegan's `adonis2` tests one factor.

    Rows with no group are left out. A small `p` can also come from groups that differ only in their spread.
    """
    x, groups = aligned(x=x, groups=groups)
    with names_of(x):
        space = data_space(x, metric, types, device)
        classes, codes = as_classes(groups, space.n)
        rows = torch.from_numpy(np.flatnonzero(codes >= 0)).to(space.rows.device)
        n, count = len(rows), len(classes)
        if not 1 < count < n:
            raise ValueError(f"permanova needs two or more groups, and more rows; got {count} for {n} rows.")
        grouping = _Grouping(codes[codes >= 0], rows.device)
        if space.is_euclidean and space.has_coordinates and space.rows.shape[1] < n:
            points = space.rows[rows].double()
            between, width = grouping.share_between(points - points.mean(0)), points.shape[1]
        else:
            between, width = grouping.share_among(_squares(space, rows)), n
    r2, p = _Shuffler(permutations, random_state, rows.device)(between, n, count * width)
    if math.isnan(r2):
        raise ValueError("All the rows are equal, so no groups can differ.")
    return Permanova(r2 / (count - 1) / ((1 - r2) / (n - count)) if r2 < 1 else math.inf, r2, p, n, count)


Statistic = Callable[[Tensor], Tensor]  # of each row of a batch of permutations


class _Shuffler:
    def __init__(self, permutations: int, seed: int, device: torch.device) -> None:
        integer(1).check("permutations", permutations)
        integer(0).check("random_state", seed)
        self.count, self.seed, self.device = permutations, seed, device

    def __call__(self, statistic: Statistic, n: int, cells: int = 0) -> tuple[float, float]:
        """The statistic of the `n` rows as they are, and its p-value. A permutation takes `cells`."""
        observed = float(statistic(torch.arange(n, device=self.device)[None]))
        generator, as_good = RandomStream(self.seed, Purpose.PERMUTATIONS).generator, 1
        for batch in row_tiles(self.count, 4 * n + cells, self.device):
            orders = generator.permuted(np.tile(np.arange(n), (batch.stop - batch.start, 1)), axis=1)
            as_good += int((statistic(torch.from_numpy(orders).to(self.device)) >= observed - TIE).sum())
        return observed, math.nan if math.isnan(observed) else as_good / (self.count + 1)


class _Grouping:
    """Groups of fixed sizes. A batch of permutations, cut at those sizes, is already a sparse matrix."""

    def __init__(self, codes: np.ndarray, device: torch.device) -> None:
        self.order = torch.from_numpy(codes.argsort(kind="stable")).to(device)
        self.sizes = torch.from_numpy(np.bincount(codes)).to(device)
        self.group = torch.repeat_interleave(self.sizes)
        self.weights = self.sizes.double().rsqrt()[self.group]

    def share_between(self, centred: Tensor) -> Statistic:
        total = centred.square().sum()
        return lambda orders: self._sums(centred, orders[:, self.order]).square_().sum((1, 2)) / total

    def share_among(self, squares: Tensor) -> Statistic:
        """The same, from squared dissimilarities."""
        total = squares.sum() / len(squares)

        def share(orders: Tensor) -> Tensor:
            members = orders[:, self.order]
            sums = self._sums(squares, members).flatten(1).gather(1, self.group * len(squares) + members)
            return 1 - sums @ self.weights / total

        return share

    def _sums(self, table: Tensor, members: Tensor) -> Tensor:
        """(permutations, groups, columns): each group's sum over the root of its size."""
        starts = torch.nn.functional.pad(self.sizes.repeat(len(members)).cumsum(0), (1, 0))
        chosen = csr(
            starts, members.flatten(), self.weights.repeat(len(members)), (len(starts) - 1, len(table))
        )
        return sparse_product(table, chosen).view(len(members), len(self.sizes), -1)


def _fit_number(points: Tensor, values: pd.Series, test: _Shuffler) -> dict[str, float]:
    if values.nunique() < 2 or len(values) <= points.shape[1] + 1:
        return {}
    target = torch.from_numpy(values.to_numpy(float, copy=True)).to(points.device)
    target = torch.nn.functional.normalize(target - target.mean(), dim=0, eps=1e-300)
    basis, sizes, axes = torch.linalg.svd(points, full_matrices=False)
    basis = basis * (is_real := sizes > 1e-12 * sizes[0])
    r2, p = test(lambda orders: (target[orders] @ basis).square().sum(1), len(target))
    slopes = (target @ basis / sizes.where(is_real, 1)) @ axes
    return {"r2": r2, "p": p} | dict(
        zip(axis_names(len(slopes)), (slopes / slopes.norm()).tolist(), strict=True)
    )


def _fit_classes(points: Tensor, values: pd.Series, test: _Shuffler) -> dict[str, float]:
    classes, codes = as_classes(values, len(values))
    if not 1 < len(classes) < len(values):
        return {}
    between = _Grouping(codes, points.device).share_between(points)
    return dict(zip(("r2", "p"), test(between, len(points), len(classes) * points.shape[1]), strict=True))


def _squares(space: Space, rows: Tensor) -> Tensor:
    n, wide = len(rows), space.as_type(torch.float64)
    require_memory(9 * n * n, rows.device, f"permanova of {n:,} rows", "Test a random sample of the rows.")
    tiles = row_tiles(n, n, rows.device, least=256)
    d = joined((wide.to_rows(wide.take(rows[tile]), rows) for tile in tiles), n)
    refuse_undefined(d, lambda i, j: (int(rows[i]), int(rows[j])), "permanova")
    return d.square_()
