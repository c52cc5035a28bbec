"""Non-negative matrix factorisation."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from sklearn.utils import Tags
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, Loadings, Score, Wording, iteration_count
from torchreduce.core.placing import BySearch
from torchreduce.core.reducer import Reducer
from torchreduce.core.solver import Fitted, Problem, Solver, warn_unconverged
from torchreduce.inputs.parameters import check_component_count
from torchreduce.inputs.rules import AUTO, Rule, at_least, integer, one_of
from torchreduce.inputs.tables import as_matrix, refuse_empty
from torchreduce.methods.linear.factorisation.cells import Cells
from torchreduce.methods.linear.factorisation.divergences import DIVERGENCES
from torchreduce.methods.linear.factorisation.penalty import Penalty
from torchreduce.methods.linear.factorisation.solver import NMFSolver
from torchreduce.ops.rows import TensorRows
from torchreduce.runtime.shard import ALONE
from torchreduce.runtime.tiles import joined


class NMF(Reducer):
    """Non-negative matrix factorisation: X ≈ WH, where `transform` gives W.

    NaN marks a cell to leave out of the loss.

    Parameters
    ----------
    n_components : int, default 2
        The parts that rows are built from. More fit more closely, and are less stable.
    loss : "frobenius" or "kl", default "frobenius"
        Σ(x - wh)² / 2, or for counts Σ x log(x / wh) - x + wh.
    l1 : float, default 0
        Raising it makes both factors sparser. It is stated for data of mean 1, so it has no unit.
    l2 : float, default 0
        Raising it makes both factors smaller and more even. It has no unit either.
    n_init : int or "auto", default "auto"
        The random starts. More find a lower loss more surely. "auto" is 10 for small data, and 1 for large.
    max_iter : int, default 5000
        The most passes over the data. Raise it if a warning says that it was reached.
    tol : float or "auto", default "auto"
        The fit ends when a pass changes the loss by less than this share. Raising it ends sooner. "auto" is
        1e-7 for small data, rising to 5e-5 for large.
    random_state
    device
    verbose

    Attributes
    ----------
    components_ : array of shape (n_components, p)
        H. Each row sums to 1, and rows come in order of their share of the data.
    loss_ : float
        The final loss with its penalties.
    """

    wording = Wording("NMF", "NMF")
    rules: ClassVar[dict[str, Rule]] = {
        "loss": one_of(*DIVERGENCES),
        "l1": at_least(0),
        "l2": at_least(0),
        "n_init": AUTO | integer(1),
        "max_iter": integer(1),
        "tol": AUTO | at_least(0),
    }
    advice = Advice(choose_k_by="consensus")
    placing = BySearch()
    streams = True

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
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.loss = loss
        self.l1 = l1
        self.l2 = l2
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def inverse_transform(self, X: Any) -> Any:
        """WH, for the coefficients `X`."""
        return self._map_back(lambda w: w @ self.tensors.components_.to(w.dtype), X)

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield Score("loss", float(self.loss_), "What the method minimised, at the end.")
        yield iteration_count(self.n_iter_)
        yield Loadings(self.tensors.components_)

    def groups_in_each_start(self, x: Any) -> tuple[Tensor, float]:
        """The component that each row has most of, (n_init, n), and the least loss. Nothing is fitted."""
        solver = NMFSolver(self, self.check_input(x), keep_every_start=True)
        while not solver.done:
            solver.step()
        if solver.iteration >= self.max_iter:
            warn_unconverged("NMF", self.max_iter)
        return solver.coefficient_shares().argmax(2), solver.progress()["loss"]

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        matrix = as_matrix(x, sparse=True, missing=True, non_negative_for="NMF")
        refuse_empty(matrix, "row")
        return matrix

    def _solver(self, problem: Problem) -> Solver:
        check_component_count(self.n_components, problem.rows.shape)
        refuse_empty(problem.rows, "column")
        return NMFSolver(self, problem)

    def _map(self, x: Tensor) -> Tensor:
        solve = self.solve_
        k = self.n_components_
        # Frobenius rows share one Gram matrix, for which float32 is enough if it was for the fit.
        dtype = x.dtype if solve["loss"] == "frobenius" and not solve["wide"] else torch.float64
        right = (self.tensors.components_.T * self.tensors.component_sums_).to(dtype)[None].contiguous()
        divergence = DIVERGENCES[solve["loss"]](
            Penalty(*solve["penalty"]), Penalty(0, 0), solve["level"], ALONE
        )
        cells = Cells(TensorRows(x), max(x.shape[1], k * k), dtype, solve["unit"])
        left = joined((divergence.coefficients(tile, right)[0] for _, tile in cells), cells.n)
        return (left * (self.tensors.component_sums_ * solve["unit"])).to(x.dtype)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.allow_nan = True
        return tags
