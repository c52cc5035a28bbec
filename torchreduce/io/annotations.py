"""Settling a table's labels and metadata, from its own file and from others."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from torchreduce.io.options import Reading, among, check_known, offer
from torchreduce.io.sheets.sheet import Sheet, without_missing
from torchreduce.io.sheets.variables import parse_annotations
from torchreduce.io.side_files import read_side_file
from torchreduce.io.table import Table


def annotated(table: Table, reading: Reading) -> Table:
    """`table.extras` has those of the file's own columns that the options ask for."""
    options = reading.options
    extras = table.extras
    for path in options.side_files:
        extras = _joined(extras, _metadata_file(path, table, reading))
    column = options.labels or (reading.usual_labels if reading.usual_labels in extras else None)
    source = ""
    if column is not None and column not in extras:
        source = f" of {Path(column).name}"
        column, frame = _label_file(column, table, reading)
        extras = _joined(extras, frame)
    named = [*options.drop, *options.categorical, *(name for name in options.shown if "*" not in name)]
    check_known(named, reading.seen)
    if column is None:
        return dataclasses.replace(table, extras=extras)
    reading.notes.append(f"Column {column!r}{source} gives the labels.")
    labels = without_missing(extras[column])
    return dataclasses.replace(table, labels=labels, label_name=column, extras=extras.drop(columns=column))


def _side_file(path: str, table: Table, reading: Reading) -> Sheet:
    """A study's sheet may have a row for each of its files, in place of each of their rows."""
    try:
        return read_side_file(path, table.ids, reading)
    except ValueError as by_id:
        if table.batch_column is None:
            raise
        try:
            return read_side_file(path, table.extras[table.batch_column].to_numpy(object), reading)
        except ValueError as by_file:
            raise ValueError(f"{by_id} Nor can it be matched by the files' names: {by_file}") from by_id


def _metadata_file(path: str, table: Table, reading: Reading) -> pd.DataFrame:
    options = reading.options
    sheet = _side_file(path, table, reading)
    as_text = [options.labels, *options.categorical]
    return parse_annotations(sheet, np.ones(len(sheet.names), bool), as_text, options.decimal)


def _label_file(path: str, table: Table, reading: Reading) -> tuple[str, pd.DataFrame]:
    """The name of the labels' column, and a frame of that one and any metadata."""
    options = reading.options
    if not Path(path).expanduser().is_file():
        raise ValueError(
            f"data.labels={path} is neither a file nor a column of the data. {offer(reading.seen, path)}"
        )
    sheet = _side_file(path, table, reading)
    column = next(iter(sheet.names), "") if options.label_column is None else str(options.label_column)
    check_known([column], sheet.names)
    is_wanted = among(sheet.names, [column]) | options.are_kept_aside(sheet.names)
    return column, parse_annotations(sheet, is_wanted, [column, *options.categorical], options.decimal)


def _joined(extras: pd.DataFrame, newer: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([extras.drop(columns=newer.columns, errors="ignore"), newer], axis=1)
