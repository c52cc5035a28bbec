"""Matching the rows of several inputs by their ids, where they have them."""

import contextlib
import dataclasses
import math
import re
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from torchreduce.inputs.objects import Named, coerce_input
from torchreduce.inputs.tables import listing


def index_of(x: Any) -> pd.Index | None:
    return x.index if isinstance(x, pd.DataFrame | pd.Series | Named) else None


def ids_of(x: Any) -> pd.Index | None:
    """The index, unless it only counts the rows from 0, as pandas' does when it is given none."""
    return ids_in(index_of(x))


def ids_in(index: pd.Index | None) -> pd.Index | None:
    return None if index is None or _counts_rows(index) else index


def aligned(**inputs: Any) -> list[Any]:
    """Each input with its rows in the order of the first. Those that have no ids go by position."""
    index = None
    owner = ""
    results = []
    for name, given in inputs.items():
        x = _with_index(given)
        if (places := matching_rows(x, index, name, owner)) is not None:
            x = (
                dataclasses.replace(x, values=x.values[places], index=x.index[places])
                if isinstance(x, Named)
                else x.iloc[places]
            )
        if index is None or (_counts_rows(index) and ids_of(x) is not None):
            index = index_of(x)
            owner = name
        results.append(x)
    return results


def matching_rows(x: Any, wanted: pd.Index | None, name: str, owner: str) -> np.ndarray | None:
    """The row of `x` for each of the ids `wanted`; None if `x` is to be taken as it stands."""
    own = index_of(x)
    if own is None or wanted is None or own.equals(wanted):
        return None
    if _counts_rows(own) or _counts_rows(wanted):
        if not wanted.isin(own).all():
            return None
        if len(own) == len(wanted):
            raise ValueError(
                f"The rows of {name} and of {owner} are numbered in different orders, so they could be "
                "matched by number or by position. Sort both by index, or pass arrays to match by position."
            )
    own, wanted = own.map(str), wanted.map(str)
    if own.equals(wanted):
        return None
    if len(absent := wanted.difference(own, sort=False)):
        raise ValueError(
            f"These ids of {owner} are not in {name}: {listing(absent)}. Pass an array to match by position."
        )
    if len(repeated := own[own.duplicated()].intersection(wanted)):
        raise ValueError(f"Cannot match {name} to {owner} by id: it repeats {listing(repeated)}.")
    return own.get_indexer_for(wanted)


def as_labels(labels: Any, n: int) -> pd.Series:
    """One label for each of `n` rows, with None or NaN where it is missing or masked.

    Several columns give their combinations.
    """
    if isinstance(labels, pd.DataFrame):
        first, *others = (column for _, column in labels.items())
        labels = first.astype("str").str.cat([c.astype("str") for c in others], " / ") if others else first
    series = pd.Series(labels.detach().cpu().numpy() if isinstance(labels, Tensor) else labels)
    if len(series) != n:
        raise ValueError(f"There are {len(series)} labels for {n} rows.")
    return series.reset_index(drop=True)


def are_classes(labels: pd.Series) -> bool:
    """Not if most rows have a value of their own, as they do with ids, free text and measurements."""
    sizes = labels.value_counts()
    return 2 * (sizes == 1).sum() <= sizes.sum()


def as_classes(labels: Any, n: int) -> tuple[list[Any], np.ndarray]:
    """The classes that occur, and each row's place among them, or -1.

    A categorical keeps its order. Otherwise numbers come by value, and text as people sort it: k2 before k10.
    """
    codes, found = pd.factorize(series := as_labels(labels, n))
    if isinstance(series.dtype, pd.CategoricalDtype):
        order = np.argsort(found.codes)
    else:
        order = np.array(sorted(range(len(found)), key=lambda i: natural_key(found[i])), int)
    return found[order].tolist(), np.r_[order.argsort(), -1][codes]


def as_text(cell: Any) -> str:
    """A name as it was typed: a spreadsheet's 7.0 is 7."""
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return str(int(cell)) if is_whole else str(cell).strip()


def natural_key(label: Any) -> tuple[Any, ...]:
    text = str(label)
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text)):
            return 0, value, text
    parts = re.split("([0-9]+)", text.casefold())
    return 1, [(len(part), part) if place % 2 else part for place, part in enumerate(parts)], text


def _with_index(given: Any) -> Any:
    """Labels may be of any kind, and only some kinds of data can have ids."""
    return (
        coerce_input(given)
        if any(hasattr(type(given), name) for name in ("obs_names", "to_pandas", "named"))
        else given
    )


def _counts_rows(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and index.name is None and index.equals(pd.RangeIndex(len(index)))
