"""Fitted steps, one after another: how a run keeps its preprocessing with its model."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import nn

from torchreduce.core.reference import Matches, Reference, novelties
from torchreduce.core.registry import register
from torchreduce.core.saving import save
from torchreduce.core.side_inputs import at_rows, for_transform
from torchreduce.inputs.ids import index_of
from torchreduce.inputs.in_parts import is_on_disk, map_parts, rows_in
from torchreduce.inputs.objects import Named, coerce_input
from torchreduce.runtime.precision import full_precision


class Chain(nn.Sequential):
    """Takes raw rows through every step. Each step is given those of the side inputs that it was fitted with.

    The fitted attributes are those of the last step.
    """

    def transform(self, X: Any, **side: Any) -> Any:
        if is_on_disk(X := coerce_input(X)):  # so that no step's result is held whole
            model = self.adapted_to(X, **side)
            parts = [
                z for _, z in map_parts(lambda rows, part: model.transform(part, **at_rows(side, rows)), X)
            ]
            if isinstance(parts[0], pd.DataFrame):
                return pd.concat(parts)
            return scipy.sparse.vstack(parts) if scipy.sparse.issparse(parts[0]) else np.concatenate(parts)
        if not len(self):
            return X
        X, side = self._before_last(X, side)
        return self.steps()[-1].transform(X, **side)

    def forward(self, x: Any, **side: Any) -> Any:  # type: ignore[override]
        for step in self.steps():
            x = step(x, **needed_by(step, side))
        return x

    def adapted_to(self, X: Any, **side: Any) -> "Chain":
        """As each step's. Afterwards the rows may be placed in any parts."""
        steps = self.steps()
        last = max((place for place, step in enumerate(steps) if step.removes_batches), default=-1)
        for place, step in enumerate(steps[: last + 1]):
            steps[place] = step.adapted_to(X, **needed_by(step, side))
            X = after_step(steps[place], coerce_input(X), side) if place < last else X
        return Chain(*steps)

    def novelty(self, X: Any, **side: Any) -> Any:
        """As the last step's. What a PCA before it leaves out of a row counts too."""
        model, X = self.adapted_to(X, **side), coerce_input(X)
        with full_precision():
            known = self.steps()[-1].reference()
            return novelties(
                lambda rows, part: known.novelty(matches_of(model, known, part, at_rows(side, rows)).signs), X
            )

    def extend(self, X: Any, **side: Any) -> Any:  # type: ignore[override]
        """As the last step's. The model then knows any new batches among the rows."""
        if not hasattr(last := self.steps()[-1], "extend"):
            raise ValueError(f"{type(last).__name__} cannot be extended. t-SNE, UMAP and PaCMAP can.")
        model = self.adapted_to(X, **side)
        X, side = model._before_last(X, side)
        places = last.extend(X, **side)
        for place, step in enumerate(model):
            self[place] = step
        return places

    def _before_last(self, x: Any, side: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The last step's rows and side inputs. It gets any that no step needs, so that it refuses them."""
        *earlier, last = self.steps()
        x = coerce_input(x)
        for step in earlier:
            result = step.transform(x, **needed_by(step, side))
            # The rows keep their names, for the next step's messages.
            has_ids = index_of(x) is not None and not isinstance(result, pd.DataFrame)
            x = Named(result, x.index, None) if has_ids else result
        taken = needed_by(Chain(*earlier), side)
        return x, {name: value for name, value in side.items() if name not in taken} | needed_by(last, side)

    def inverse_transform(self, X: Any) -> Any:
        if lacking := [type(step).__name__ for step in self if not hasattr(step, "inverse_transform")]:
            raise ValueError(f"{lacking[0]} has no inverse_transform.")
        for step in reversed(self.steps()):
            X = step.inverse_transform(X)
        return X

    def set_output(self, *, transform: str | None = None) -> Self:
        """As scikit-learn's. Every step passes the rows' ids on."""
        for step in self.steps():
            step.set_output(transform=transform)
        return self

    def own_space(self, x: Any) -> Any:
        """The last step's, if it has one. Plain distances and angles are taken before their reduction."""
        *earlier, last = self.steps()
        if getattr(last, "metric", None) == "cosine":
            earlier = [step for step in earlier if not step.keeps_angles]
        return last.own_space(Chain(*earlier).transform(x))

    def save(self, path: str | os.PathLike[str]) -> None:
        save(self, path)

    def steps(self) -> list[Any]:
        return list(self)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            describes_input = name in ("n_features_in_", "feature_names_in_", "column_names_")
            return getattr(self[0 if describes_input else -1], name)
        return super().__getattr__(name)


class Stages(NamedTuple):
    """A model's steps by what they do. A lone method has an empty `preparation`, and no other steps."""

    preparation: Chain  # of the columns, which stay the data's own
    compression: Any  # the step, such as a PCA, that narrows the rows for the method; or None
    correction: Any  # the step after that which removes batches from the narrow rows; or None
    method: Any

    @classmethod
    def of(cls, model: Any) -> "Stages":
        *earlier, method = steps_of(model)
        later = {step.removes_batches: step for step in earlier if not step.keeps_columns}
        preparation = Chain(*(step for step in earlier if step.keeps_columns))
        return cls(preparation, later.get(False), later.get(True), method)

    @property
    def before_method(self) -> Chain:
        return Chain(*self.preparation, *(s for s in (self.compression, self.correction) if s is not None))

    @property
    def to_reference(self) -> Chain:
        """What gives the rows that a map is judged against: before any PCA, but after any correction."""
        return self.preparation if self.correction is None else self.before_method

    @property
    def reduction(self) -> Any:
        """The model of those rows."""
        is_alone = self.compression is None or self.correction is not None
        return self.method if is_alone else Chain(self.compression, self.method)


def steps_of(model: Any) -> list[Any]:
    return model.steps() if isinstance(model, Chain) else [model]


def needed_by(model: Any, side: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the side inputs that the fitted model's `transform` needs."""
    names = {
        name
        for step in steps_of(model)
        for name in vars(step).get("side_inputs_", ())
        if step.side_inputs[name].in_transform
    }
    return {name: value for name, value in side.items() if name in names}


def matches_of(model: Any, known: Reference, x: Any, side: Mapping[str, Any], count: int = 1) -> Matches:
    """Of raw rows in the reference of the model's method."""
    stages = Stages.of(model)
    if not hasattr(stages.method.tensors, "residuals_"):
        x = stages.before_method.transform(x, **needed_by(stages.before_method, side))
        return known.matches(stages.method.as_queries(x), count)
    x = stages.preparation.transform(x, **needed_by(stages.preparation, side))
    found = known.matches(stages.method.as_queries(stages.compression.transform(x)), count)
    residuals = stages.compression.residual_lengths(x).to(found.signs)
    return found._replace(signs=torch.cat([found.signs, residuals[:, None]], 1))


def after_step(step: Any, x: Any, side: Mapping[str, Any]) -> Named:
    """The rows keep their names, for the next step's messages. Those on disk stay there."""
    side = needed_by(step, side)
    if (rows := rows_in(x)) is None:
        return named_after(step, x, step.transform(x, **side))
    return named_after(
        step, x, step.transformed_rows(rows, for_transform(step, side, index_of(x), len(rows)))
    )


def named_after(step: Any, x: Any, values: Any) -> Named:
    has_names = step.keeps_columns and step.column_names_ is not None
    columns = pd.Index(step.get_feature_names_out()) if has_names else None
    index = pd.RangeIndex(values.shape[0]) if index_of(x) is None else x.index
    return Named(values, index, columns, is_features=True)


register(chain=Chain)
