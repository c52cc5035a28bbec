"""Independent component analysis."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, Loadings, Score, Traces, Wording, iteration_count
from torchreduce.core.placing import ByFormula
from torchreduce.core.reducer import Reducer
from torchreduce.core.solver import Fitted, Problem, Solver
from torchreduce.dissimilarities.spaces import Space
from torchreduce.inputs.parameters import check_component_count
from torchreduce.inputs.rules import AUTO, Rule, at_least, integer, one_of
from torchreduce.inputs.tables import as_matrix
from torchreduce.methods.linear.ica_solver import ICASolver
from torchreduce.methods.linear.projection import project, restore, whitened_space
from torchreduce.ops.algebra.contrasts import CONTRASTS
from torchreduce.ops.algebra.principal_axes import takes_two_passes
from torchreduce.ops.rows import Rows


class ICA(Reducer):
    """Independent component analysis: the rotation of the whitened data that is least Gaussian.

    With c = E G(z) - E G(ν) for a standard normal ν, it maximises Σ|c|, so sub- and super-Gaussian sources
    are found together. Sources have variance 1 and come in order of negentropy.

    Parameters
    ----------
    n_components : int, default 2
        The sources to find, among as many principal components. More need more rows to be told apart.
    contrast : "logcosh", "exp" or "kurtosis", default "logcosh"
        The function G. "exp" resists outliers, and "kurtosis" is the most sensitive to them.
    n_init : int or "auto", default "auto"
        The starts. More find the best rotation more surely. "auto" is 10 for small data, and 1 for large.
    max_iter : int, default 2000
        The most iterations of a start. Raise it if a warning says that it was reached.
    tol : float, default 1e-5
        A start ends when no entry of the gradient exceeds this. Raising it ends sooner, and less exactly.
    random_state
    device
    verbose

    Attributes
    ----------
    components_ : array of shape (n_components, p)
        The sources are `(x - mean_) @ components_.T`.
    mixing_ : array of shape (p, n_components)
        Each source's pattern in the columns, with its largest entry positive.
    negentropy_ : array of shape (n_components,)
        c², falling.
    stability_ : array of shape (n_components,)
        Each source's mean correlation with its match in the other starts. NaN for one start.
    identifiable_ : array of shape (n_components,)
        False where a source cannot be told from the other near-Gaussian ones.
    """

    wording = Wording("ICA", "IC")
    rules: ClassVar[dict[str, Rule]] = {
        "contrast": one_of(*CONTRASTS),
        "n_init": AUTO | integer(1),
        "max_iter": integer(1),
        "tol": at_least(0),
    }
    advice = Advice(choose_k_by="stability")
    streams = True
    placing = ByFormula(trainable=("components_", "mean_"))

    components_: Tensor
    mixing_: Tensor
    mean_: Tensor
    negentropy_: Tensor
    stability_: Tensor
    identifiable_: Tensor
    n_iter_: int

    def __init__(
        self,
        n_components: int = 2,
        contrast: str = "logcosh",
        *,
        n_init: Any = "auto",
        max_iter: int = 2000,
        tol: float = 1e-5,
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.contrast = contrast
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def inverse_transform(self, X: Any) -> Any:
        """The mixture of the sources `X`, in the data's units."""
        return self._map_back(lambda z: restore(z, self.tensors.mean_, self.tensors.mixing_.T), X)

    def own_space(self, x: Any) -> Space | None:
        fitted = self.tensors
        return whitened_space(
            as_matrix(x).to(self._home), fitted.mean_, self.column_units(), fitted.components_
        )

    def column_units(self) -> Tensor:
        return getattr(self.tensors, "scale_", torch.ones_like(self.tensors.mean_))

    def diagnostics(self) -> Iterator[Diagnostic]:
        fitted = self.tensors
        yield Score(
            "negentropy", float(fitted.negentropy_.sum()), "How far the sources are from Gaussian, summed."
        )
        meaning = "The least reliable source's correlation with its match in other starts."
        yield Score("least_stability", float(fitted.stability_.min()), meaning)
        yield iteration_count(self.n_iter_)
        yield Loadings(fitted.mixing_.T)
        yield Traces()

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        return as_matrix(x, sparse=True)

    def _reads_seldom(self, rows: Rows) -> bool:
        return takes_two_passes(rows)

    def _map(self, x: Tensor) -> Tensor:
        return project(x, self.tensors.mean_, self.tensors.components_)

    def _solver(self, problem: Problem) -> Solver:
        check_component_count(self.n_components, problem.rows.shape)
        return ICASolver(self, problem)
