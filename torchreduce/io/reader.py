"""Reading a user's own file, as the options of `data=file` ask."""

import dataclasses
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from torchreduce.inputs.parameters import AUTO, FLAG, one_of
from torchreduce.inputs.tables import listing
from torchreduce.io import formats
from torchreduce.io.cells import as_labels, is_word, typed
from torchreduce.io.delimited import read_rows
from torchreduce.io.label_files import match_labels
from torchreduce.io.row_names import split_ids
from torchreduce.io.sheets import find_table
from torchreduce.io.table import Table

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "pipe": "|"}
DECIMALS = {"point": ".", "comma": ","}


@dataclasses.dataclass(eq=False)
class FileReader:
    """`configs/data/file.yaml` describes the fields."""

    path: Any
    labels: Any = None
    label_column: Any = None
    drop: Any = ()
    metadata: Any = ()
    categorical: Any = ()
    transpose: bool = False
    ids: Any = "auto"
    header: Any = "auto"
    delimiter: str = "auto"
    decimal: str = "auto"
    encoding: str = "utf-8-sig"
    key: Any = None
    # Set by the task, which knows what the data is for.
    is_pair_matrix: bool = False
    wanted_columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.path is None:
            raise ValueError("data=file needs data.path=FILE.")
        FLAG.check("data.transpose", self.transpose)
        (AUTO | FLAG).check("data.header", self.header)
        one_of("auto", *DELIMITERS).check("data.delimiter", self.delimiter)
        one_of("auto", *DECIMALS).check("data.decimal", self.decimal)
        self.drop, self.categorical = _names(self.drop), _names(self.categorical)
        self.labels = None if self.labels is None else str(self.labels)
        self.metadata = self.metadata if self.metadata == "all" else _names(self.metadata)
        self._shown = [] if self.metadata == "all" else self.metadata
        if used := [
            name for name in self.drop if name in (self.labels, self.label_column, self.ids, *self._shown)
        ]:
            raise ValueError(f"data.drop leaves out {listing(used)}, so no other setting can use it.")

    def read(self) -> Table:
        path = Path(self.path).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"data.path: there is no file {path}.")
        self._known: list[str] = []  # every column that a setting may name
        try:
            reader = formats.ARRAY_READERS.get(_suffix(path))
            table = self._arrange(reader(path, self.key)) if reader else self._read_columns(path)
        except (OSError, EOFError, LookupError, zipfile.BadZipFile) as error:
            raise ValueError(f"Cannot read {path}: {error}") from error
        if self.labels is not None:
            table = dataclasses.replace(table, labels=self._find_labels(table))
        _check_known([*self.drop, *self._shown], [*self._known, *table.extras])
        shown = [
            name
            for name in table.extras
            if name not in self.drop and (self.metadata == "all" or name in self._shown)
        ]
        table.extras = table.extras[shown]
        table.notes += [f"Left out, as asked: {listing(self.drop)}."] if self.drop else []
        return table

    def _read_columns(self, path: Path) -> Table:
        notes: list[str] = []
        frame, has_header, comma_likely = self._raw_frame(path, self.key, self.header, notes)
        # First of all, so that no rule can take a dropped column for the ids.
        self._known += [*frame.columns, *(distinct := _distinct(list(frame.columns), []))]
        frame = frame.loc[:, ~(frame.columns.isin(self.drop) | pd.Index(distinct).isin(self.drop))]
        kept_by_name = {
            self.labels,
            *self._shown,
            *((*self.categorical, *(self.wanted_columns or ())) if has_header else ()),
        }
        if self.is_pair_matrix and self.ids == "auto" and not self.wanted_columns:
            # Its first column may well count 0, 1, 2: only one column too many can be names.
            extra = frame.shape[1] - len(frame) - sum(name in frame for name in (self.labels, *self._shown))
            kept_by_name |= {
                name for name, cell in frame.iloc[0, max(0, extra) :].items() if not is_word(cell)
            }
        frame = split_ids(frame, self.ids, kept_by_name, notes)
        if self.transpose:
            notes.append("Then transposed: those ids name the features, and the columns are the samples.")
            frame = frame.T
            frame.columns = [f"V{name + 1}" if isinstance(name, int) else name for name in frame.columns]
            frame = frame if has_header else frame.reset_index(drop=True)
        frame.columns = _distinct(list(frame.columns), notes)
        self._known += list(frame.columns)
        _check_known(self.categorical, self._known)
        aside = [name for name in frame.columns if name in (self.labels, *self.drop, *self._shown)]
        if (
            self.wanted_columns
            and has_header
            and (unused := frame.columns.difference([*self.wanted_columns, *aside], sort=False)).size
        ):
            notes.append(f"The model does not use {listing(unused)}.")
            aside += list(unused)
        values = typed(frame.drop(columns=aside), DECIMALS.get(self.decimal), comma_likely, self.categorical)
        if self.is_pair_matrix and set(values.index) == set(values.columns) and values.index.is_unique:
            values = values[values.index]
        notes += _describe(values, has_header)
        extras = frame[aside].reset_index(drop=True)
        return Table(values, values.index.to_numpy(), extras=extras, notes=notes)

    def _raw_frame(
        self, path: Path, key: Any, header: Any, notes: list[str]
    ) -> tuple[pd.DataFrame, bool, bool]:
        if _suffix(path) == ".parquet":
            return formats.read_parquet(path), True, False
        if _suffix(path) in formats.WORKBOOKS:
            return *find_table(formats.read_workbook(path, key), header, notes), False
        rows, delimiter = read_rows(path, DELIMITERS.get(self.delimiter), self.encoding)
        return *find_table(rows, header, notes), delimiter == ";"

    def _arrange(self, table: Table) -> Table:
        if self.transpose:
            values = table.values.T.tocsr() if scipy.sparse.issparse(table.values) else table.values.T
            names = list(map(str, table.ids)) if table.ids.dtype.kind in "OU" else None
            table = Table(values, table.features, features=names)
        names = table.features or list(map(str, range(table.values.shape[1])))
        self._known += [*names, "ids"]
        if "ids" in self.drop:
            table.ids = np.arange(len(table))
        if (aside := np.isin(names, [*self.drop, *self._shown])).any():
            for place in np.flatnonzero(np.isin(names, self._shown)):
                table.extras[names[place]] = scipy.sparse.csr_array(table.values[:, [place]]).toarray()[:, 0]
            kept = np.flatnonzero(~aside)
            features = table.features and [names[place] for place in kept]
            table = dataclasses.replace(
                table, values=table.values[:, kept], features=features, image_shape=None
            )
        if self.labels is None:
            self.labels = next(
                (name for name in ("labels", "y") if name in table.extras and name not in self.drop), None
            )
        return table

    def _find_labels(self, table: Table) -> list[str | None]:
        if self.labels in table.extras:
            table.notes.append(f"Column {self.labels!r} gives the labels.")
            return as_labels(table.extras.pop(self.labels))
        path = Path(self.labels).expanduser()
        if not path.is_file():
            columns = listing([*table.extras.columns, *(table.features or [])], 12)
            raise ValueError(
                f"data.labels={self.labels} is neither a file nor a column. The columns are {columns}."
            )
        frame = match_labels(path, table.ids, lambda header: self._raw_frame(path, None, header, [])[0])
        self._known += list(frame.columns)
        frame = frame.drop(columns=self.drop, errors="ignore")
        if frame.columns.empty:
            raise ValueError(f"data.drop leaves no column of {path} for the labels.")
        column = frame.columns[0] if self.label_column is None else str(self.label_column)
        _check_known([column], list(frame.columns))
        table.notes.append(f"Column {column!r} of {path.name} gives the labels.")
        table.extras = pd.concat([table.extras, frame.drop(columns=column)], axis=1)
        return as_labels(frame[column])


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _names(given: Any) -> list[str]:
    return [
        str(name) for name in (given if isinstance(given, list | tuple) else [] if given is None else [given])
    ]


def _check_known(asked: list[str], columns: list[str]) -> None:
    if unknown := sorted(set(asked) - set(columns)):
        raise ValueError(
            f"The data has no column {listing(unknown)}. "
            f"Its columns are {listing(list(dict.fromkeys(columns)), 12)}."
        )


def _distinct(names: list[str], notes: list[str]) -> list[str]:
    """Later uses of a name get a suffix, as in R: a, a.1, a.2."""
    taken, renamed = set(names), []
    result: dict[str, None] = {}
    for place, name in enumerate(names):
        unique, count = name or f"V{place + 1}", 0
        while unique in result or (unique != name and unique in taken):
            count += 1
            unique = f"{name}.{count}"
        renamed += [unique] if unique != name else []
        result[unique] = None
    if renamed:
        notes.append(f"Repeated or empty column names became {listing(renamed)}.")
    return list(result)


def _describe(values: pd.DataFrame, has_header: bool) -> list[str]:
    text = [name for name, dtype in values.dtypes.items() if dtype.kind not in "biuf"]
    levels = {name: values[name].dropna().astype(str).drop_duplicates() for name in text}
    near = [name for name, found in levels.items() if found.str.casefold().str.rstrip(".").duplicated().any()]
    return [
        *(
            [f"Check {listing(near)}: levels that differ only in case or a full stop count as different."]
            if near
            else []
        ),
        *([] if has_header else ["There is no header, so the columns are V1, V2 and so on."]),
        f"Text or date columns: {listing(text, 12) or 'none'}.",
    ]
