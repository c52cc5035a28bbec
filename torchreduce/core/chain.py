"""Fitted steps, one after another: how a run keeps its preprocessing with its model."""

import os
from typing import Any, Self

import pandas as pd
from torch import nn

from torchreduce.core.preprocess import Preprocess
from torchreduce.core.registry import register
from torchreduce.core.saving import save
from torchreduce.inputs.ids import index_of
from torchreduce.inputs.objects import Named, coerce_input


class Chain(nn.Sequential):
    """Takes raw rows through every step. Fitted attributes are those of the last step."""

    def transform(self, X: Any) -> Any:
        X = coerce_input(X)
        for step in self.steps():
            result = step.transform(X)
            # The rows keep their names, for the next step's messages.
            has_ids = (
                index_of(X) is not None and step is not self[-1] and not isinstance(result, pd.DataFrame)
            )
            X = Named(result, X.index, None) if has_ids else result
        return X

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
        """The last step's, if it has one. Plain distances are taken before any reduction."""
        *earlier, last = self.steps()
        return last.own_space(Chain(*earlier).transform(x))

    def save(self, path: str | os.PathLike[str]) -> None:
        save(self, path)

    def split(self) -> tuple["Chain", Any]:
        """The steps that prepare the columns, and the model of those that reduce them."""
        count = sum(isinstance(step, Preprocess) for step in self)
        steps = self.steps()
        return Chain(*steps[:count]), steps[-1] if count == len(steps) - 1 else Chain(*steps[count:])

    def steps(self) -> list[Any]:
        return list(self)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            describes_input = name in ("n_features_in_", "feature_names_in_", "column_names_")
            return getattr(self[0 if describes_input else -1], name)
        return super().__getattr__(name)


register(chain=Chain, preprocess=Preprocess)
