"""Preparing a table's values before they are reduced."""

import collections
import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core.reducer import Reducer
from torchreduce.core.solver import DirectSolver, Fitted, Problem, Solver
from torchreduce.inputs.logarithms import base_of_logarithms
from torchreduce.inputs.rules import AUTO, FLAG, NONE, POSITIVE, Rule, integer, one_of
from torchreduce.inputs.tables import as_matrix
from torchreduce.ops.algebra.matrices import (
    column_medians,
    csr,
    is_sparse,
    looked_up,
    with_values,
)
from torchreduce.ops.algebra.sparse import column_moments, row_sums, scaled_rows, select_columns
from torchreduce.ops.rows import MappedRows, Rows
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.naming import column_name, row_name
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.tiles import joined, row_tiles
from torchreduce.runtime.warning import warn

DISPERSION_BINS = 20
USUAL_TOTAL = 1e4


class Preprocess(Reducer):
    """The usual steps from counts or measurements to a table that can be reduced, in the order listed.

    Sparse data stays sparse.

    Parameters
    ----------
    normalize : float, "median" or None, default None
        The total that each row is scaled to. "median" is that of the training rows' totals. Raising it
        makes a later logarithm flatten the large values more.
    log1p : bool, default False
        Take log(1 + x).
    impute : "mean", "median" or None, default None
        What each missing cell gets from its column.
    top_features : int or None, default None
        Keep at most this many columns: those most dispersed, before the logarithm, among columns of like
        mean. This is scanpy's "seurat" flavour. More keep more signal, and more noise.
    standardize : bool, default False
        Centre each column and divide it by its standard deviation (n - 1).
    center : bool or "auto", default "auto"
        Whether `standardize` centres. "auto" does unless the fit is on sparse data, which would become
        dense. PCA and Euclidean distances are the same either way.

    Attributes
    ----------
    features_ : array of shape (n_components_,)
        The positions of the columns that are kept. `get_feature_names_out` gives their names.
    total_ : float or None
        The total that rows are scaled to.
    mean_, scale_ : array of shape (n_components_,)
        What each kept column is centred on and divided by.
    """

    rules: ClassVar[dict[str, Rule]] = {
        "normalize": NONE | POSITIVE | one_of("median"),
        "log1p": FLAG,
        "impute": NONE | one_of("mean", "median"),
        "top_features": NONE | integer(1),
        "standardize": FLAG,
        "center": AUTO | FLAG,
    }

    keeps_columns = True
    streams = True

    total_: float | None

    def __init__(
        self,
        normalize: Any = None,
        log1p: bool = False,
        impute: str | None = None,
        top_features: int | None = None,
        standardize: bool = False,
        *,
        center: Any = "auto",
    ) -> None:
        super().__init__(None)
        self.normalize = normalize
        self.log1p = log1p
        self.impute = impute
        self.top_features = top_features
        self.standardize = standardize
        self.center = center

    def inverse_transform(self, X: Any) -> Any:
        """The values before `standardize` and `log1p`. Rows stay normalised, and left-out columns are 0."""

        def restore(z: Tensor) -> Tensor:
            x = z * self.tensors.scale_ + self.tensors.mean_
            x = (x.expm1() if self.log1p else x).to(z.dtype)
            return z.new_zeros(len(z), self.n_features_in_).index_copy(1, self.tensors.features_, x)

        return self._map_back(restore, X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        names = self.column_names_ if input_features is None else input_features
        names = [f"x{place}" for place in range(self.n_features_in_)] if names is None else names
        return np.array(names, object)[self.tensors.features_.cpu().numpy()]

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        needs_counts = [name for name in ("normalize", "log1p", "top_features") if getattr(self, name)]
        rows = as_matrix(x, sparse=True, missing=True, non_negative_for=next(iter(needs_counts), None))
        if self.log1p or self.normalize:
            _refuse_logarithms(rows, "log1p" if self.log1p else "normalize", is_fit=learned is not None)
        return rows

    def _refuse_non_finite(self, positions: Tensor, problem: Problem | None = None, first: int = 0) -> Tensor:
        """A missing cell stays missing."""
        return positions

    def _cells_per_row(self) -> int:
        return self.n_features_in_

    def _reads_seldom(self, rows: Rows) -> bool:
        return True

    def rows_after(self, rows: Rows, side: dict[str, Tensor] | None = None) -> Rows:
        if self._stay_sparse(rows):
            return MappedRows(rows, self._map_sparse, self.n_components_)
        return super().rows_after(rows, side)

    def _map_all(self, rows: Rows, side: dict[str, Tensor]) -> Tensor:
        is_at_once = self._stay_sparse(rows) and not rows.is_on_disk
        return self._map_sparse(rows.whole()) if is_at_once else super()._map_all(rows, side)

    def _stay_sparse(self, rows: Rows) -> bool:
        return rows.is_sparse and not self.tensors.mean_.any()

    def _map_sparse(self, x: Tensor) -> Tensor:
        """The rows stay where they are: this takes no longer than moving them would."""
        fitted = self.tensors
        features, fill, scale = (t.to(x.device) for t in (fitted.features_, fitted.fill_, fitted.scale_))
        x = self._counts_to_values(x, self.total_, features)
        values, columns = x.values(), x.col_indices()
        if self.impute:
            values = values.where(~values.isnan(), looked_up(fill, columns))
        if self.standardize:
            values = values / looked_up(scale, columns)
        return with_values(x, values.to(x.dtype))

    def _map(self, x: Tensor) -> Tensor:
        fitted = self.tensors
        x = self._counts_to_values(x.to_dense(), self.total_, fitted.features_)
        return ((torch.where(x.isnan(), fitted.fill_, x) - fitted.mean_) / fitted.scale_).to(x.dtype)

    def _counts_to_values(self, x: Tensor, total: float | None, features: Tensor) -> Tensor:
        """The steps that go row by row. Columns are chosen first, so that the rest has less to do."""
        factors = _factors(x, total) if total else None
        if not is_sparse(x):
            x = x if len(features) == x.shape[1] else x.index_select(1, features)
            x = scaled_rows(x, factors)
            return x.log1p() if self.log1p else x
        entry_bytes = 24 * len(features) / x.shape[1] + 24 * x.is_cuda  # a GPU selects by masks
        require_memory(entry_bytes * len(x.values()), x.device, "Preprocessing", "Set top_features.")
        if len(features) < x.shape[1]:
            places = features.new_full((x.shape[1],), -1).index_copy(
                0, features, torch.arange(len(features)).to(features)
            )
            starts, columns, values = select_columns(x.values(), x, places.to(x.col_indices().dtype))
            x = csr(starts.to(columns.dtype), columns, values, (x.shape[0], len(features)))
        x = scaled_rows(x, factors)
        return with_values(x, x.values().log1p()) if self.log1p else x

    def _solver(self, problem: Problem) -> Solver:
        shard = problem.shard if len(problem.rows) >= problem.shard.world else ALONE
        return DirectSolver(lambda: self._learn(problem.rows, shard), problem.rows.device)

    def _learn(self, x: Rows, shard: Shard) -> Fitted:
        own = x.subset(shard.share(len(x)))
        total, features = self._learn_total_and_features(x, shard)
        mean = torch.zeros(len(features), dtype=torch.float64, device=x.device)
        fill, scale = mean + torch.nan, mean + 1
        if self.impute or self.standardize:
            counts, centre, variance = column_moments(
                (self._counts_to_values(tile, total, features) for tile in _tiles(own)), shard
            )
            if not counts.all():
                raise ValueError(
                    f"Column {column_name(features[counts.argmin()])} has no values at all. Drop it."
                )
            if self.impute:
                fill = self._medians(x, total, features) if self.impute == "median" else centre
                centre, variance = _with_gaps_filled(counts, centre, variance, fill, x.shape[0])
            if self.standardize:
                scale = variance.sqrt().where(variance > 0, 1)
                mean = centre if (not x.is_sparse if self.center == "auto" else self.center) else mean
        learned = {"features_": features, "fill_": fill, "mean_": mean, "scale_": scale}
        return learned | {"n_components_": len(features), "total_": total}

    def _learn_total_and_features(self, x: Rows, shard: Shard) -> tuple[float | None, Tensor]:
        """In one pass. The moments are taken at any total, and scaled once the real one is known."""
        own = x.subset(shard.share(len(x)))
        features = torch.arange(x.shape[1], device=x.device)
        is_choosing = bool(self.top_features and self.top_features < len(features))
        totals = torch.empty(len(own), dtype=torch.float64, device=x.device)
        assumed = USUAL_TOTAL if self.normalize == "median" else self.normalize

        def normalised() -> Iterator[Tensor]:
            first = 0
            for tile in _tiles(own):
                totals[first : first + tile.shape[0]] = sums = _totals(tile)
                first += tile.shape[0]
                yield scaled_rows(tile, assumed / sums.where(sums > 0, 1)) if is_choosing else tile

        tiles = normalised() if self.normalize else _tiles(own)
        if is_choosing and not self.normalize and (base := base_of_logarithms(next(x.blocks()))):
            tiles = (_counts_behind(tile, base) for tile in tiles)  # dispersion is that of the counts
        if is_choosing:
            _, mean, variance = column_moments(tiles, shard)
        elif self.normalize:
            collections.deque(tiles, 0)
        total = self._total_of(shard.gather(totals, len(x))) if self.normalize else None
        if self.top_features and is_choosing:
            gain = total / assumed if total else 1
            features = _most_dispersed(mean * gain, variance * gain**2, self.top_features)
        return total, features

    def _total_of(self, totals: Tensor) -> float:
        if len(empty := (totals == 0).nonzero()[:, 0]):
            more = f", and so are {len(empty) - 1:,} more" if len(empty) > 1 else ""
            warn(
                f"Row {row_name(empty[0])} is all zeros{more}. Such rows cannot be normalised, and stay 0.",
                UserWarning,
            )
        if self.normalize != "median":
            return float(self.normalize)
        return float(np.median(totals[totals > 0].cpu().numpy())) if len(empty) < len(totals) else 1.0

    def _medians(self, x: Rows, total: float | None, features: Tensor) -> Tensor:
        """A few columns at a time, so that the data is never copied whole."""
        medians = features.new_empty(len(features), dtype=torch.float64)
        for some in row_tiles(len(features), x.shape[0] // (32 if x.is_on_disk else 4), x.device):
            require_memory(32 * x.shape[0] * (some.stop - some.start), x.device, "Imputing", "Use the mean.")
            parts = (self._counts_to_values(tile, total, features[some]).to_dense() for tile in _tiles(x))
            values = joined(parts, x.shape[0])
            medians[some] = (column_medians(values).double() - column_medians(-values)) / 2
        return medians

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.positive_only = bool(self.normalize or self.log1p or self.top_features)
        return tags


def _tiles(x: Rows) -> Iterator[Tensor]:
    needs_no_copies = x.is_sparse and x.device.type == "cpu"
    return x.tiles(x.cells_per_row // (4 if needs_no_copies else 1))


def _refuse_logarithms(x: Tensor, step: str, is_fit: bool) -> None:
    if base := base_of_logarithms(x):
        name = "natural" if base == math.e else f"base-{base:g}"
        advice = ", or turn off log1p and normalize" if is_fit else ""
        raise ValueError(
            f"The data already holds the logarithms of counts ({name}), and {step} is for the counts "
            f"themselves. Give the raw counts, as with data.key=counts for an .h5ad file{advice}."
        )


def _counts_behind(x: Tensor, base: float) -> Tensor:
    return with_values(x, _counts_behind(x.values(), base)) if is_sparse(x) else (x * math.log(base)).expm1()


def _totals(x: Tensor) -> Tensor:
    return row_sums(x) if is_sparse(x) else x.nansum(1, dtype=torch.float64)


def _factors(x: Tensor, total: float) -> Tensor:
    totals = _totals(x)
    return total / totals.where(totals > 0, 1)


def _with_gaps_filled(
    counts: Tensor, mean: Tensor, variance: Tensor, fill: Tensor, n: int
) -> tuple[Tensor, Tensor]:
    gaps, offset = n - counts, fill - mean
    squares = variance * (counts - 1) + offset.square() * counts * gaps / n
    return mean + offset * gaps / n, squares / (n - 1)


def _most_dispersed(mean: Tensor, variance: Tensor, count: int) -> Tensor:
    """By the log of variance over mean, standardised within bins of equal width in log(1 + mean)."""
    dispersion = pd.Series((variance / mean).log().where(variance > 0, torch.nan).cpu().numpy())
    bins = dispersion.groupby(pd.cut(mean.log1p().cpu().numpy(), DISPERSION_BINS), observed=True)
    scores = (dispersion - bins.transform("mean")) / bins.transform("std")
    scores = scores.mask(dispersion.notna() & (bins.transform("count") == 1), 1)  # alone in its bin
    best = np.argsort(-scores.fillna(-np.inf).to_numpy(), kind="stable")[:count]
    return torch.from_numpy(np.sort(best)).to(mean.device)
