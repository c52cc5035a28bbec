"""What every method shares: being a torch module and a scikit-learn estimator at once."""

import contextlib
import functools
import inspect
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core import side_inputs
from torchreduce.core.diagnostics import Advice, Diagnostic, Wording
from torchreduce.core.fitted import FittedModule
from torchreduce.core.parameter_docs import with_shared_parameters
from torchreduce.core.placing import ByFormula, Placing, needs_gradient
from torchreduce.core.reference import Reference, novelties
from torchreduce.core.registry import register
from torchreduce.core.saving import save
from torchreduce.core.side_inputs import SideInput
from torchreduce.core.solver import Fitted, Problem, Solver
from torchreduce.dissimilarities.coding import Coding
from torchreduce.dissimilarities.spaces import Space, euclidean_space
from torchreduce.inputs import tables
from torchreduce.inputs.batches import Batches
from torchreduce.inputs.ids import index_of
from torchreduce.inputs.in_parts import is_on_disk, map_parts, rows_in
from torchreduce.inputs.objects import coerce_input, column_names, is_from_torch, names_of
from torchreduce.inputs.parameters import DEVICE
from torchreduce.inputs.rules import AUTO, FLAG, NONE, Rule, integer
from torchreduce.ops.algebra.matrices import is_sparse, stacked_rows, with_values
from torchreduce.ops.rows import MappedRows, Rows, TensorRows, as_rows
from torchreduce.ops.spooling import spooled
from torchreduce.runtime.devices import CPU, choose_device, device_of, moved, on_best_device, stored_bytes
from torchreduce.runtime.memory import fits
from torchreduce.runtime.naming import row_name
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.progress import showing_progress
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.stages import with_temporary_scratch

COMMON_RULES = {
    "n_components": integer(1),
    "random_state": integer(0) | NONE,
    "device": DEVICE,
    "verbose": AUTO | FLAG | integer(0),
}


def facts_of(given: Any, rows: Tensor | Rows) -> Fitted:
    """What every model records of the data that it is fitted on."""
    return {
        "n_features_in_": rows.shape[1],
        "column_names_": column_names(given),
        "gives_arrays_": not is_from_torch(given),
        "approximation_": None,
    }


class Reducer(TransformerMixin, BaseEstimator, FittedModule):
    """A method defines `_solver`, and whatever its `placing` needs. By default that is a formula, `_map`."""

    rules: ClassVar[dict[str, Rule]] = {}  # for the parameters
    side_inputs: ClassVar[dict[str, SideInput]] = {}
    advice: ClassVar[Advice] = Advice()
    wording: ClassVar[Wording | None] = None  # by default, both are the name of the class
    streams: ClassVar[bool] = False  # whether its solver reads the rows a tile at a time
    keeps_columns: ClassVar[bool] = False  # whether the columns of its result are still the data's own
    removes_batches: ClassVar[bool] = False  # then a map is judged against its result, and not its input
    # Whether processes that round differently can share a fit. Others would drift apart unseen.
    allows_mixed_processors: ClassVar[bool] = False

    _map: Callable[..., Tensor]  # checked rows, on the model's device, to their positions
    get_params: Callable[..., dict[str, Any]]  # scikit-learn's, which has no annotations
    set_params: Callable[..., Any]
    n_features_in_: int
    n_components_: int
    column_names_: list[str] | None
    approximation_: str | None

    def __init_subclass__(cls, **options: Any) -> None:
        register(**{f"{cls.__module__}.{cls.__qualname__}": cls})
        cls.__doc__ = cls.__doc__ and with_shared_parameters(cls.__doc__)
        # scikit-learn's guide for developers gives these class attributes for the routing of keywords.
        for call in ("fit", "transform"):
            names = side_inputs.taken_by(cls, call) - {"y"}
            setattr(cls, f"_{cls.__name__}__metadata_request__{call}", dict.fromkeys(names))
        super().__init_subclass__(**options)

    def __init__(
        self, n_components: Any = 2, device: str | torch.device = "auto", verbose: bool | str = "auto"
    ) -> None:
        FittedModule.__init__(self)
        self.n_components = n_components
        self.device = device
        self.verbose = verbose

    @property
    def placing(self) -> Placing:
        return ByFormula()

    def _solver(self, problem: Problem) -> Solver:
        raise NotImplementedError

    def _read(self, x: Any, learned: Fitted | None = None) -> Any:
        """Checked rows, as a tensor or `Rows`. A fit notes in `learned` how later rows must be read."""
        return tables.as_matrix(x)

    def _coding(self, learned: Fitted) -> Coding | None:
        """The metric that `_read` encoded the rows for, if it did."""
        return None

    def _learn_from_rows(self, problem: Problem) -> None:
        """Add to `problem.learned` what a family of methods keeps, whatever the solver finds."""

    def _cells_per_row(self) -> int:
        """The width of the widest intermediate of a formula, if that exceeds its input's and its result's."""
        return 0

    def neighbors_needed(self) -> int:
        """For a method that works from a graph: how many for each row, without the row itself."""
        return 0

    def column_units(self) -> Tensor | float:
        """What each column was divided by, if the method fitted them in units of its own."""
        return 1.0

    def own_space(self, x: Any) -> Space | None:
        """The rows `x` under the dissimilarity that the method fits. None if that is plain distance."""
        return None

    def is_set_apart(self, z: Tensor) -> Tensor:
        """For each position, whether it is that of a row which was related to no other."""
        return self.placing.is_set_apart(self, z)

    def diagnostics(self) -> Iterable[Diagnostic]:
        """What a run should say and draw about this fitted model."""
        return ()

    def fit(self, X: Any, y: Any = None, **side: Any) -> Self:
        """Learn from the rows of `X`, (n, p). A failed fit changes nothing.

        `y` is ignored unless the method is supervised. The class's docstring lists any other `side` inputs.
        """
        with self._solved(X, y=y, **side):
            return self

    def fit_transform(self, X: Any, y: Any = None, **side: Any) -> Any:
        """Fit, and give the position of each row of `X`, (n, n_components)."""
        X = coerce_input(X)
        with self._solved(X, y=y, **side) as problem:
            return self._as_output(self.training_positions(problem), X)

    def transform(self, X: Any, **side: Any) -> Any:
        """The position of each row of `X`, which does not depend on the other rows."""
        X = coerce_input(X)
        with showing_progress(type(self).__name__, "auto" if self.verbose else False):
            return self._as_output(self._positions(X, side), X)

    def novelty(self, X: Any, reference: Any = None) -> Any:
        """How unlike the training rows each row of `X` is, from 0 to 1. 5% of ordinary new rows exceed 0.95.

        It is measured in the data, and not on the map. A model that keeps no training rows, such as a
        PCA, must be given them again as `reference`.
        """
        with full_precision():
            known = self.reference(reference)
            return novelties(lambda _, part: known.novelty(known.matches(self.as_queries(part)).signs), X)

    def reference(self, rows: Any = None) -> Reference:
        """What `novelty` compares new rows with: these `rows`, or the means of groups that a run has kept."""
        check_is_fitted(self)
        if rows is not None:
            return Reference(euclidean_space(self.as_queries(rows)))
        if not hasattr(fitted := self.tensors, "group_means_"):
            raise ValueError(
                f"{type(self).__name__} keeps no training rows. Pass them: novelty(X, reference=...)."
            )
        return Reference(euclidean_space(fitted.group_means_), fitted.ordinary_signs_)

    def as_queries(self, X: Any) -> Tensor:
        """Rows in the form of the `reference`."""
        self._check_columns(X := coerce_input(X), None)
        with names_of(X):
            rows = tables.as_matrix(X.reshape(len(X), -1) if np.ndim(X) > 2 else X, sparse=True).detach()
        self._check_columns(None, rows.shape[1])
        rows, units = rows.to(self._home), self.column_units()
        if not isinstance(units, Tensor):
            return rows
        units = units.to(rows.dtype).expand(rows.shape[1])
        return (
            with_values(rows, rows.values() / units[rows.col_indices()]) if is_sparse(rows) else rows / units
        )

    def adapted_to(self, X: Any, **side: Any) -> Self:
        """The model, with whatever it must learn of these rows as a whole before it can place any of them."""
        return self

    def forward(self, x: Tensor, **side: Any) -> Tensor:
        """`transform` as a layer. Unless the method has a formula, a backward pass raises an error."""
        positions = self.placing.as_layer(self, x, side)
        return positions.to(x.device, x.dtype if x.dtype == self._half_type else positions.dtype)

    def unfreeze(self) -> Self:
        """Turn the fitted weights into parameters, for fine-tuning. Build the optimiser after this."""
        self.placing.unfreeze(self)
        return self.requires_grad_(True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `torchreduce.load` opens."""
        save(self, path)

    def check_parameters(self) -> None:
        rules = COMMON_RULES | self.rules
        for name in _parameter_names(type(self).__init__):
            if name in rules:  # a user's subclass may have more
                rules[name].check(name, getattr(self, name))

    def check_input(
        self, x: Any, shard: Shard = ALONE, device: torch.device | None = None, **side: Any
    ) -> Problem:
        """Check the parameters and the data. With `solver_for` and `finish`, `fit` in three parts."""
        self.check_parameters()
        side_inputs.refuse_unknown(self, "fit", side)
        seed = getattr(self, "random_state", 0)
        seed = shard.from_first(secrets.randbits(62)) if seed is None else int(seed)
        x = coerce_input(x)
        learned: Fitted = {}
        if is_on_disk(x) and shard.scratch is None:
            shard = with_temporary_scratch(shard)
        with full_precision(), names_of(x):
            rows = self._training_rows(x, learned, shard)
            tables.check_fittable(rows)
            device = device or choose_device(self.device, rows.device)
            is_copy = False
            if not self._streams_to(device, rows):
                is_copy = rows.device.type != device.type
                rows = TensorRows(moved(rows.whole(), device))
            learned |= facts_of(x, rows)
            problem = Problem(rows, device, seed, shard, learned, index_of(x), self._coding(learned))
            problem.has_own_rows = is_copy
            side_inputs.add_to_problem(self, side, problem)
        return problem

    def _training_rows(self, x: Any, learned: Fitted, shard: Shard) -> Rows:
        if (source := rows_in(x)) is not None:
            first = source.take(slice(0, min(len(source), 64)))
            if (self.streams or shard.scratch) and (read := self._reader_of_tiles(first, learned)):
                rows = MappedRows(source, read, read(first).shape[1])  # each tile is checked as it is read
                return spooled(rows, shard) if shard.scratch and not self._reads_seldom(rows) else rows
            x = source.whole()
        rows = self._read(x, learned)
        return rows if isinstance(rows, Rows) else TensorRows(rows.detach())

    def _reader_of_tiles(self, first: Tensor, learned: Fitted) -> Callable[[Tensor], Tensor] | None:
        """`_read` for a source with these first rows. None if it must be given all the rows at once."""
        if not self.streams:
            return None
        self._read(first, learned)
        return self._read

    def _reads_seldom(self, rows: Rows) -> bool:
        """Whether a fit takes only a few passes in order, so that rows on disk need no quicker copy."""
        return False

    def _streams_to(self, device: torch.device, rows: Rows) -> bool:
        """Rows in memory move to a GPU whole if they leave as much again for the fit's own work."""
        if not self.streams or not isinstance(rows, TensorRows):
            return self.streams
        return rows.device == CPU and (device == CPU or not fits(2 * stored_bytes(rows.x), device))

    def solver_for(self, problem: Problem) -> Solver:
        with full_precision(), problem.naming():
            self._learn_from_rows(problem)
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
            self._showing_progress(solver.most_steps) as progress,
        ):
            while not solver.done:
                solver.step()
                progress.advance(solver.progress, solver.done)
        self.finish(problem, solver)
        return problem

    def training_positions(self, problem: Problem, rows: slice = slice(None)) -> Tensor:
        """The positions of the rows that the model was just fitted on, or of a range of them."""
        if hasattr(self.tensors, "embedding_"):
            return self.tensors.embedding_[rows].clone()
        side = {name: v[rows] for name, v in side_inputs.those_of_transform(self, problem.side).items()}
        source = problem.rows if rows == slice(None) else problem.rows.subset(rows)
        with full_precision():
            positions = self._map_all(source, side)
        return self._refuse_non_finite(positions, problem, rows.start or 0)

    def transformed_rows(self, rows: Rows, side: dict[str, Tensor] | None = None) -> Rows:
        """`rows_after`, for rows that are yet to be checked."""
        return self.rows_after(MappedRows(rows, self._read, self.n_features_in_), side)

    def rows_after(self, rows: Rows, side: dict[str, Tensor] | None = None) -> Rows:
        """The positions of checked rows, by `_map`. They are computed as they are read, and never kept."""
        return MappedRows(rows, self._map, self.n_components_, self._cells_per_row(), self._home, side)

    def _refuse_non_finite(self, positions: Tensor, problem: Problem | None = None, first: int = 0) -> Tensor:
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
                f"{type(self).__name__} found no finite position for row {row_name(first + row)}. {cause}"
            )

    @contextlib.contextmanager
    def _solved(self, x: Any, **side: Any) -> Iterator[Problem]:
        """Any scratch folder lasts as long as this context."""
        with self._showing_progress(), contextlib.ExitStack() as cleanup:

            def solve_on(device: torch.device) -> Problem:
                problem = self.check_input(x, ALONE, device, **side)
                if problem.shard.scratch:
                    cleanup.callback(problem.shard.scratch.remove)
                return self.solve(problem)

            yield on_best_device(solve_on, self._checked_device(), device_of(x))

    def _checked_device(self) -> str | torch.device:
        DEVICE.check("device", self.device)
        return self.device

    def _showing_progress(self, total: int | None = None) -> Any:
        return showing_progress(type(self).__name__, self.verbose, total)

    def _map_all(self, rows: Rows, side: dict[str, Tensor]) -> Tensor:
        return self.placing.positions(self, rows, side)

    def _positions(self, given: Any, side: dict[str, Any]) -> Tensor:
        check_is_fitted(self)
        if isinstance(given, Batches) and "rows" not in vars(given) and not side:
            return torch.cat([self._positions(tables.flat_rows(tile), side) for tile in given.tiles()])
        self._check_columns(given, None)
        if (source := rows_in(given)) is not None:
            parts = map_parts(
                lambda rows, part: self._positions(part, side_inputs.at_rows(side, rows)), given
            )
            return stacked_rows((positions for _, positions in parts), len(source))
        with full_precision(needs_gradient(given)), names_of(given):
            rows = as_rows(self._read(given))
            self._check_columns(None, rows.shape[1])
            checked = side_inputs.for_transform(self, side, index_of(given), len(rows))
            return self._refuse_non_finite(self._map_all(rows, checked))

    def _as_output(self, positions: Tensor, given: Any) -> Any:
        wanted = getattr(self, "_output_kind", None) or get_config()["transform_output"]
        if wanted == "pandas" and not is_sparse(positions):
            # scikit-learn would keep the ids of a DataFrame alone, and could not take a tensor off a GPU.
            return pd.DataFrame(tables.like_input(positions, None), index_of(given))
        return tables.like_input(positions, given)

    def set_output(self, *, transform: str | None = None) -> Self:
        self._output_kind: str | None = transform or getattr(self, "_output_kind", None)
        return super().set_output(transform=transform)

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_output(transform=getattr(self, "_output_kind", None))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        if input_features is not None:
            self._check_columns(pd.DataFrame(columns=input_features), len(input_features))
        return np.array(
            [f"{type(self).__name__.lower()}{axis}" for axis in range(self.n_components_)], object
        )

    def _input_names(self, given: Any) -> np.ndarray:
        """`get_feature_names_out`, for a step that `keeps_columns`."""
        names = self.column_names_ if given is None else given
        return np.array([f"x{i}" for i in range(self.n_features_in_)] if names is None else names, object)

    def _map_back(self, function: Callable[[Tensor], Tensor], given: Any, cells_per_row: int = 0) -> Any:
        """The checks and conversions of `inverse_transform`."""
        check_is_fitted(self)
        with full_precision(needs_gradient(given)):
            z = TensorRows(tables.as_matrix(given))
            tables.check_columns(None, z.shape[1], None, self.n_components_, "inverse_transform")
            restored = MappedRows(z, function, self.n_features_in_, cells_per_row, self._home)
            return tables.like_input(restored.whole(), given)

    def _check_columns(self, given: Any, width: int | None) -> None:
        tables.check_columns(given, width, self.column_names_, self.n_features_in_, type(self).__name__)

    @property
    def keeps_angles(self) -> bool:
        """Whether the angles between its positions stand for those between the rows."""
        return False

    @property
    def uses_labels(self) -> bool:
        """Whether `y` shapes the map, which must then be judged on rows that were held out."""
        return "y" in side_inputs.used_inputs(self)

    @property
    def is_approximate_(self) -> bool:
        """Whether the fit took a shortcut for large data, which `approximation_` then describes."""
        return self.approximation_ is not None

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.column_names_ is None:
            raise AttributeError("feature_names_in_")
        return np.array(self.column_names_, dtype=object)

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


@functools.cache
def _parameter_names(constructor: Callable[..., None]) -> tuple[str, ...]:
    return tuple(sorted(inspect.signature(constructor).parameters))


def takes_pair_matrix(method: Reducer) -> bool:
    return method.__sklearn_tags__().input_tags.pairwise
