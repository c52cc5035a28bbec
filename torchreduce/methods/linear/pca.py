"""Principal component analysis."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, Keeps, Loadings, Score, Spectrum, Wording
from torchreduce.core.placing import ByFormula
from torchreduce.core.reducer import Reducer, facts_of
from torchreduce.core.solver import DirectSolver, Fitted, Problem, Solver
from torchreduce.dissimilarities.spaces import Space, euclidean_space
from torchreduce.inputs.batches import Batches, refuse_unclear_axes
from torchreduce.inputs.objects import coerce_input
from torchreduce.inputs.parameters import check_component_count, warn_of_rank
from torchreduce.inputs.rules import FLAG, SHARE, Rule, integer, one_of
from torchreduce.inputs.tables import as_matrix, check_columns, flat_rows
from torchreduce.methods.linear.projection import project, restore, whitened_space
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.matrices import is_sparse, with_values
from torchreduce.ops.algebra.principal_axes import ROUTES, Axes, principal_axes, takes_two_passes
from torchreduce.ops.algebra.row_summary import RowSummary, StreamedRows, add_rows, factor_of, in_own_units
from torchreduce.ops.rows import MappedRows, Rows, TensorRows
from torchreduce.runtime.devices import choose_device, moved
from torchreduce.runtime.precision import full_precision

MOST_SUMMARY_COLUMNS = 1024  # `fit` keeps the scatter matrix for `partial_fit` if it takes at most 8 MB


class PCA(Reducer):
    """Principal component analysis: the orthogonal directions of greatest variance.

    Parameters
    ----------
    n_components : int or float, default 2
        A count, or a share of the variance to keep, between 0 and 1. More keep more of the variance.
    standardize : bool, default False
        Divide each column by its standard deviation (n - 1) first, so that its unit does not matter.
    whiten : bool, default False
        Scale each score to variance 1.
    solver : "auto", "svd", "scatter" or "randomized", default "auto"
        All give the same result. "auto" takes the quickest for the shape of the data.
    center : bool, default True
        Without centring this is the truncated SVD, which keeps the angles between rows better. Variances
        and deviations are then measured from 0.
    random_state
    device
    verbose

    Attributes
    ----------
    components_ : array of shape (n_components, p)
        Unit loadings, each with its largest entry positive.
    explained_variance_, explained_variance_ratio_ : array of shape (n_components,)
        Each component's variance, and its share of the total.
    mean_, scale_ : array of shape (p,)
        What each column is centred on and divided by.
    """

    wording = Wording("PCA", "PC")
    rules: ClassVar[dict[str, Rule]] = {
        "n_components": integer(1) | SHARE,
        "standardize": FLAG,
        "whiten": FLAG,
        "center": FLAG,
        "solver": one_of("auto", *ROUTES),
    }
    advice = Advice(choose_k_by="parallel_analysis", centers_sparse_rows=True)
    streams = True
    placing = ByFormula(trainable=("components_", "mean_"))

    components_: Tensor
    explained_variance_: Tensor
    explained_variance_ratio_: Tensor
    mean_: Tensor
    scale_: Tensor
    score_scale_: Tensor
    rows_seen_: int

    def __init__(
        self,
        n_components: float = 2,
        standardize: bool = False,
        whiten: bool = False,
        solver: str = "auto",
        *,
        center: bool = True,
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.standardize = standardize
        self.whiten = whiten
        self.solver = solver
        self.center = center
        self.random_state = random_state

    def inverse_transform(self, X: Any) -> Any:
        """The rows, in the data's units, that the scores `X` stand for."""
        return self._map_back(lambda z: restore(z, self.tensors.mean_, self._patterns()), X)

    def residual_lengths(self, X: Any) -> Tensor:
        """Each row's distance from the plane of the components, in the units that were fitted."""
        check_is_fitted(self)
        fitted = self.tensors

        def lengths(x: Tensor) -> Tensor:
            lost = x.to_dense() - restore(self._map(x), fitted.mean_, self._patterns())
            return (lost.double() / fitted.scale_).norm(dim=1, keepdim=True)

        with full_precision():
            rows = TensorRows(self._read(X).detach())
            self._check_columns(coerce_input(X), rows.shape[1])
            return MappedRows(rows, lengths, 1, rows.shape[1], self._home).whole()[:, 0]

    def fit(self, X: Any, y: Any = None, **side: Any) -> Self:
        """As for every method. A `Dataset` or a `DataLoader` is read once, a part at a time."""
        if side or not isinstance(X := coerce_input(X), Batches):
            return super().fit(X, y, **side)
        fitted = self._with_rows(None, X, X.tiles())
        n, p = fitted["rows_seen_"], fitted["n_features_in_"]
        check_component_count(self.n_components, (n, p), min(n - self.center, p))
        warn_of_rank(int(fitted["explained_variance_"].count_nonzero()), fitted["n_components_"])
        self.set_fitted(fitted)
        return self

    def fit_transform(self, X: Any, y: Any = None, **side: Any) -> Any:
        if isinstance(X := coerce_input(X), Batches):
            return self.fit(X, y, **side).transform(X)
        return super().fit_transform(X, y, **side)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch of any size. The result is that of `fit` on all the rows so far.

        It keeps a (p, p) triangle at most. Until enough rows have come, later components are zero.
        """
        X = coerce_input(X)
        if not self.__sklearn_is_fitted__():
            self.set_fitted(self._with_rows(None, X, [X]))
            return self
        self._check_columns(X, None)
        self.set_fitted(self._with_rows(self._summary(), X, [X]) | {"column_names_": self.column_names_})
        return self

    def _summary(self) -> RowSummary:
        """Of the rows so far, from whichever form of their scatter matrix the last fit kept."""
        fitted = self.tensors
        if not hasattr(self, "rows_seen_"):
            raise ValueError(
                "This PCA came from fit, which keeps no scatter matrix of wide or sparse data, so no rows "
                "can be added to it. Use partial_fit throughout."
            )
        triangle = fitted.triangle_ if hasattr(fitted, "triangle_") else factor_of(fitted.scatter_)
        return RowSummary(self.rows_seen_, fitted.mean_, triangle)

    def _with_rows(self, summary: RowSummary | None, given: Any, tiles: Iterable[Any]) -> Fitted:
        """The fit of the rows that `summary` stands for and those in `tiles`."""
        self.check_parameters()
        with full_precision():
            for tile in tiles:
                if isinstance(given, Batches):
                    refuse_unclear_axes(tile)
                    tile = flat_rows(tile)
                x = as_matrix(tile).detach()
                check_columns(None, x.shape[1], None, len(summary.mean) if summary else x.shape[1], "PCA")
                check_component_count(self.n_components, x.shape, x.shape[1])
                device = summary.mean.device if summary else choose_device(self.device, x.device)
                summary = add_rows(summary, moved(x, device), self.center)
            assert summary
            data = StreamedRows(summary, self.standardize, x.dtype, self.center)
            kept = {"rows_seen_": summary.rows, "triangle_": summary.triangle}
            return self._fitted(data, self._axes(data, "svd", 0)) | kept | facts_of(given, x)

    @property
    def keeps_angles(self) -> bool:
        return not (self.center or self.standardize or self.whiten)

    def column_units(self) -> Tensor:
        return self.tensors.scale_

    def own_space(self, x: Any) -> Space | None:
        fitted = self.tensors
        if self.whiten:
            return whitened_space(as_matrix(x).to(self._home), fitted.mean_, fitted.scale_, self._weights())
        if self.standardize:
            rows = as_matrix(x, sparse=True).to(self._home)
            if is_sparse(rows):
                return euclidean_space(with_values(rows, rows.values() / fitted.scale_[rows.col_indices()]))
            return euclidean_space(((rows - fitted.mean_) / fitted.scale_).to(rows.dtype))
        return None

    def diagnostics(self) -> Iterator[Diagnostic]:
        shares = self.tensors.explained_variance_ratio_
        yield Score(
            "explained_variance", float(shares.sum()), "The share of the variance that the components keep."
        )
        yield Spectrum(shares, "share of variance", "The variance that each component explains.")
        yield Loadings(self.tensors.components_, are_axes=True)
        if hasattr(self, "rows_seen_"):
            yield Keeps("the columns' covariances")

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        return as_matrix(x, sparse=True)

    def _reads_seldom(self, rows: Rows) -> bool:
        return takes_two_passes(rows) and self.solver != "randomized"

    def _map(self, x: Tensor) -> Tensor:
        return project(x, self.tensors.mean_, self._weights())

    def _weights(self) -> Tensor:
        fitted = self.tensors
        return fitted.components_ / fitted.scale_ / fitted.score_scale_[:, None]

    def _patterns(self) -> Tensor:
        fitted = self.tensors
        return fitted.components_ * fitted.scale_ * fitted.score_scale_[:, None]

    def _solver(self, problem: Problem) -> Solver:
        check_component_count(self.n_components, problem.rows.shape)

        def solve() -> Fitted:
            data = Centred(problem.rows, self.standardize, problem.shard, problem.device, self.center)
            axes = self._axes(data, self.solver, problem.seed)
            warn_of_rank(axes.rank, len(axes.variances))
            kept = in_own_units(data) if len(data.mean) <= MOST_SUMMARY_COLUMNS else {}
            return self._fitted(data, axes) | (kept | {"rows_seen_": data.n} if kept else {})

        return DirectSolver(solve, problem.device)

    def _fitted(self, data: Centred, axes: Axes) -> Fitted:
        variances = axes.variances
        deviation = data.deviation
        return {
            "n_components_": len(variances),
            "components_": axes.directions.to(data.rows.dtype),
            "explained_variance_": variances,
            "explained_variance_ratio_": (variances / axes.total_variance).nan_to_num(),
            "mean_": data.mean,
            "scale_": deviation.where((deviation > 0) & bool(self.standardize), 1),
            "score_scale_": variances.sqrt().where((variances > 0) & bool(self.whiten), 1),
        }

    def _axes(self, data: Centred, route: str, seed: int) -> Axes:
        if self.n_components >= 1:
            return principal_axes(data, self.n_components, route, seed)
        most = min(data.n, len(data.mean))
        k = min(most, 256)
        while True:  # the fewest axes that explain the share, searching further each time they fall short
            axes = principal_axes(data, k, route, seed)
            short = int(
                (axes.variances.cpu().cumsum(0) < self.n_components * float(axes.total_variance)).sum()
            )
            if short < k or k == most or axes.rank < k:
                kept = max(1, min(short + 1, axes.rank))
                return axes._replace(directions=axes.directions[:kept], variances=axes.variances[:kept])
            k = min(most, 2 * k)
