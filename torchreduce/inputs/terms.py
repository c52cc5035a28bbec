"""Numbers and categories as the columns of a linear model."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from torchreduce.inputs.ids import as_classes, as_text
from torchreduce.inputs.tables import listing

Levels = dict[str, list[str] | None]  # each variable's categories, or None if it holds numbers


def model_matrix(variables: Any, name: str, known: Levels | None = None) -> tuple[np.ndarray, Levels]:
    """Without an intercept. New rows are coded by the levels that are `known` from the fit."""
    has_names = isinstance(variables, pd.DataFrame)
    frame = pd.DataFrame(variables.detach().cpu().numpy() if isinstance(variables, Tensor) else variables)
    frame = frame.infer_objects().rename(columns=str)
    if known is not None and list(frame.columns) != list(known):
        if has_names and set(known) <= set(frame.columns):
            frame = frame[list(known)]
        elif frame.shape[1] == len(known) and not has_names:
            frame = frame.set_axis(list(known), axis=1)
        else:
            raise ValueError(
                f"{name} has {listing(frame.columns)}, and had {listing(list(known))} in the fit."
            )
    columns, levels = [np.empty((len(frame), 0))], Levels()
    for title, values in frame.items():
        subject = f"{name}[{title!r}]" if has_names else name
        if (is_missing := values.isna() | values.isin([np.inf, -np.inf])).any():
            raise ValueError(f"{subject} is missing or infinite for row {is_missing.to_numpy().argmax()}.")
        if (values.dtype.kind in "biuf") if known is None else (known[title] is None):
            levels[title] = None
            columns.append(values.to_numpy(float)[:, None])
            continue
        found, codes = as_classes(values, len(values))
        classes = pd.Index(list(map(as_text, found)))
        levels[title] = own = (known and known[title]) or list(classes)
        if len(unseen := classes.difference(own)):
            raise ValueError(f"{subject} holds {listing(unseen)}, which the fit never saw.")
        columns.append(sum_contrasts(len(own))[pd.Index(own).get_indexer(classes)[codes]])
    return np.concatenate(columns, axis=1), levels


def sum_contrasts(count: int) -> np.ndarray:
    """A row for each of so many classes, such that their effects sum to 0."""
    return np.vstack([np.eye(count - 1), -np.ones((1, count - 1))])
