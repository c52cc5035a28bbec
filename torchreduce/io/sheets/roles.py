"""Giving each of a sheet's columns its role: ids, features, labels, metadata or none."""

import numpy as np
import pandas as pd

from torchreduce.inputs.tables import listing
from torchreduce.io.options import DECIMALS, Reading, among, check_known, names_at
from torchreduce.io.parts import distinct_names, numbered
from torchreduce.io.sheets.cells import Kind
from torchreduce.io.sheets.derived_features import are_measured
from torchreduce.io.sheets.row_names import find_descriptions, find_ids
from torchreduce.io.sheets.sheet import Sheet
from torchreduce.io.sheets.variables import Variables, parse_annotations
from torchreduce.io.sheets.vector_columns import split_vectors
from torchreduce.io.table import Table


def table_of_sheet(sheet: Sheet, reading: Reading) -> Table:
    stated = sheet.roles.samples_in_columns
    if reading.options.transpose if stated is None else stated:
        return _samples_in_columns(_without_dropped(sheet, reading), reading)
    return _samples_in_rows(_without_dropped(sheet, reading), reading)


def _without_dropped(sheet: Sheet, reading: Reading) -> Sheet:
    """First of all, so that no rule can take a dropped column for the ids."""
    distinct = distinct_names(sheet.names, [])
    drop = reading.options.drop
    reading.seen += [*distinct, *sheet.vectors]
    sheet = sheet.take_columns(np.flatnonzero(~among(sheet.names, drop) & ~among(distinct, drop)))
    if not sheet.names and not sheet.vectors.keys() - set(drop):
        raise ValueError("data.drop leaves no column.")
    return sheet


def _samples_in_rows(sheet: Sheet, reading: Reading) -> Table:
    options = reading.options
    sheet, vectors = split_vectors(sheet, reading)
    ids, names_rows = _row_names(sheet, reading, transposed=False, has_vectors=bool(vectors))
    names = sheet.names
    is_described = among(names, set(sheet.roles.described_by) - set(options.columns))
    is_feature = ~names_rows & ~is_described & ~options.are_annotations(names)
    is_feature &= options.are_chosen([*names, *vectors])[: len(names)]
    if vectors and not options.columns:
        if (unused := is_feature & ~options.are_kept_aside(names)).any():
            reading.notes.append(f"Left out the other columns: {listing(names_at(names, unused), 12)}.")
        is_feature[:] = False
    if not is_feature.any() and not vectors:
        raise ValueError("No column is left for the data. If the first holds data, set data.ids=false.")
    is_only_ids = names_rows & ~is_described & ~options.are_annotations(names)
    variables = Variables(sheet, names, ids, transposed=False)
    values, extras = _tabulate(variables, is_feature, ~is_only_ids, reading)
    if len(vectors) == 1 and not is_feature.any():
        return Table(next(iter(vectors.values())), _as_ids(ids), extras=extras)
    spread = [pd.DataFrame(matrix).add_prefix(f"{name}_") for name, matrix in vectors.items()]
    return _table(pd.concat([*spread, values], axis=1) if spread else values, ids, extras, reading)


def _samples_in_columns(sheet: Sheet, reading: Reading) -> Table:
    options = reading.options
    roles = sheet.roles
    if sheet.vectors.keys() - set(options.drop):
        raise ValueError("Each row of this file holds a vector, so it cannot be transposed.")
    row_names, names_rows = _row_names(sheet, reading, transposed=True, has_vectors=False)
    is_sample = ~names_rows & options.are_chosen(sheet.names)
    is_described = among(sheet.names, roles.described_by)
    if roles.samples_in_columns is None and not options.columns:
        is_described |= find_descriptions(sheet)
    if described := names_at(sheet.names, is_sample & is_described):
        reading.notes.append(
            f"Left out {listing(described, 12)}, which describe the features. "
            "data.columns can choose the samples."
        )
    sheet = sheet.take_columns(
        np.flatnonzero(is_sample & ~(is_described & ~among(sheet.names, options.columns)))
    )
    if not sheet.names:
        raise ValueError("No column is left for the data. If the first holds data, set data.ids=false.")
    reading.notes.append(f"The columns are the samples: {listing(sheet.names, 12)}.")
    names = row_names or [f"V{row + 1}" for row in range(len(sheet))]
    variables = Variables(sheet, names, row_names, transposed=True)
    is_feature = ~options.are_annotations(names) & ~among(names, options.drop)
    values, extras = _tabulate(variables, is_feature, np.ones(len(names), bool), reading)
    if roles.sample_annotations:
        extras = pd.concat(
            [extras, _sample_annotations(roles.sample_annotations, sheet.names, reading)], axis=1
        )
    return _table(values, sheet.names if sheet.has_header else None, extras, reading)


def _sample_annotations(annotations: Sheet, samples: list[str], reading: Reading) -> pd.DataFrame:
    """`annotations` has the samples' names in its first column."""
    options = reading.options
    reading.seen += annotations.names[1:]
    rows = numbered(annotations.text(0)).get_indexer(numbered(samples))
    is_wanted = np.r_[False, options.are_kept_aside(annotations.names[1:])]
    as_text = [options.labels, *options.categorical]
    return parse_annotations(annotations.take_rows(rows), is_wanted, as_text, options.decimal)


def _row_names(
    sheet: Sheet, reading: Reading, transposed: bool, has_vectors: bool
) -> tuple[list[str] | None, np.ndarray]:
    """The names of the sheet's rows, and which of its columns name or count them."""
    options = reading.options
    names = sheet.names
    stated = [names.index(name) for name in sheet.roles.ids if name in names]
    chosen, places = stated, stated
    if options.ids not in ("auto", False):
        check_known([str(options.ids)], names)
        chosen = [names.index(str(options.ids))]
    if sheet.roles.samples_in_columns is None and options.ids is not False:
        spared = _spared(sheet, reading, transposed)
        chosen, places = find_ids(sheet, chosen, stated, spared, transposed, may_ask=not has_vectors)
        for place in sorted({*chosen, *places}):
            role = "gives the row ids" if place in chosen else "counts or names the rows too, and is left out"
            reading.notes.append(f"Column {place + 1} ({names[place] or 'unnamed'}) {role}.")
    reading.id_columns = [names[place] for place in chosen]
    return sheet.joined_text(chosen) if chosen else None, np.isin(np.arange(len(names)), [*chosen, *places])


def _spared(sheet: Sheet, reading: Reading, transposed: bool) -> set[str]:
    """The columns that cannot be the ids, since the options give them another role."""
    options = reading.options
    spared = set(options.columns)
    if not transposed:
        spared |= {options.labels, *options.shown}
        spared |= {*options.categorical, *(options.wanted_columns or ())} if sheet.has_header else set()
    if options.is_pair_matrix and options.ids == "auto" and not options.wanted_columns:
        # Its first column may well count 0, 1, 2: only one column too many can be names.
        extra = max(0, len(sheet.names) - len(sheet) - int(options.are_annotations(sheet.names).sum()))
        spared |= set(names_at(sheet.names[extra:], sheet.kinds[extra:, 0] != Kind.WORD))
    return spared


def _tabulate(
    variables: Variables, is_feature: np.ndarray, may_annotate: np.ndarray, reading: Reading
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The features, and those of the other variables that the options ask for."""
    options = reading.options
    is_feature = is_feature & are_measured(variables, is_feature, reading)
    names = np.array(variables.names, object)
    names[is_feature] = distinct_names(names[is_feature].tolist(), reading.notes)
    variables.names = names.tolist()
    reading.seen += variables.names
    is_feature &= ~among(variables.names, options.drop)
    if options.wanted_columns and variables.sheet.has_header:
        is_unused = is_feature & ~among(variables.names, options.wanted_columns)
        if is_unused.any():
            reading.notes.append(f"The model does not use {listing(names[is_unused])}.")
        is_feature &= ~is_unused
    values = variables.features(
        np.flatnonzero(is_feature), DECIMALS.get(options.decimal), options.categorical
    )
    if is_feature.any():
        reading.notes += _describe(values, variables.sheet.has_header)
    is_kept = may_annotate & ~is_feature & options.are_kept_aside(variables.names)
    as_text = [options.labels, *options.categorical]
    return values, variables.annotations(np.flatnonzero(is_kept), DECIMALS.get(options.decimal), as_text)


def _table(values: pd.DataFrame, ids: list[str] | None, extras: pd.DataFrame, reading: Reading) -> Table:
    values.index = values.index if ids is None else pd.Index(ids, dtype=object)
    if reading.options.is_pair_matrix and set(values.index) == set(values.columns) and values.index.is_unique:
        values = values[values.index]
    return Table(values, values.index.to_numpy(), extras=extras)


def _as_ids(ids: list[str] | None) -> np.ndarray | None:
    return None if ids is None else np.array(ids, object)


def _describe(values: pd.DataFrame, has_header: bool) -> list[str]:
    text = [name for name, dtype in values.dtypes.items() if dtype.kind not in "biuf"]
    levels = {name: values[name].dropna().astype(str).drop_duplicates() for name in text}
    near = [name for name, found in levels.items() if found.str.casefold().str.rstrip(".").duplicated().any()]
    notes = []
    if near:
        notes.append(
            f"Check {listing(near)}: levels that differ only in case or a full stop count as different."
        )
    if not has_header:
        notes.append("There is no header, so the columns are V1, V2 and so on.")
    return [*notes, f"Text or date columns: {listing(text, 12) or 'none'}."]
