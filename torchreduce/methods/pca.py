"""Principal component analysis."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.inputs.parameters import (
    FLAG,
    SHARE,
    Rule,
    check_component_count,
    integer,
    one_of,
    warn_of_rank,
)
from torchreduce.methods.base import Problem, Reducer
from torchreduce.methods.linear import project, restore
from torchreduce.methods.solver import DirectSolver, Fitted, Solver
from torchreduce.ops.centring import Centred
from torchreduce.ops.principal_axes import ROUTES, Axes, principal_axes


class PCA(Reducer):
    """The orthogonal directions of greatest variance.

    Parameters
    ----------
    n_components : a count, or a share of the variance to keep, between 0 and 1.
    standardize : divide each column by its standard deviation (n - 1) first.
    whiten : scale each score to variance 1.
    solver : "svd", "scatter", "randomized", or "auto" to choose by the shape of the data.

    Attributes
    ----------
    components_ : (k, p) unit loadings, each with its largest entry positive.
    explained_variance_, explained_variance_ratio_ : (k,), float64.
    mean_, scale_ : (p,), float64; what each column is centred on and divided by.
    """

    rules: ClassVar[dict[str, Rule]] = {
        "n_components": integer(1) | SHARE,
        "standardize": FLAG,
        "whiten": FLAG,
        "solver": one_of("auto", *ROUTES),
    }
    takes_sparse = True
    has_gradient = True
    trainable = ("components_", "mean_")

    components_: Tensor
    explained_variance_: Tensor
    explained_variance_ratio_: Tensor
    mean_: Tensor
    scale_: Tensor
    score_scale_: Tensor

    def __init__(
        self,
        n_components: float = 2,
        standardize: bool = False,
        whiten: bool = False,
        solver: str = "auto",
        *,
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool = False,
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.standardize, self.whiten, self.solver = standardize, whiten, solver
        self.random_state = random_state

    def inverse_transform(self, X: Any) -> Any:
        """The rows, in the data's units, that the scores `X` stand for."""
        return self._map_back(
            lambda z: restore(z, self.mean_, self.components_ * self.scale_ * self.score_scale_[:, None]), X
        )

    def _map(self, x: Tensor) -> Tensor:
        return project(x, self.mean_, self.components_ / self.scale_ / self.score_scale_[:, None])

    def _solver(self, problem: Problem) -> Solver:
        check_component_count(self.n_components, problem.x.shape)
        return DirectSolver(
            lambda: self._solve(Centred(problem.x, self.standardize, problem.shard), problem.seed),
            problem.x.device,
        )

    def _solve(self, data: Centred, seed: int) -> Fitted:
        if self.n_components >= 1:
            axes = principal_axes(data, self.n_components, self.solver, seed)
        else:
            axes = self._axes_for_share(data, seed)
        variances, deviation = axes.variances, data.deviation
        warn_of_rank(axes.rank, len(variances))
        return {
            "n_components_": len(variances),
            "components_": axes.directions.to(data.x.dtype),
            "explained_variance_": variances,
            "explained_variance_ratio_": (variances / axes.total_variance).nan_to_num(),
            "mean_": data.mean,
            "scale_": deviation.where((deviation > 0) & bool(self.standardize), 1),
            "score_scale_": variances.sqrt().where((variances > 0) & bool(self.whiten), 1),
        }

    def _axes_for_share(self, data: Centred, seed: int) -> Axes:
        """The fewest axes that explain the share; a search for more each time it falls short."""
        most = min(data.x.shape)
        k = min(most, 256)
        while True:
            axes = principal_axes(data, k, self.solver, seed)
            short = int((axes.variances.cumsum(0) < self.n_components * axes.total_variance).sum())
            if short < k or k == most or axes.rank < k:
                kept = max(1, min(short + 1, axes.rank))
                return axes._replace(directions=axes.directions[:kept], variances=axes.variances[:kept])
            k = min(most, 2 * k)
