"""What every method shares: being a torch module and a scikit-learn estimator at once."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.inputs import tables
from torchreduce.inputs.ids import index_of
from torchreduce.inputs.objects import column_names, understood
from torchreduce.inputs.parameters import DEVICE, FLAG, NONE, Rule, integer, resolve_device
from torchreduce.methods.fitted import FittedModule
from torchreduce.methods.solver import Fitted, Solver
from torchreduce.ops.matrices import is_sparse, take_rows
from torchreduce.ops.memory import require_memory
from torchreduce.ops.precision import full_precision
from torchreduce.ops.progress import Progress
from torchreduce.ops.shard import ALONE, Shard
from torchreduce.ops.tiles import joined, row_tiles

COMMON_RULES = {
    "n_components": integer(1),
    "random_state": integer(0) | NONE,
    "device": DEVICE,
    "verbose": FLAG | integer(0),
}


@dataclass
class Problem:
    """What a solver is given: checked rows on the device of the fit, and all else that it may need."""

    x: Tensor
    seed: int
    shard: Shard
    learned: Fitted  # what reading the data taught, such as its column names
    index: pd.Index | None = None  # the rows' ids
    pair_weights: Tensor | None = None


def facts_of(given: Any, rows: Tensor) -> Fitted:
    """What every model records of the data that it is fitted on."""
    return {
        "n_features_in_": rows.shape[1],
        "column_names_": column_names(given),
        "gives_arrays_": not isinstance(given, Tensor),
        "approximation_": None,
    }


class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, FittedModule):
    """A method defines `rules`, `_solver` and `_map`. Fitted tensors are its buffers."""

    rules: ClassVar[dict[str, Rule]] = {}
    takes_sparse: ClassVar[bool] = False  # other methods get sparse input made dense
    has_gradient = False
    trainable: ClassVar[tuple[str, ...]] = ()  # what `unfreeze` turns into parameters

    get_params: Callable[..., dict[str, Any]]  # scikit-learn's, which has no annotations
    set_params: Callable[..., Any]
    n_features_in_: int
    n_components_: int
    column_names_: list[str] | None
    approximation_: str | None

    def __init__(self, n_components: Any, device: str | torch.device, verbose: bool) -> None:
        FittedModule.__init__(self)
        self.n_components, self.device, self.verbose = n_components, device, verbose

    def _solver(self, problem: Problem) -> Solver:
        raise NotImplementedError

    def _map(self, x: Tensor) -> Tensor:
        """Checked rows, on the model's device, to their positions."""
        raise NotImplementedError

    def _read(self, x: Any) -> Tensor:
        return tables.as_matrix(x, sparse=self.takes_sparse)

    def _read_for_fit(self, x: Any) -> tuple[Tensor, Fitted]:
        return self._read(x), {}

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the rows of `X`, (n, p). `y` is ignored. A failed fit changes nothing."""
        self.solve(self.pose(X))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and give the position of each row of `X`, (n, n_components)."""
        X = understood(X)
        return self._as_output(self.training_positions(self.solve(self.pose(X))), X)

    def transform(self, X: Any) -> Any:
        """The position of each row of `X`, which does not depend on the other rows."""
        X = understood(X)
        return self._as_output(self._positions(X), X)

    def _positions(self, given: Any) -> Tensor:
        check_is_fitted(self)
        self._check_columns(given, None)
        with full_precision(_needs_grad(given)):
            x = self._read(given)
            self._check_columns(None, x.shape[1])
            return self._map_all(x)

    def _as_output(self, positions: Tensor, given: Any) -> Any:
        result = tables.like_input(positions, given)
        wanted = getattr(self, "_sklearn_output_config", {}).get(
            "transform", get_config()["transform_output"]
        )
        if wanted == "pandas" and not is_sparse(positions):
            # scikit-learn would keep the ids of a DataFrame alone, and could not take a tensor off a GPU.
            ids = index_of(given)
            return pd.DataFrame(tables.like_input(positions, None), ids)
        return result

    def forward(self, x: Tensor) -> Tensor:
        """`transform` as a layer. A closed form passes gradients, and passes NaN on as layers do."""
        positions = self._differentiable(x) if self.has_gradient else self._positions(x)
        return positions.to(x.device, x.dtype if x.dtype == self._half_type else positions.dtype)

    def _differentiable(self, x: Tensor) -> Tensor:
        if not self._plain_names:
            check_is_fitted(self)
        if x.ndim != 2:
            tables.check_shape(x.shape)
        self._check_columns(None, x.shape[1])
        with torch.autocast(self._home.type, enabled=False):
            return self._map(x.to(self._home, tables.float_type(x.dtype)))

    def check_parameters(self) -> None:
        rules = COMMON_RULES | self.rules
        for name, value in self.get_params(deep=False).items():
            if name in rules:  # a user's subclass may have more
                rules[name].check(name, value)

    def pose(self, x: Any, shard: Shard = ALONE, device: torch.device | None = None) -> Problem:
        """Check the parameters and the data. With `solver_for` and `adopt`, `fit` in three parts."""
        self.check_parameters()
        x = understood(x)
        with full_precision():
            rows, learned = self._read_for_fit(x)
            rows = rows.detach()
            tables.check_fittable(rows)
            rows = rows.to(device or resolve_device(self.device, rows.device))
        seed = getattr(self, "random_state", 0)
        if seed is None:
            seed = shard.from_first(secrets.randbits(62))
        return Problem(rows, int(seed), shard, learned | facts_of(x, rows), index_of(x))

    def solver_for(self, problem: Problem) -> Solver:
        with full_precision():
            return self._solver(problem)

    def own_space(self, x: Any) -> Space | None:
        """The rows `x` under the dissimilarity that the method fits. None if that is plain distance."""
        return None

    def kept_of_data(self) -> list[str]:
        """What a saved model reveals of its data, in words, beyond the columns' names and summaries."""
        return []

    @property
    def is_approximate_(self) -> bool:
        """Whether the fit took a shortcut for large data, which `approximation_` then describes."""
        return self.approximation_ is not None

    def training_positions(self, problem: Problem) -> Tensor:
        """The positions of the rows that the model was just fitted on."""
        with full_precision():
            return self._map_all(problem.x)

    def unfreeze(self) -> Self:
        """Turn the fitted weights into parameters, for fine-tuning. Build the optimiser after this."""
        check_is_fitted(self)
        if not self.has_gradient:
            raise ValueError(f"{type(self).__name__} has no closed form, so nothing can be fine-tuned.")
        for name in self.trainable:
            self._make_trainable(name)
        return self.requires_grad_(True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `torchreduce.load` opens."""
        from torchreduce.saving import save  # noqa: PLC0415  # it lists every method

        save(self, path)

    def solve(self, problem: Problem) -> Problem:
        solver = self.solver_for(problem)
        with (
            full_precision(),
            Progress(type(self).__name__, solver.most_steps, bool(self.verbose)) as progress,
        ):
            while not solver.done:
                solver.step()
                progress.advance(solver.progress, solver.done)
            self.adopt(problem.learned | solver.result())
        return problem

    def _map_all(self, x: Tensor) -> Tensor:
        if self.has_gradient:
            return self._in_tiles(self._map, x, self.n_components_)
        positions = self._map(x.detach().to(self._home)).to(x.dtype)
        return _RefuseGradient.apply(x, positions, type(self).__name__) if _needs_grad(x) else positions

    def _in_tiles(self, function: Callable[[Tensor], Tensor], x: Tensor, width: int) -> Tensor:
        """`width` is that of the result."""
        needed = 2 * x.shape[0] * width * x.element_size()
        require_memory(needed, self._home, "The result", "Pass fewer rows at a time.")
        tiles = row_tiles(x.shape[0], max(width, self._cells_per_row(x)), self._home, least=64)
        return joined((function(take_rows(x, tile).to(self._home)) for tile in tiles), x.shape[0])

    def _cells_per_row(self, x: Tensor) -> int:
        return self.n_components_ if is_sparse(x) else x.shape[1]

    def _map_back(self, function: Callable[[Tensor], Tensor], given: Any) -> Any:
        """The checks and conversions of `inverse_transform`."""
        check_is_fitted(self)
        with full_precision(_needs_grad(given)):
            z = tables.as_matrix(given)
            tables.check_columns(None, z.shape[1], None, self.n_components_, "inverse_transform")
            return tables.like_input(self._in_tiles(function, z, self.n_features_in_), given)

    def _check_columns(self, given: Any, width: int | None) -> None:
        tables.check_columns(given, width, self.column_names_, self.n_features_in_, type(self).__name__)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.column_names_ is None:
            raise AttributeError("feature_names_in_")
        return np.array(self.column_names_, dtype=object)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    # scikit-learn allows no public attribute but the parameters to be set in `__init__`.
    @property
    def training(self) -> bool:
        return self.__dict__.get("_training", True)

    @training.setter
    def training(self, mode: bool) -> None:
        self.__dict__["_training"] = mode

    def _make_room(self, plain: Fitted, saved: dict[str, Tensor]) -> None:
        if plain and "approximation_" not in plain:  # saved in format 1
            landmarks = "eigenvalues_" in saved and len(saved.get("anchors_", saved["embedding_"])) < len(
                saved["embedding_"]
            )
            shortcut = (
                "landmarks"
                if landmarks
                else "a sample of the pairs"
                if plain.get("stress_is_estimate_")
                else None
            )
            plain |= {"approximation_": shortcut}
        super()._make_room(plain, saved)

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._plain_names)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _needs_grad(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled()


class _RefuseGradient(torch.autograd.Function):
    """Passes positions on, and stops a backward pass that would otherwise get zeros."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, positions: Tensor, method: str) -> Tensor:
        ctx.method = method
        return positions.clone()

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise RuntimeError(
            f"{ctx.method} places rows by a search, so it has no gradient. Detach its input, or use "
            "ParametricMap, which learns a differentiable map."
        )
