"""Judging a method that was told the labels, on rows whose labels it was not told."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import Tensor

from torchreduce.core.chain import Stages, needed_by
from torchreduce.core.reducer import takes_pair_matrix
from torchreduce.core.side_inputs import at_rows, those_of_transform
from torchreduce.inputs.objects import coerce_input
from torchreduce.inputs.pair_matrices import as_square
from torchreduce.inputs.tables import as_matrix
from torchreduce.ops.algebra.matrices import pick_rows
from torchreduce.ops.search.duplicates import fingerprints
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.warning import muted

FOLDS = 4
MOST_ROWS = 20_000
CHECKED_ROWS = 200


class Fold(NamedTuple):
    """A map of some `rows`, of which those that are held out were placed on it after the fit."""

    rows: np.ndarray
    z: np.ndarray
    is_held_out: np.ndarray


def _before_method(model: Any, x: Any, side: Mapping[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The model's method, with the rows and the side inputs that reach it."""
    steps, method = Stages.of(model).before_method, Stages.of(model).method
    own = {name: value for name, value in side.items() if name in method.side_inputs}
    return method, _as_rows(method, steps.transform(x, **needed_by(steps, side))), own


def saw_labels(model: Any, x: Any, side: Mapping[str, Any]) -> bool:
    """Whether the model was fitted with labels, and may have been given those of the rows `x`."""
    method = Stages.of(model).method
    if not getattr(method, "uses_labels", False):
        return False
    if not hasattr(method.tensors, "embedding_"):
        return True
    # A row that is placed exactly on a fitted position was a training row.
    _, x, side = _before_method(model, x, side)
    rows = np.arange(0, x.shape[0], 1 + x.shape[0] // CHECKED_ROWS)
    with muted(UserWarning):
        z = as_matrix(method.transform(_take(x, rows), **at_rows(those_of_transform(method, side), rows)))
    known = fingerprints(method.tensors.embedding_.float()).to(z.device)
    return bool(torch.isin(fingerprints(z.float()), known).float().mean() > 0.05)


def folds_of(model: Any, x: Any, labels: pd.Series, seed: int, side: Mapping[str, Any]) -> Iterator[Fold]:
    """The method is fitted again for each, without a quarter of the rows."""
    method, x, side = _before_method(model, x, side)
    is_square = takes_pair_matrix(method)
    rows = RandomStream(seed, Purpose.HELD_OUT_ROWS).generator.permutation(x.shape[0])[:MOST_ROWS]
    for fold in range(min(FOLDS, len(rows))):
        is_held_out = np.arange(len(rows)) % FOLDS == fold
        taught, held_out = rows[~is_held_out], rows[is_held_out]
        again = clone(method)
        if not isinstance(start := getattr(again, "init", ""), str):
            again.set_params(init=as_matrix(start)[taught])
        parts = [_take(x, some)[:, taught] if is_square else _take(x, some) for some in (taught, held_out)]
        with muted(UserWarning):  # the fit of all the rows has given the same warnings
            fitted = again.fit_transform(parts[0], **at_rows({"y": labels, **side}, taught))
            maps = fitted, again.transform(parts[1], **at_rows(those_of_transform(method, side), held_out))
        z = np.concatenate([as_matrix(part).cpu().numpy() for part in maps])
        yield Fold(np.r_[taught, held_out], z, np.arange(len(rows)) >= len(taught))


def _as_rows(method: Any, x: Any) -> Any:
    """A frame or a tensor."""
    if isinstance(x := coerce_input(x), pd.DataFrame) and not takes_pair_matrix(method):
        return x.reset_index(drop=True)
    if takes_pair_matrix(method) and (np.ndim(x) == 1 or np.shape(x)[0] == np.shape(x)[1]):
        return as_square(x, "The matrix", missing=True)
    is_text = isinstance(x, np.ndarray | list) and np.asarray(x).dtype.kind in "OU"
    return pd.DataFrame(x) if is_text else as_matrix(x, sparse=True, missing=True).detach()


def _take(x: pd.DataFrame | Tensor, rows: np.ndarray) -> Any:
    return x.iloc[rows] if isinstance(x, pd.DataFrame) else pick_rows(x, torch.from_numpy(rows).to(x.device))
