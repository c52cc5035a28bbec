"""Fitted steps, one after another: how a run keeps its preprocessing with its model."""

import os
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse
from torch import nn

from torchreduce.core.registry import register
from torchreduce.core.saving import save
from torchreduce.core.side_inputs import at_rows
from torchreduce.inputs.ids import index_of
from torchreduce.inputs.in_parts import is_on_disk, map_parts
from torchreduce.inputs.objects import Named, coerce_input


class Chain(nn.Sequential):
    """Takes raw rows through every step. Fitted attributes and side inputs are those of the last step."""

    def transform(self, X: Any, **side: Any) -> Any:
        if is_on_disk(X := coerce_input(X)):  # so that no step's result is held whole
            parts = [
                z for _, z in map_parts(lambda rows, part: self.transform(part, **at_rows(side, rows)), X)
            ]
            if isinstance(parts[0], pd.DataFrame):
                return pd.concat(parts)
            return scipy.sparse.vstack(parts) if scipy.sparse.issparse(parts[0]) else np.concatenate(parts)
        for step in self.steps()[:-1]:
            result = step.transform(X)
            # The rows keep their names, for the next step's messages.
            has_ids = index_of(X) is not None and not isinstance(result, pd.DataFrame)
            X = Named(result, X.index, None) if has_ids else result
        return self.steps()[-1].transform(X, **side) if len(self) else X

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
    """A model's steps by what they do. A lone method has an empty `preparation` and no `compression`."""

    preparation: Chain  # of the columns, which stay the data's own
    compression: Any  # the step, such as a PCA, that narrows the rows for the method; or None
    method: Any

    @classmethod
    def of(cls, model: Any) -> "Stages":
        *earlier, method = model.steps() if isinstance(model, Chain) else [model]
        preparation = Chain(*(step for step in earlier if step.keeps_columns))
        return cls(preparation, next((step for step in earlier if not step.keeps_columns), None), method)

    @property
    def reduction(self) -> Any:
        """The model of the prepared rows."""
        return self.method if self.compression is None else Chain(self.compression, self.method)

    def before_method(self, x: Any) -> Any:
        x = self.preparation.transform(x)
        return x if self.compression is None else self.compression.transform(x)


register(chain=Chain)
