"""Non-negative matrix factorisation."""

from typing import Any, ClassVar

import torch
from sklearn.utils import Tags
from torch import Tensor

from torchreduce.inputs.parameters import AUTO, Rule, at_least, check_component_count, integer, one_of
from torchreduce.inputs.tables import as_matrix, refuse_empty
from torchreduce.methods.base import Problem, Reducer
from torchreduce.methods.factorisation.cells import Cells
from torchreduce.methods.factorisation.divergences import DIVERGENCES, Penalty
from torchreduce.methods.factorisation.solver import NMFSolver
from torchreduce.methods.solver import Solver
from torchreduce.ops.shard import ALONE
from torchreduce.ops.tiles import joined


class NMF(Reducer):
    """X ≈ WH with W and H non-negative. NaN marks a cell to leave out of the loss.

    Parameters
    ----------
    loss : "frobenius", Σ(x - wh)² / 2; or "kl", Σ x log(x / wh) - x + wh.
    l1, l2 : penalties on both factors. They are stated for data of mean 1, so they have no units.
    n_init : the number of random starts. "auto" is up to 10 for small problems, and 1 for large.
    max_iter, tol : the fit ends when a pass changes the loss by less than the share `tol`, on
        average. "auto" is 1e-7 for small problems, rising to 5e-5 for large.

    Attributes
    ----------
    components_ : H, (k, p). Each row sums to 1, and rows come in order of their share of the data.
    loss_ : the final loss with its penalties, float64.
    """

    rules: ClassVar[dict[str, Rule]] = {
        "loss": one_of(*DIVERGENCES),
        "l1": at_least(0),
        "l2": at_least(0),
        "n_init": AUTO | integer(1),
        "max_iter": integer(1),
        "tol": AUTO | at_least(0),
    }

    components_: Tensor
    component_sums_: Tensor  # before scaling to 1: the penalties depend on them
    loss_: Tensor
    solve_: dict[str, Any]
    n_iter_: int

    def __init__(
        self,
        n_components: int = 2,
        loss: str = "frobenius",
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        n_init: Any = "auto",
        max_iter: int = 5000,
        tol: Any = "auto",
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool = False,
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.loss, self.l1, self.l2, self.n_init = loss, l1, l2, n_init
        self.max_iter, self.tol, self.random_state = max_iter, tol, random_state

    def inverse_transform(self, X: Any) -> Any:
        """WH, for the coefficients `X`."""
        return self._map_back(lambda w: w @ self.tensors.components_.to(w.dtype), X)

    def tolerance(self, cells: int) -> float:
        return min(max(1e-7, 1e-11 * cells), 5e-5) if self.tol == "auto" else self.tol

    def cells_per_row(self, p: int, k: int, batch: int) -> int:
        """KL predicts every cell for every start; Frobenius needs only the factors."""
        return batch * p if self.loss == "kl" else max(p // 2, batch * k)

    def _read(self, x: Any) -> Tensor:
        matrix = as_matrix(x, sparse=True, missing=True, non_negative_for="NMF")
        refuse_empty(matrix, "row")
        return matrix

    def _solver(self, problem: Problem) -> Solver:
        check_component_count(self.n_components, problem.x.shape)
        refuse_empty(problem.x, "column")
        return NMFSolver(self, problem)

    def _map(self, x: Tensor) -> Tensor:
        solve, k = self.solve_, self.n_components_
        # Frobenius rows share one Gram matrix, for which float32 is enough if it was for the fit.
        dtype = x.dtype if solve["loss"] == "frobenius" and not solve["wide"] else torch.float64
        right = (self.tensors.components_.T * self.tensors.component_sums_).to(dtype)[None].contiguous()
        divergence = DIVERGENCES[solve["loss"]](
            Penalty(*solve["penalty"]), Penalty(0, 0), solve["level"], ALONE
        )
        cells = Cells(x, max(x.shape[1], k * k), dtype, solve["unit"])
        left = joined((divergence.coefficients(tile, right)[0] for _, tile in cells), cells.n)
        return (left * (self.tensors.component_sums_ * solve["unit"])).to(x.dtype)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.allow_nan = True
        return tags
