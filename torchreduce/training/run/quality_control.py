"""Removing the rows that break the limits under `qc`, and saying which they were."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.analysis import quality_control
from torchreduce.inputs.ids import as_labels
from torchreduce.inputs.tables import listing
from torchreduce.io.stored.selections import stored_rows_at
from torchreduce.io.table import Table
from torchreduce.runtime.warning import warn

MOST_REMOVED = 0.5  # of a batch, without a warning


def has_limits(settings: Mapping[str, Any]) -> bool:
    return any(value is not None for name, value in settings.items() if name != "mitochondrial")


def without_poor_rows(table: Table, settings: Mapping[str, Any]) -> tuple[Table, pd.DataFrame | None]:
    """The table of the rows that pass, and a frame of the others if there are limits."""
    if not has_limits(settings):
        return table, None
    try:
        found = quality_control(table.named(), **settings).reset_index(drop=True)
    except ValueError as error:
        raise ValueError(f"qc: {error}") from error
    passes = found.pop("passes").to_numpy()
    reasons = found.fault[~passes].str.split("; ").explode().value_counts()
    why = ", ".join(f"{count:,} with {reason}" for reason, count in reasons.items())
    if not passes.any():
        raise ValueError(f"No row passes the limits under qc: there are {why}.")
    note = f"Quality control removed {(~passes).sum():,} of the {len(table):,} rows"
    table.notes.append(f"{note}: {why}. removed.csv lists them." if why else f"{note}.")
    if "batch" in table.side:
        found.insert(0, "batch", as_labels(table.side["batch"], len(table)))
        shares = pd.Series(~passes).groupby(found.batch, observed=True).mean()
        if len(worst := shares.index[shares > MOST_REMOVED]):
            warn(f"Quality control removed most or all of the rows of {listing(worst)}.", UserWarning)
    found.insert(0, "id", table.ids)
    rows = np.flatnonzero(passes)
    if not passes.all():
        table = table.take(rows, stored_rows_at(table.values, rows) if table.is_on_disk else None)
    return table, found[~passes]
