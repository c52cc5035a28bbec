"""What `fit` and `transform` take beside the rows, such as a target, a batch or a graph."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchreduce.core.solver import Problem
from torchreduce.inputs.ids import aligned, as_classes, as_labels, as_text, index_of
from torchreduce.inputs.tables import as_matrix, listing
from torchreduce.inputs.terms import model_matrix


@dataclass(frozen=True)
class SideInput:
    """A keyword of `fit`. One that is called `y` is the target, and a map that saw it is scored without it.

    Four kinds have a value for each row, are matched by id, and can come from a file's columns:
    "classes" arrive as codes from 0, "numbers" as a float64 matrix, and a "column" as a pandas Series.
    "terms" are numbers and categories, and arrive as the float64 matrix of a linear model.
    Any other kind is a function of the value and the `Problem`, which checks it.
    """

    kind: str | Callable[[Any, Problem], Any]
    is_required: bool = False
    in_transform: bool = False  # `_map` is then given each tile's codes or numbers, by the same keyword
    is_used_by: Callable[[Any], bool] = lambda model: True  # else it is ignored

    @property
    def is_by_row(self) -> bool:
        return isinstance(self.kind, str)


# Those that `data=file` has a key for. A run reads them whether or not its method takes them.
USUAL_COLUMNS = {
    "batch": SideInput("classes"),
    "covariates": SideInput("terms"),
    "design": SideInput("terms"),
}


def used_inputs(model: Any) -> dict[str, SideInput]:
    return {name: side for name, side in model.side_inputs.items() if side.is_used_by(model)}


def taken_by(model: Any, call: str) -> set[str]:
    """The keywords of "fit" or of "transform". As in scikit-learn, every `fit` takes a `y`."""
    if call == "fit":
        return {"y", *model.side_inputs}
    return {name for name, side in model.side_inputs.items() if side.in_transform}


def those_of_transform(model: Any, side: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in side.items() if name in taken_by(model, "transform")}


def at_rows(side: Mapping[str, Any], rows: Any) -> dict[str, Any]:
    """Those rows of each, without their ids."""
    return {
        name: value.iloc[rows].reset_index(drop=True) if hasattr(value, "iloc") else np.asarray(value)[rows]
        for name, value in side.items()
    }


def refuse_unknown(model: Any, call: str, given: Mapping[str, Any]) -> None:
    if unknown := sorted(given.keys() - taken_by(model, call)):
        raise TypeError(f"{type(model).__name__}.{call} takes no {listing(unknown)}.")


def add_to_problem(model: Any, given: Mapping[str, Any], problem: Problem) -> None:
    """Check them, and note in `problem.learned` what those of `transform` must be read by."""
    known: dict[str, Any] = {}
    for name, side in used_inputs(model).items():
        if (value := given.get(name)) is None:
            if side.is_required:
                raise _absence(model, "fit", name)
        elif callable(side.kind):
            problem.side[name] = side.kind(value, problem)
        else:
            value = _by_row(name, value, problem.index, len(problem.rows))
            problem.side[name], known[name] = _converted(name, side.kind, value, None, problem.device)
    if known:
        problem.learned["side_inputs_"] = known


def for_transform(model: Any, given: Mapping[str, Any], index: pd.Index | None, n: int) -> dict[str, Tensor]:
    """Those that the fit was given, and that `transform` takes too."""
    refuse_unknown(model, "transform", given)
    checked = {}
    for name, known in vars(model).get("side_inputs_", {}).items():
        if (side := model.side_inputs[name]).in_transform:
            if given.get(name) is None:
                raise _absence(model, "transform", name)
            value = _by_row(name, given[name], index, n)
            checked[name] = _converted(name, side.kind, value, known, model._home)[0]
    if unused := [name for name, value in given.items() if value is not None and name not in checked]:
        raise ValueError(f"{type(model).__name__} was fitted without {listing(unused)}.")
    return checked


def unseen_classes(
    model: Any, name: str, given: Mapping[str, Any], x: Any, n: int
) -> tuple[list[str], Tensor]:
    """Those that the model does not know, and each row's place among them, or -1."""
    refuse_unknown(model, "transform", given)
    if given.get(name) is None:
        raise _absence(model, "transform", name)
    codes, classes = _converted(
        name, "classes", _by_row(name, given[name], index_of(x), n), None, model._home
    )
    is_unseen = ~pd.Index(classes).isin(model.side_inputs_[name])
    places = torch.from_numpy(np.where(is_unseen, is_unseen.cumsum() - 1, -1)).to(codes.device)
    return list(itertools.compress(classes, is_unseen)), places[codes]


def _absence(model: Any, call: str, name: str) -> ValueError:
    setting = "data.labels" if name == "y" else f"{'+' * (name not in USUAL_COLUMNS)}data.{name}=COLUMN"
    return ValueError(
        f"{type(model).__name__} needs {name}: {call}(X, {name}=...), or {setting} on the command line."
    )


def _by_row(name: str, value: Any, index: pd.Index | None, n: int) -> Any:
    value = aligned(X=None if index is None else pd.DataFrame(index=index), **{name: value})[1]
    if len(value) != n:
        raise ValueError(f"There are {len(value)} values in {name} for {n} rows.")
    return value


def _converted(name: str, kind: Any, value: Any, known: Any, device: torch.device) -> tuple[Any, Any]:
    """The value as a solver takes it; and its classes or its width, which must match any `known`."""
    if kind == "column":
        return as_labels(value, len(value)), None
    if kind == "numbers":
        value = value if isinstance(value, Tensor | pd.DataFrame) else np.asarray(value)
        numbers = as_matrix(value[:, None] if value.ndim == 1 else value).detach().to(device, torch.float64)
        if known not in (None, numbers.shape[1]):
            raise ValueError(f"{name} has {numbers.shape[1]} columns, and it had {known} in the fit.")
        return numbers, numbers.shape[1]
    if kind == "terms":
        matrix, levels = model_matrix(value, name, known)
        return torch.from_numpy(matrix).to(device), levels
    found, codes = as_classes(value, len(value))
    classes = list(map(as_text, found))
    if (codes < 0).any():
        raise ValueError(f"{name} is missing for row {int(codes.argmin())}.")
    if unseen := [level for level in classes if level not in (known or classes)]:
        raise ValueError(f"{name} holds {listing(unseen)}, which the fit never saw.")
    codes = pd.Index(known or classes).get_indexer(classes)[codes]
    return torch.from_numpy(codes).to(device, torch.int64), classes
