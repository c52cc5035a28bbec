"""What every method shares: being a torch module and a scikit-learn estimator at once."""

import contextlib
import functools
import os
import secrets
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core.diagnostics import Advice, Diagnostic, Wording
from torchreduce.core.fitted import FittedModule
from torchreduce.core.registry import register
from torchreduce.core.saving import save
from torchreduce.core.solver import Fitted, Problem, Solver
from torchreduce.dissimilarities.spaces import Space
from torchreduce.inputs import tables
from torchreduce.inputs.batches import Batches
from torchreduce.inputs.ids import index_of
from torchreduce.inputs.objects import coerce_input, column_names, is_from_torch, names_of
from torchreduce.inputs.parameters import DEVICE
from torchreduce.inputs.rules import AUTO, FLAG, NONE, Rule, integer
from torchreduce.ops.algebra.matrices import cells_in_a_row, is_sparse, take_rows
from torchreduce.runtime.devices import CPU, choose_device, device_of, moved, on_best_device, stored_bytes
from torchreduce.runtime.memory import fits, require_memory
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.progress import Progress
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.tiles import joined, row_tiles
from torchreduce.runtime.waiting import shown_if_slow

COMMON_RULES = {
    "n_components": integer(1),
    "random_state": integer(0) | NONE,
    "device": DEVICE,
    "verbose": AUTO | FLAG | integer(0),
}


def facts_of(given: Any, rows: Tensor) -> Fitted:
    """What every model records of the data that it is fitted on."""
    return {
        "n_features_in_": rows.shape[1],
        "column_names_": column_names(given),
        "gives_arrays_": not is_from_torch(given),
        "approximation_": None,
    }


class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, FittedModule):
    """A method derives from `ClosedFormReducer` or `SearchReducer`, and defines `_solver` and `_map`."""

    rules: ClassVar[dict[str, Rule]] = {}  # for the parameters
    extra_inputs: ClassVar[
        dict[str, Callable[[Any, Problem], Any]]
    ] = {}  # keywords of `fit`, with their checks
    advice: ClassVar[Advice] = Advice()
    wording: ClassVar[Wording | None] = None  # by default, both are the name of the class
    streams: ClassVar[bool] = False  # whether its solver can send a GPU the rows a part at a time
    # Whether processes that round differently can share a fit. Others would drift apart unseen.
    allows_mixed_processors: ClassVar[bool] = False

    get_params: Callable[..., dict[str, Any]]  # scikit-learn's, which has no annotations
    set_params: Callable[..., Any]
    n_features_in_: int
    n_components_: int
    column_names_: list[str] | None
    approximation_: str | None

    def __init_subclass__(cls, **options: Any) -> None:
        register(**{f"{cls.__module__}.{cls.__qualname__}": cls})
        requests = dict.fromkeys(cls.extra_inputs.keys() - {"y"})
        setattr(cls, f"_{cls.__name__}__metadata_request__fit", requests)  # for scikit-learn's routing
        super().__init_subclass__(**options)

    def __init__(
        self, n_components: Any = 2, device: str | torch.device = "auto", verbose: bool | str = "auto"
    ) -> None:
        FittedModule.__init__(self)
        self.n_components, self.device, self.verbose = n_components, device, verbose

    def _solver(self, problem: Problem) -> Solver:
        raise NotImplementedError

    def _map(self, x: Tensor) -> Tensor:
        """Checked rows, on the model's device, to their positions."""
        raise NotImplementedError

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        """Checked rows. A fit passes `learned`, to be given what later rows must be read by."""
        return tables.as_matrix(x)

    def own_space(self, x: Any) -> Space | None:
        """The rows `x` under the dissimilarity that the method fits. None if that is plain distance."""
        return None

    def is_set_apart(self, z: Tensor) -> Tensor:
        """For each position, whether it is that of a row which was related to no other."""
        return z.new_zeros(len(z), dtype=torch.bool)

    def diagnostics(self) -> Iterable[Diagnostic]:
        """What a run should say and draw about this fitted model."""
        return ()

    def fit(self, X: Any, y: Any = None, **extras: Any) -> Self:
        """Learn from the rows of `X`, (n, p). A failed fit changes nothing.

        `y` is ignored unless the method is supervised. The class's docstring lists any `extras`.
        """
        with self._shown_if_slow():
            self._solve_anywhere(X, y=y, **extras)
        return self

    def fit_transform(self, X: Any, y: Any = None, **extras: Any) -> Any:
        """Fit, and give the position of each row of `X`, (n, n_components)."""
        X = coerce_input(X)
        with self._shown_if_slow():
            return self._as_output(self.training_positions(self._solve_anywhere(X, y=y, **extras)), X)

    def transform(self, X: Any) -> Any:
        """The position of each row of `X`, which does not depend on the other rows."""
        X = coerce_input(X)
        with self._shown_if_slow():
            return self._as_output(self._positions(X), X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `torchreduce.load` opens."""
        save(self, path)

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> tuple[str, ...]:
        """scikit-learn would read the signature again at every fit."""
        return tuple(super()._get_param_names())

    def check_parameters(self) -> None:
        rules = COMMON_RULES | self.rules
        for name in self._get_param_names():
            if name in rules:  # a user's subclass may have more
                rules[name].check(name, getattr(self, name))

    def check_input(
        self, x: Any, shard: Shard = ALONE, device: torch.device | None = None, **extras: Any
    ) -> Problem:
        """Check the parameters and the data. With `solver_for` and `finish`, `fit` in three parts."""
        self.check_parameters()
        if unknown := sorted(extras.keys() - self.extra_inputs.keys() - {"y"}):
            raise TypeError(f"{type(self).__name__}.fit takes no {tables.listing(unknown)}.")
        seed = getattr(self, "random_state", 0)
        seed = shard.from_first(secrets.randbits(62)) if seed is None else int(seed)
        x, learned = coerce_input(x), dict[str, Any]()
        with full_precision(), names_of(x):
            rows = self._read(x, learned).detach()
            tables.check_fittable(rows)
            device = device or choose_device(self.device, rows.device)
            # The data must leave as much again for the fit's own work.
            if not self.streams or not rows.is_cpu or device == CPU or fits(2 * stored_bytes(rows), device):
                rows = moved(rows, device)
            problem = Problem(rows, device, seed, shard, learned | facts_of(x, rows), index_of(x))
            for name, check in self.extra_inputs.items():
                if extras.get(name) is not None:
                    problem.extras[name] = check(extras[name], problem)
        return problem

    def solver_for(self, problem: Problem) -> Solver:
        with full_precision(), problem.naming():
            return self._solver(problem)

    def finish(self, problem: Problem, solver: Solver) -> None:
        """Take the result of a solver that is done."""
        with full_precision():
            fitted: Fitted = (
                {"n_components_": int(self.n_components or 0)} | problem.learned | solver.result()
            )
            if "embedding_" in fitted:
                self._refuse_non_finite(fitted["embedding_"], problem)
            self.set_fitted(
                {name: v.to(problem.device) if isinstance(v, Tensor) else v for name, v in fitted.items()}
            )

    def solve(self, problem: Problem) -> Problem:
        solver = self.solver_for(problem)
        with (
            full_precision(),
            problem.naming(),
            Progress(type(self).__name__, solver.most_steps, self.verbose not in ("auto", False)) as progress,
        ):
            while not solver.done:
                solver.step()
                progress.advance(solver.progress, solver.done)
        self.finish(problem, solver)
        return problem

    def training_positions(self, problem: Problem) -> Tensor:
        """The positions of the rows that the model was just fitted on."""
        if hasattr(self.tensors, "embedding_"):
            return self.tensors.embedding_.clone()
        with full_precision():
            return self._refuse_non_finite(self._map_all(problem.x), problem)

    def _refuse_non_finite(self, positions: Tensor, problem: Problem | None = None) -> Tensor:
        """The last defence against a fault of the method's own, or an overflow on new rows."""
        if (row := tables.first_non_finite_row(positions)) is None:
            return positions
        with problem.naming() if problem else contextlib.nullcontext():
            cause = (
                "The data passed every check, so the fault is the method's. Try another random_state."
                if problem
                else "The row is too large for the model, or the model's own values are not finite."
            )
            raise ValueError(
                f"{type(self).__name__} found no finite position for row {row_name(row)}. {cause}"
            )

    def _solve_anywhere(self, x: Any, **extras: Any) -> Problem:
        return on_best_device(
            lambda device: self.solve(self.check_input(x, ALONE, device, **extras)),
            self._checked_device(),
            device_of(x),
        )

    def _checked_device(self) -> str | torch.device:
        DEVICE.check("device", self.device)
        return self.device

    def _shown_if_slow(self) -> Any:
        return shown_if_slow(type(self).__name__, bool(self.verbose))

    def _map_all(self, x: Tensor) -> Tensor:
        """`_map` for any number of rows on any device: what the two kinds of method differ in."""
        raise NotImplementedError

    def _positions(self, given: Any) -> Tensor:
        check_is_fitted(self)
        if isinstance(given, Batches) and "rows" not in vars(given):
            return torch.cat([self._positions(tables.flat_rows(tile)) for tile in given.tiles()])
        self._check_columns(given, None)
        with full_precision(needs_gradient(given)), names_of(given):
            x = self._read(given)
            self._check_columns(None, x.shape[1])
            return self._refuse_non_finite(self._map_all(x))

    def _as_output(self, positions: Tensor, given: Any) -> Any:
        wanted = getattr(self, "_sklearn_output_config", {}).get(
            "transform", get_config()["transform_output"]
        )
        if wanted == "pandas" and not is_sparse(positions):
            # scikit-learn would keep the ids of a DataFrame alone, and could not take a tensor off a GPU.
            return pd.DataFrame(tables.like_input(positions, None), index_of(given))
        return tables.like_input(positions, given)

    def _as_layer_output(self, positions: Tensor, x: Tensor) -> Tensor:
        return positions.to(x.device, x.dtype if x.dtype == self._half_type else positions.dtype)

    def _in_tiles(
        self, function: Callable[[Tensor], Tensor], x: Tensor, width: int, cells_per_row: int = 0
    ) -> Tensor:
        """`width` is that of the result, and `cells_per_row` that of the widest intermediate."""
        needed = 2 * x.shape[0] * width * x.element_size()
        require_memory(needed, x.device, "The result", "Pass fewer rows at a time.")
        cells = max(width, cells_per_row, 0 if is_sparse(x) and self._home == CPU else cells_in_a_row(x))
        tiles = row_tiles(x.shape[0], cells, self._home, least=64)
        return joined(
            (function(take_rows(x, tile).to(self._home)).to(x.device) for tile in tiles), x.shape[0]
        )

    def _map_back(self, function: Callable[[Tensor], Tensor], given: Any, cells_per_row: int = 0) -> Any:
        """The checks and conversions of `inverse_transform`."""
        check_is_fitted(self)
        with full_precision(needs_gradient(given)):
            z = tables.as_matrix(given)
            tables.check_columns(None, z.shape[1], None, self.n_components_, "inverse_transform")
            return tables.like_input(self._in_tiles(function, z, self.n_features_in_, cells_per_row), given)

    def _check_columns(self, given: Any, width: int | None) -> None:
        tables.check_columns(given, width, self.column_names_, self.n_features_in_, type(self).__name__)

    @property
    def uses_labels(self) -> bool:
        """Whether `y` shapes the map, which must then be judged on rows that were held out."""
        return "y" in self.extra_inputs

    @property
    def is_approximate_(self) -> bool:
        """Whether the fit took a shortcut for large data, which `approximation_` then describes."""
        return self.approximation_ is not None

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

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._plain_names)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def needs_gradient(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled()


def takes_pair_matrix(method: Reducer) -> bool:
    return method.__sklearn_tags__().input_tags.pairwise
