"""Column-wise preparation that is saved with a model."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.core.closed_form import ClosedFormReducer
from torchreduce.core.solver import DirectSolver, Fitted, Problem, Solver
from torchreduce.inputs.parameters import FLAG, NONE, Rule, one_of
from torchreduce.inputs.tables import as_matrix, listing
from torchreduce.ops.algebra.matrices import is_sparse, with_values
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.tiles import row_tiles


class Preprocess(ClosedFormReducer):
    """log(1 + x), then the column's mean or median for each missing cell, then standardising."""

    rules: ClassVar[dict[str, Rule]] = {
        "log1p": FLAG,
        "impute": NONE | one_of("mean", "median"),
        "standardize": FLAG,
    }

    fill_: Tensor
    mean_: Tensor
    scale_: Tensor

    def __init__(self, log1p: bool = False, impute: str | None = None, standardize: bool = False) -> None:
        super().__init__(None, "auto", False)
        self.log1p, self.impute, self.standardize = log1p, impute, standardize

    def inverse_transform(self, X: Any) -> Any:
        def restore(z: Tensor) -> Tensor:
            x = z * self.tensors.scale_ + self.tensors.mean_
            return (x.expm1() if self.log1p else x).to(z.dtype)

        return self._map_back(restore, X)

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        stays_sparse = not (self.impute or self.standardize)
        return as_matrix(
            x, sparse=stays_sparse, missing=True, non_negative_for="log1p" if self.log1p else None
        )

    def _map_all(self, x: Tensor) -> Tensor:
        if is_sparse(x):
            return with_values(x, x.values().log1p()) if self.log1p else x
        return super()._map_all(x)

    def _map(self, x: Tensor) -> Tensor:
        x = x.log1p() if self.log1p else x
        fitted = self.tensors
        return ((torch.where(x.isnan(), fitted.fill_, x) - fitted.mean_) / fitted.scale_).to(x.dtype)

    def _solver(self, problem: Problem) -> Solver:
        return DirectSolver(lambda: self._learn(problem), problem.x.device)

    def _learn(self, problem: Problem) -> Fitted:
        x = problem.x
        mean = torch.zeros(x.shape[1], dtype=torch.float64, device=x.device)
        fill, scale = mean + torch.nan, mean + 1
        if self.impute or self.standardize:
            # A few columns at a time, so that the data is never copied whole.
            for columns in row_tiles(x.shape[1], len(x), x.device):
                require_memory(64 * x[:, columns].numel(), x.device, "Preprocessing", "Use fewer rows.")
                fill[columns], mean[columns], scale[columns] = self._learn_columns(x[:, columns])
            if (gaps := (fill if self.impute else mean).isnan()).any():
                names = problem.learned["column_names_"] or range(len(gaps))
                empty = [names[column] for column in gaps.nonzero()[:, 0].tolist()]
                raise ValueError(f"These columns have no values at all: {listing(empty)}. Drop them.")
        return {"n_components_": len(mean), "fill_": fill, "mean_": mean, "scale_": scale}

    def _learn_columns(self, x: Tensor) -> tuple[Any, Any, Any]:
        x = (x.log1p() if self.log1p else x).double()
        if self.impute == "median":
            centre = (x.nanmedian(0).values - (-x).nanmedian(0).values) / 2
        else:
            least = x.nan_to_num(torch.inf).amin(0)  # from it, a constant column sums to exactly 0
            centre = least + (x - least).nanmean(0)
        fill = centre if self.impute else torch.nan
        if not self.standardize:
            return fill, 0.0, 1.0
        offsets = (x - centre).nan_to_num_() if self.impute else x - centre
        shift, counts = offsets.nanmean(0), (~offsets.isnan()).sum(0)
        deviation = ((offsets - shift).square_().nansum(0) / (counts - 1)).sqrt()
        return fill, centre + shift, deviation.where(deviation > 0, 1)
