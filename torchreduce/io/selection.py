"""Applying the options to a file that says what its arrays are."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from torchreduce.io.options import Reading, among, names_at
from torchreduce.io.sheets.sheet import Sheet, without_missing
from torchreduce.io.sheets.variables import parse_annotations
from torchreduce.io.table import Table


def selected(table: Table, reading: Reading) -> Table:
    """With only the chosen features, and only those other columns that the options ask for."""
    options = reading.options
    if options.transpose and not table.is_oriented:
        table = _transposed(table)
    names = table.features or list(map(str, range(table.values.shape[1])))
    reading.seen += [*table.extras.columns, *names, "ids"]
    reading.hides_ids = "ids" in options.drop or any(_gives_the_ids(name, table) for name in options.drop)
    is_shown = among(names, {options.labels, *options.shown} - set(table.extras.columns))
    for place in np.flatnonzero(is_shown):
        table.extras[names[place]] = scipy.sparse.csr_array(table.values[:, [place]]).toarray()[:, 0]
    table.extras = _wanted(table.extras, reading)
    is_kept = ~is_shown & ~among(names, options.drop) & options.are_chosen(names)
    if is_kept.all():
        return table
    kept = np.flatnonzero(is_kept)
    table = table.take(kept) if table.is_pair_matrix else table
    features = table.features and names_at(names, is_kept)
    return dataclasses.replace(table, values=table.values[:, kept], features=features, image_shape=None)


def _transposed(table: Table) -> Table:
    values = table.values.T.tocsr() if scipy.sparse.issparse(table.values) else table.values.T
    features = list(map(str, table.ids)) if table.ids.dtype.kind in "OU" else None
    return Table(values, table.features, features=features)


def _gives_the_ids(name: str, table: Table) -> bool:
    return name in table.extras and np.array_equal(table.extras[name].astype(str), table.ids.astype(str))


def _wanted(extras: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    options = reading.options
    columns = list(extras.columns)
    is_usual = among(columns, [reading.usual_labels]) & (options.labels is None)
    extras = extras.loc[:, (options.are_kept_aside(columns) | is_usual) & ~among(columns, options.drop)]
    return parsed_text(extras, reading)


def parsed_text(extras: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Numbers that were stored as text are read as those of a text file are."""
    options = reading.options
    texts = [name for name, dtype in extras.dtypes.items() if pd.api.types.is_string_dtype(dtype)]
    if not texts:
        return extras
    cells = [pa.chunked_array([without_missing(extras[name])], pa.string()).fill_null("") for name in texts]
    as_text = [options.labels or reading.usual_labels, *options.categorical]
    parsed = parse_annotations(Sheet.of(cells, texts), np.ones(len(texts), bool), as_text, options.decimal)
    return pd.concat([extras.drop(columns=texts), parsed], axis=1)[extras.columns]
