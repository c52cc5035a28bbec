"""The plain numeric columns of a mixed table, many at once. One at a time, a wide table takes seconds.

A block has a row for each column. Whatever is unusual or wrong is left to the rules for single columns.
"""

import itertools
from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import torch

BLOCK_CELLS = 2**18
LARGEST_EXACT = 2**53


class Column(TypedDict):
    """What a fit learns of one column, as plain data."""

    type: str
    levels: list[Any]  # empty for numeric and asymmetric columns
    low: float
    span: float


def blocks_of(frame: pd.DataFrame) -> Iterator[tuple[list[int], np.ndarray]]:
    """The positions and the values of columns that share a NumPy dtype of numbers."""
    groups: dict[Any, list[int]] = {}
    for position, dtype in enumerate(frame.dtypes.tolist()):
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
            groups.setdefault(dtype, []).append(position)
    height = max(1, BLOCK_CELLS // len(frame))
    for positions in groups.values():
        values = (frame if len(positions) == frame.shape[1] else frame.iloc[:, positions]).to_numpy().T
        for start in range(0, len(positions), height):
            block = np.ascontiguousarray(values[start : start + height])
            if not (
                np.fmax.reduce(block, None) >= LARGEST_EXACT or np.fmin.reduce(block, None) <= -LARGEST_EXACT
            ):
                yield positions[start : start + height], block


def learn(block: np.ndarray, kinds: dict[int, Any]) -> dict[int, Column]:
    """The columns that are nominal, or whose kind is None and so is inferred."""
    is_nominal = np.array([isinstance(kind, str) and kind == "nominal" for kind in kinds.values()])
    ordered = np.sort(block) if is_nominal.any() else block[:, :0]  # NaN comes last
    is_level = ~np.isnan(ordered) & is_nominal[:, None]
    is_level[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    levels = ordered[is_level].tolist()
    ends = [0, *is_level.sum(1).cumsum().tolist()]
    is_binary = ((block == 0) | (block == 1) | np.isnan(block)).all(1).tolist()
    lows, highs = (extreme.reduce(block, axis=1).tolist() for extreme in (np.fmin, np.fmax))
    columns = {}
    for row, (position, kind) in enumerate(kinds.items()):
        if is_nominal[row]:
            columns[position] = Column(type=kind, levels=levels[ends[row] : ends[row + 1]], low=0, span=1)
        elif kind is None and is_binary[row]:
            columns[position] = Column(type="asymmetric_binary", levels=[], low=0, span=1)
        elif kind is None:
            low, high = float(lows[row]), float(highs[row])
            columns[position] = Column(type="numeric", levels=[], low=low, span=high - low)
    return columns


def encode(block: np.ndarray, columns: list[Column]) -> tuple[np.ndarray, np.ndarray]:
    """Float64 codes, and which columns they are right for."""
    values = block.astype(float)
    kinds = np.array([column["type"] for column in columns])
    lows, spans = np.array([(column["low"], column["span"]) for column in columns], float).T[..., None]
    codes = (values - lows) / np.where(spans == 0, 1, spans)
    missing = np.isnan(values)
    is_done = (kinds == "numeric") & ((spans[:, 0] != 0) | ~codes.any(1))
    if (binary := kinds == "asymmetric_binary").any():
        is_done |= binary & ((values == 0) | (values == 1) | missing).all(1)
    nominal = [
        row for row in np.flatnonzero(kinds == "nominal").tolist() if _are_numbers(columns[row]["levels"])
    ]
    if nominal:
        places, is_known = _places_among(values[nominal], [columns[row]["levels"] for row in nominal])
        codes[nominal] = places
        is_done[nominal] = (is_known | missing[nominal]).all(1)
    return np.where(missing, np.nan, codes), is_done


def _are_numbers(levels: list[Any]) -> bool:
    return set(map(type, levels)) <= {int, float}


def _places_among(values: np.ndarray, levels: list[list[Any]]) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place in its own row's list, and whether it is there at all."""
    counts = np.fromiter(map(len, levels), int)
    padded = np.full((len(levels), 1 + counts.max()), np.inf)
    padded[np.arange(padded.shape[1]) < counts[:, None]] = list(itertools.chain.from_iterable(levels))
    ordered, order = torch.from_numpy(padded).sort()
    wanted = torch.from_numpy(values)
    found = torch.searchsorted(ordered, wanted).clamp_max_(padded.shape[1] - 1)
    return order.gather(1, found).numpy(), (ordered.gather(1, found) == wanted).numpy()
