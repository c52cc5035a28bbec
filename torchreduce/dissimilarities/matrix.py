"""The public function that gives a whole matrix of dissimilarities."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchreduce.dissimilarities.coding import FUNCTION, METRIC_RULES, METRICS, MIXED, Coding
from torchreduce.dissimilarities.mixed import as_frame, stack_frames
from torchreduce.dissimilarities.spaces import TableSpace, space_of_rows
from torchreduce.inputs.ids import ids_of, index_of
from torchreduce.inputs.objects import coerce_input, column_names
from torchreduce.inputs.pair_matrices import refuse_likely_dissimilarities
from torchreduce.inputs.parameters import DEVICE
from torchreduce.inputs.rules import one_of
from torchreduce.inputs.tables import as_matrix, check_columns, like_input
from torchreduce.ops.pairs import distances
from torchreduce.runtime.devices import moved, on_best_device
from torchreduce.runtime.dispatch import is_traced
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.progress import showing_progress
from torchreduce.runtime.tiles import empty, row_tiles


@showing_progress("Dissimilarities")
def dissimilarity(
    x: Any,
    y: Any = None,
    metric: Any = "euclidean",
    types: Mapping[Any, Any] | None = None,
    *,
    device: str | torch.device = "auto",
) -> Any:
    """The dissimilarity of each row of `x` to each row of `y` (or of `x`), as (len(x), len(y)).

    Deviations, ranges and levels are taken over `x` and `y` together. `types` maps columns to their
    types for `metric="gower"`. A pair with no column in common is NaN. A tensor gives a tensor, with
    a gradient if it needs one. Rows that have ids give a DataFrame, and anything else an array.
    """
    (one_of(*METRICS) | FUNCTION).check("metric", metric)
    METRIC_RULES["types"].check("types", types)
    DEVICE.check("device", device)
    x = coerce_input(x)
    y = None if y is None else coerce_input(y)
    needs_grad = torch.is_grad_enabled() and any(isinstance(t, Tensor) and t.requires_grad for t in (x, y))
    with full_precision(needs_grad):
        table, split = (x, None) if y is None else _stack(x, y, metric)
        refuse_likely_dissimilarities(x)
        if metric in ("hamming", "matching") and not types and _holds_codes(table):
            coding, rows = (
                Coding(metric),
                as_matrix(table if table.dtype.kind == "f" else table.astype(float)),
            )
        else:
            coding = Coding.of_features(table, metric, types)
            rows = coding.encode(table)
        if needs_grad and not rows.requires_grad:
            raise ValueError(f"metric={metric!r} has no gradient. Detach the input.")
        result = like_input(
            on_best_device(functools.partial(_matrix, rows, split, coding), device, rows.device), x
        )
    across = x if y is None else y
    if isinstance(x, Tensor) or (ids_of(x) is None and ids_of(across) is None):
        return result
    return pd.DataFrame(result, index_of(x), index_of(across), copy=False)


def _holds_codes(x: Any) -> bool:
    """Whether it is an array of whole numbers. With no later rows to match, they need no list of levels."""
    if type(x) is not np.ndarray or x.size == 0 or not (x.dtype.kind in "iu" or x.dtype.char in "fd"):
        return False
    return bool(x.min() > -(2**23) and x.max() < 2**23 and (x.dtype.kind != "f" or (x.round() == x).all()))


def _matrix(given: Tensor, split: int | None, coding: Coding, device: torch.device) -> Tensor:
    """Of the rows before `split` to those after it, on the device that they came from."""
    rows = moved(given, device)
    home = given.device
    first, second = rows[:split], rows[split:]
    advice = "Ask for a block of rows at a time, or give a method the rows and the metric."
    size = len(first) * len(second) * rows.element_size()
    for place in {home, device}:
        needed = size * (place == home) + 3 * rows.nbytes * (place == device)
        require_memory(needed, place, "The dissimilarity matrix", advice)
    if is_traced(rows):
        return differentiable(first, second, coding)
    space = space_of_rows(rows, coding)
    among = None if split is None else torch.arange(split, len(rows), device=device)
    if device == home:
        result = space.to_rows(first, among)
    else:
        result = empty(given, len(first), len(second))
        for tile in row_tiles(len(first), len(second), device, least=len(first)):
            result[tile] = space.to_rows(first[tile], among)
    return result if space.unit == 1 else result.mul_(space.unit)


def differentiable(a: Tensor, b: Tensor, coding: Coding) -> Tensor:
    """Dissimilarities of encoded rows by their torch definitions. At 0 the gradient is 0."""
    if coding.function:
        return coding.compare(a, b)
    space = TableSpace(torch.cat([a, b]).detach(), coding)
    if not space.has_coordinates:
        return distances.between.definition(a, b, space.rules)
    lengths = distances.euclidean.definition(a / space.unit, b / space.unit) * space.unit
    return lengths.square() / 2 if space.is_angular else lengths


def _stack(x: Any, y: Any, metric: str) -> tuple[Any, int]:
    if metric in MIXED:
        frames = as_frame(x), as_frame(y)
        check_columns(y, frames[1].shape[1], column_names(x), frames[0].shape[1], "the metric")
        return stack_frames(*frames), len(frames[0])
    first, second = (as_matrix(t, missing=True) for t in (x, y))
    check_columns(y, second.shape[1], column_names(x), first.shape[1], "the metric")
    for table in (x, y):  # each alone first, so that an error gives the right row
        Coding.of_features(table, metric).encode(table)
    return torch.cat([first, second.to(first.device)]), len(first)
