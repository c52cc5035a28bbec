"""Preparing a table's values before they are reduced."""

import collections
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core.reducer import Reducer
from torchreduce.core.side_inputs import SideInput
from torchreduce.core.solver import DirectSolver, Fitted, Problem, Solver
from torchreduce.inputs.logarithms import base_of_logarithms
from torchreduce.inputs.rules import AUTO, FLAG, FROM_0_TO_1, NONE, POSITIVE, Rule, at_least, integer, one_of
from torchreduce.inputs.tables import as_matrix, name_cell
from torchreduce.methods.steps.feature_choice import (
    moments_by_batch,
    most_dispersed,
    most_varied,
    presence_of,
)
from torchreduce.methods.steps.row_steps import RowSteps, divisors_of, mean_quantiles
from torchreduce.ops.algebra.matrices import column_medians, dense_rows, is_sparse, looked_up, with_values
from torchreduce.ops.algebra.sparse import column_moments, scaled_rows, totals_of
from torchreduce.ops.rows import MappedRows, Rows
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.naming import column_name, row_name
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.tiles import joined, row_tiles, tiles_of
from torchreduce.runtime.warning import warn

USUAL_TOTAL = 1e4


class Preprocess(Reducer):
    """The usual steps from counts or measurements to a table that can be reduced.

    The order is: the limits on columns, `normalize`, a logarithm, `quantile`, `impute`, `top_features` and
    `standardize`. Sparse data stays sparse, unless a step changes its zeros.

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
        Keep at most this many columns. More keep more signal, and more noise. After `fit(X, batch=)` they are
        those that vary within the batches.
    standardize : bool, default False
        Centre each column and divide it by its standard deviation (n - 1).
    center : bool or "auto", default "auto"
        Whether `standardize` centres. "auto" does unless the fit is on sparse data, which would become
        dense. PCA and Euclidean distances are the same either way.
    features_by : "dispersion" or "variance", default "dispersion"
        How `top_features` chooses. The first is scanpy's "seurat" flavour, for counts. The second is the
        plain variance after the logarithm, and takes negative values.
    log2 : bool, default False
        Take log₂(x + pseudocount).
    pseudocount : float, default 0
        For `log2`. Raising it flattens the small values more.
    quantile : bool, default False
        Give every row the same distribution: the mean of the training rows' sorted values.
    max_missing : float or None, default None
        Leave out each column that is missing in more than this share of the rows.
    min_rows : int or None, default None
        Leave out each column that is detected, as neither 0 nor missing, in fewer rows.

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
        "features_by": one_of("dispersion", "variance"),
        "log2": FLAG,
        "pseudocount": at_least(0),
        "quantile": FLAG,
        "max_missing": NONE | FROM_0_TO_1,
        "min_rows": NONE | integer(0),
    }
    side_inputs: ClassVar[dict[str, SideInput]] = {
        "batch": SideInput("classes", is_used_by=lambda step: bool(step.top_features))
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
        features_by: str = "dispersion",
        log2: bool = False,
        pseudocount: float = 0,
        quantile: bool = False,
        max_missing: float | None = None,
        min_rows: int | None = None,
    ) -> None:
        super().__init__(None)
        self.normalize = normalize
        self.log1p = log1p
        self.impute = impute
        self.top_features = top_features
        self.standardize = standardize
        self.center = center
        self.features_by = features_by
        self.log2 = log2
        self.pseudocount = pseudocount
        self.quantile = quantile
        self.max_missing = max_missing
        self.min_rows = min_rows

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.log1p and self.log2:
            raise ValueError("Choose one of log1p and log2.")
        if self.pseudocount and not self.log2:
            raise ValueError("pseudocount is for log2, which is off.")

    def inverse_transform(self, X: Any) -> Any:
        """The values before `standardize` and the logarithm. Rows stay normalised; left-out columns are 0."""

        def restore(z: Tensor) -> Tensor:
            x = z * self.tensors.scale_ + self.tensors.mean_
            x = self._row_steps().before_logarithm(x).to(z.dtype)
            return z.new_zeros(len(z), self.n_features_in_).index_copy(1, self.tensors.features_, x)

        return self._map_back(restore, X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return self._input_names(input_features)[self.tensors.features_.cpu().numpy()]

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        rows = as_matrix(x, sparse=True, missing=True, non_negative_for=self._step_for_counts())
        if step := next((name for name in ("log1p", "log2", "normalize") if getattr(self, name)), None):
            _refuse_logarithms(rows, step, is_fit=learned is not None)
        if self.log2 and not self.pseudocount:
            _refuse_zeros(rows, x)
        return rows

    def _step_for_counts(self) -> str | None:
        """The first that cannot take negative values."""
        names = ["normalize", "log1p", "log2", *["top_features"] * (self.features_by == "dispersion")]
        return next((name for name in names if getattr(self, name)), None)

    def _row_steps(self) -> RowSteps:
        passed, quantiles = (getattr(self.tensors, name, None) for name in ("passed_", "quantiles_"))
        return RowSteps(passed, self.total_, self.log1p, self.pseudocount if self.log2 else None, quantiles)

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
        return rows.is_sparse and self._row_steps().keep_zeros and not self.tensors.mean_.any()

    def _map_sparse(self, x: Tensor) -> Tensor:
        """The rows stay where they are: this takes no longer than moving them would."""
        fitted = self.tensors
        features, fill, scale = (t.to(x.device) for t in (fitted.features_, fitted.fill_, fitted.scale_))
        x = self._row_steps()(x, features)
        values, columns = x.values(), x.col_indices()
        if self.impute:
            values = values.where(~values.isnan(), looked_up(fill, columns))
        if self.standardize:
            values = values / looked_up(scale, columns)
        return with_values(x, values.to(x.dtype))

    def _map(self, x: Tensor) -> Tensor:
        fitted = self.tensors
        x = self._row_steps()(x.to_dense(), fitted.features_)
        return ((torch.where(x.isnan(), fitted.fill_, x) - fitted.mean_) / fitted.scale_).to(x.dtype)

    def _solver(self, problem: Problem) -> Solver:
        shard = problem.shard if len(problem.rows) >= problem.shard.world else ALONE
        batch = problem.side.get("batch")
        return DirectSolver(lambda: self._learn(problem.rows, batch, shard), problem.rows.device)

    def _learn(self, x: Rows, batch: Tensor | None, shard: Shard) -> Fitted:
        own = x.subset(shard.share(len(x)))
        steps, features = self._learn_steps_and_features(own, len(x), batch, shard)
        mean = torch.zeros(len(features), dtype=torch.float64, device=x.device)
        fill, scale = mean + torch.nan, mean + 1
        if self.impute or self.standardize:
            tiles = _tiles(own, steps.keep_zeros)
            counts, centre, variance = column_moments((steps(tile, features) for tile in tiles), shard)
            if not counts.all():
                raise ValueError(
                    f"Column {column_name(features[counts.argmin()])} has no values at all. Drop it."
                )
            if self.impute:
                fill = self._medians(x, steps, features) if self.impute == "median" else centre
                centre, variance = _with_gaps_filled(counts, centre, variance, fill, x.shape[0])
            if self.standardize:
                scale = variance.sqrt().where(variance > 0, 1)
                is_dense = not (x.is_sparse and steps.keep_zeros)
                mean = centre if (is_dense if self.center == "auto" else self.center) else mean
        learned = {"features_": features, "fill_": fill, "mean_": mean, "scale_": scale}
        optional = {"passed_": steps.passed, "quantiles_": steps.quantiles}
        learned |= {name: tensor for name, tensor in optional.items() if tensor is not None}
        return learned | {"n_components_": len(features), "total_": steps.total}

    def _learn_steps_and_features(
        self, own: Rows, n: int, batch: Tensor | None, shard: Shard
    ) -> tuple[RowSteps, Tensor]:
        passed = self._passed_columns(own, n, shard)
        features = torch.arange(own.shape[1], device=own.device) if passed is None else passed
        count = self.top_features if self.top_features and self.top_features < len(features) else 0
        by_variance = self.features_by == "variance"
        total, chosen = self._learn_from_counts(own, n, passed, 0 if by_variance else count, batch, shard)
        steps = RowSteps(passed, total, self.log1p, self.pseudocount if self.log2 else None)
        if self.quantile:
            quantiles = mean_quantiles(map(steps, _tiles(own, False)), shard)
            steps = dataclasses.replace(steps, quantiles=quantiles)
        if count and by_variance:
            tiles = map(steps, _tiles(own, steps.keep_zeros))
            chosen = most_varied(moments_by_batch(tiles, batch, shard), count)
        return steps, features if chosen is None else features[chosen]

    def _passed_columns(self, own: Rows, n: int, shard: Shard) -> Tensor | None:
        if self.max_missing is None and not self.min_rows:
            return None
        detected, missing = presence_of(_tiles(own), shard)
        most_missing = 1 if self.max_missing is None else self.max_missing
        passes = (detected >= (self.min_rows or 0)) & (missing.double() / n <= most_missing)
        if not passes.any():
            raise ValueError(f"No column meets min_rows={self.min_rows} and max_missing={self.max_missing}.")
        return None if passes.all() else passes.nonzero()[:, 0]

    def _learn_from_counts(
        self, own: Rows, n: int, passed: Tensor | None, count: int, batch: Tensor | None, shard: Shard
    ) -> tuple[float | None, Tensor | None]:
        """The total, and the `count` most dispersed columns, in one pass.

        The moments are taken at any total, and scaled once the real one is known.
        """
        totals = torch.empty(len(own), dtype=torch.float64, device=own.device)
        assumed = USUAL_TOTAL if self.normalize == "median" else self.normalize

        def normalised(tiles: Iterator[Tensor]) -> Iterator[Tensor]:
            first = 0
            for tile in tiles:
                totals[first : first + tile.shape[0]] = sums = totals_of(tile)
                first += tile.shape[0]
                yield scaled_rows(tile, assumed / divisors_of(sums)) if count else tile

        tiles: Iterator[Tensor] = _tiles(own) if passed is None else map(RowSteps(passed), _tiles(own))
        if self.normalize:
            tiles = normalised(tiles)
        elif count and (base := shard.from_first(base_of_logarithms(next(own.blocks())))):
            tiles = (_counts_behind(tile, base) for tile in tiles)  # dispersion is that of the counts
        if count:
            counts, means, variances = moments_by_batch(tiles, batch, shard)
        elif self.normalize:
            collections.deque(tiles, 0)
        total = self._total_of(shard.gather(totals, n)) if self.normalize else None
        gain = total / assumed if total else 1
        return total, most_dispersed((counts, means * gain, variances * gain**2), count) if count else None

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

    def _medians(self, x: Rows, steps: RowSteps, features: Tensor) -> Tensor:
        """A few columns at a time, so that the data is never copied whole."""
        medians = features.new_empty(len(features), dtype=torch.float64)
        for some in row_tiles(len(features), x.shape[0] // (32 if x.is_on_disk else 4), x.device):
            require_memory(32 * x.shape[0] * (some.stop - some.start), x.device, "Imputing", "Use the mean.")
            parts = (steps(tile, features[some]).to_dense() for tile in _tiles(x, steps.keep_zeros))
            values = joined(parts, x.shape[0])
            medians[some] = (column_medians(values).double() - column_medians(-values)) / 2
        return medians

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.positive_only = self._step_for_counts() is not None
        return tags


def _tiles(x: Rows, keeps_layout: bool = True) -> Iterator[Tensor]:
    needs_no_copies = x.is_sparse and x.device.type == "cpu"
    return x.tiles(x.cells_per_row // (4 if needs_no_copies else 1) if keeps_layout else x.shape[1])


def _refuse_zeros(x: Tensor, given: Any) -> None:
    for rows in tiles_of(x):
        if (is_zero := dense_rows(x, rows) == 0).any():
            row, column = is_zero.nonzero()[0].tolist()
            raise ValueError(
                f"The data has 0 at {name_cell(given, rows.start + row, column)}, which has no log2. For "
                "counts, set pseudocount=1. If 0 stands for a value that was not measured, make it NaN."
            )


def _refuse_logarithms(x: Tensor, step: str, is_fit: bool) -> None:
    if base := base_of_logarithms(x):
        name = "natural" if base == math.e else f"base-{base:g}"
        advice = f", or turn off {'log2' if step == 'log2' else 'log1p'} and normalize" if is_fit else ""
        raise ValueError(
            f"The data already holds the logarithms of counts ({name}), and {step} is for the counts "
            f"themselves. Give the raw counts, as with data.key=counts for an .h5ad file{advice}."
        )


def _counts_behind(x: Tensor, base: float) -> Tensor:
    return with_values(x, _counts_behind(x.values(), base)) if is_sparse(x) else (x * math.log(base)).expm1()


def _with_gaps_filled(
    counts: Tensor, mean: Tensor, variance: Tensor, fill: Tensor, n: int
) -> tuple[Tensor, Tensor]:
    gaps, offset = n - counts, fill - mean
    squares = variance * (counts - 1) + offset.square() * counts * gaps / n
    return mean + offset * gaps / n, squares / (n - 1)
