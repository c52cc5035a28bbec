"""Finding the rows of a table of counts that are too poor to keep."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from torchreduce.inputs.ids import index_of
from torchreduce.inputs.in_parts import map_parts, rows_in
from torchreduce.inputs.logarithms import base_of_logarithms
from torchreduce.inputs.objects import coerce_input, column_names
from torchreduce.inputs.rules import FROM_0_TO_1, NONE, Rule, at_least
from torchreduce.inputs.tables import as_matrix, listing
from torchreduce.ops.algebra.matrices import is_sparse, looked_up, with_values
from torchreduce.ops.algebra.sparse import totals_of
from torchreduce.ops.rows import TensorRows
from torchreduce.runtime.progress import showing_progress


@showing_progress("Quality control")
def quality_control(
    x: Any,
    *,
    min_total: float | None = None,
    max_total: float | None = None,
    min_features: int | None = None,
    max_features: int | None = None,
    max_mitochondrial: float | None = None,
    mitochondrial: str = "MT-",
) -> pd.DataFrame:
    """For each row of counts: its `total`, its detected `features`, its `mitochondrial` share, and more.

    Its `fault` names every limit that it breaks, and is empty if it `passes`, as a row that is on a limit
    does. The mitochondrial genes are the columns whose names start with `mitochondrial`, in any case.
    """
    limits = {
        "min_total": min_total,
        "max_total": max_total,
        "min_features": min_features,
        "max_features": max_features,
        "max_mitochondrial": max_mitochondrial,
    }
    for name, limit in limits.items():
        (NONE | (FROM_0_TO_1 if name == "max_mitochondrial" else at_least(0))).check(name, limit)
    Rule("the start of a name", lambda v: isinstance(v, str) and bool(v)).check(
        "mitochondrial", mitochondrial
    )
    names = column_names(x := coerce_input(x)) or []
    marked = np.array([name.lower().startswith(mitochondrial.lower()) for name in names], bool)
    if max_mitochondrial is not None and not marked.any():
        found = f"The first are {listing(names[:3])}" if names else "The columns have no names"
        raise ValueError(
            f"max_mitochondrial needs genes whose names start with {mitochondrial!r}, and there are none. "
            f"{found}. Set mitochondrial to the start of their names."
        )
    parts = (
        [(0, _measures(x, marked))]
        if rows_in(x) is None
        else map_parts(lambda _, part: _measures(part, marked), x)
    )
    total, features, in_marked = np.concatenate([part for _, part in parts], axis=1)
    share = in_marked / np.where(total > 0, total, 1) if marked.any() else np.nan
    frame = pd.DataFrame(
        {"total": total, "features": features.astype(int), "mitochondrial": share}, index_of(x)
    )
    fault = np.full(len(frame), "", object)
    for name, limit in limits.items():
        if limit is not None:
            end, measure = name.split("_")
            is_broken = (frame[measure] < limit if end == "min" else frame[measure] > limit).to_numpy()
            fault[is_broken] += f"; {measure} {'below' if end == 'min' else 'above'} {limit:g}"
    passes = fault == ""
    fault[~passes] = [words[2:] for words in fault[~passes]]
    return frame.assign(fault=fault, passes=passes)


def _measures(x: Any, marked: np.ndarray) -> np.ndarray:
    """Each row's total, its detected features, and its total in the marked columns."""
    counts = as_matrix(x, sparse=True, missing=True, non_negative_for="quality control").detach()
    if base_of_logarithms(counts):
        raise ValueError("Quality control is for raw counts, and the data holds their logarithms.")
    weights = torch.from_numpy(marked).to(counts.device) if len(marked) else None

    def of_tile(tile: torch.Tensor) -> torch.Tensor:
        values = tile.values() if is_sparse(tile) else tile
        own = 0 if weights is None else looked_up(weights, tile.col_indices()) if is_sparse(tile) else weights
        parts = values, (values > 0).to(values.dtype), values * own
        return torch.stack(
            [totals_of(with_values(tile, part) if is_sparse(tile) else part) for part in parts]
        )

    rows = TensorRows(counts)
    return torch.cat([of_tile(tile).cpu() for tile in rows.tiles(rows.cells_per_row)], 1).numpy()
