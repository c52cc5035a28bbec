"""Matching the rows of a second file, of labels or metadata, to those of the data."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from torchreduce.inputs.ids import as_text
from torchreduce.inputs.tables import listing
from torchreduce.io.formats import open_sheet
from torchreduce.io.formats.projector import read_projector_metadata
from torchreduce.io.options import Options, Reading, among
from torchreduce.io.sheets.row_names import is_called_id
from torchreduce.io.sheets.sheet import Sheet

MOST_KEY_COLUMNS = 3  # that make up an id together, as a family and a person do


def read_side_file(path: str, row_ids: np.ndarray, data: Reading) -> Sheet:
    """The file's columns, without its ids, and with a row for each row of the data."""
    options = Options(path, encoding=data.options.encoding, value_labels=data.options.value_labels)
    reading = Reading(options, is_side_file=True)
    is_numbered = row_ids.dtype.kind in "iu" and np.array_equal(row_ids, np.arange(len(row_ids)))
    may_have_lost_ids = data.options.ids is False or not set(data.options.drop).isdisjoint(data.seen)
    sheet = _matched(reading, row_ids, has_ids=not is_numbered or may_have_lost_ids)
    data.seen += sheet.names
    return sheet.take_columns(np.flatnonzero(~among(sheet.names, ["", *data.options.drop])))


def _matched(reading: Reading, row_ids: np.ndarray, has_ids: bool) -> Sheet:
    ids = pd.Index([as_text(name) for name in row_ids], dtype=object)
    if reading.suffix == ".npy":
        labels = np.load(reading.path, allow_pickle=False).ravel()
        return _by_order(Sheet.of([pa.chunked_array([labels.tolist()])], ["label"]), ids, reading)
    unquoted = read_projector_metadata(reading, len(ids))
    if unquoted and has_ids and len(unquoted.names) > 1:
        unquoted = None  # rows that have names must be matched by them
    try:
        sheet = _with_or_without_header(reading, ids)
    except ValueError:
        if unquoted is None:
            raise
        return _by_order(unquoted, ids, reading)
    key, names = _best_key(sheet, ids)
    if key and _is_meant_as_ids(names, ids, has_ids):
        return _by_id(sheet, key, names, ids, reading)
    if unquoted:
        return _by_order(unquoted, ids, reading)
    sheet = sheet.take_columns([place for place in range(len(sheet.names)) if not _counts_rows(sheet, place)])
    if has_ids and len(sheet.names) > 1:
        raise ValueError(f"{reading.path} has no row for these ids of the data: {_absent(ids, names)}.")
    return _by_order(sheet, ids, reading)


def _with_or_without_header(reading: Reading, ids: pd.Index) -> Sheet:
    """Whether the file has a header shows in whether the ids match."""
    reading.options = dataclasses.replace(reading.options, header=True, transpose=True)
    sheet = open_sheet(reading)
    top_is_data = ids.isin(sheet.names[:-1]).any() if len(sheet.names) > 1 else len(sheet) == len(ids) - 1
    reading.options.header = not top_is_data
    return open_sheet(reading) if top_is_data else sheet


def _best_key(sheet: Sheet, ids: pd.Index) -> tuple[list[int], list[str]]:
    """The column, or the leading columns together, that match the most ids; and their text."""
    width = len(sheet.names)
    keys = [[place] for place in range(width)] if width > 1 else []
    keys += [list(range(count)) for count in range(2, min(width, MOST_KEY_COLUMNS + 1))]
    found = ((key, sheet.joined_text(key)) for key in keys)
    return max(found, key=lambda pair: ids.isin(pair[1]).sum(), default=([], []))


def _is_meant_as_ids(names: list[str], ids: pd.Index, has_ids: bool) -> bool:
    matches = ids.isin(names).sum()
    if has_ids or matches == len(ids):
        return bool(matches)
    # The data's rows are only numbered, so classes match a few of them, and a count from 1 nearly all.
    return 2 * matches > len(ids) and names != [str(row + 1) for row in range(len(ids))]


def _counts_rows(sheet: Sheet, place: int) -> bool:
    counted = sheet.values[place] - np.arange(len(sheet))
    return len(sheet.names) > 1 and counted[0] in (0, 1) and (counted == counted[0]).all()


def _by_order(sheet: Sheet, ids: pd.Index, reading: Reading) -> Sheet:
    if len(sheet) != len(ids):
        raise ValueError(
            f"{reading.path} has {len(sheet)} labels and no ids, but the data has {len(ids)} rows."
        )
    # The first column gives the labels, so any ids go last.
    return sheet.take_columns(np.argsort([is_called_id(name) for name in sheet.names], kind="stable"))


def _by_id(sheet: Sheet, key: list[int], names: list[str], ids: pd.Index, reading: Reading) -> Sheet:
    if not ids.isin(names).all():
        raise ValueError(f"{reading.path} has no row for these ids of the data: {_absent(ids, names)}.")
    rows = pd.Series(np.arange(len(sheet)), names)
    rows = rows[rows.index.isin(ids)]
    # The columns after the ids come first, since the first gives the labels.
    others = [*range(key[-1] + 1, len(sheet.names)), *range(key[0])]
    if (is_repeated := rows.index.duplicated(keep=False)).any():
        named = [place for place in others if sheet.names[place]]
        versions = {(names[row], *sheet.row_text(row, named)) for row in rows[is_repeated]}
        counts = pd.Series([version[0] for version in versions]).value_counts()
        if len(clashes := counts.index[counts > 1].sort_values()):
            raise ValueError(f"{reading.path} gives different labels to the same id: {listing(clashes)}.")
    return sheet.take_columns(others).take_rows(rows[~rows.index.duplicated()][ids].to_numpy())


def _absent(ids: pd.Index, names: Any) -> str:
    return listing(ids.difference(names))
