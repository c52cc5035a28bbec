"""Reading a user's own file, as the options of `data=file` ask."""

import dataclasses
import os
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from torchreduce.inputs.rules import AUTO, FLAG, one_of
from torchreduce.inputs.tables import listing
from torchreduce.io.arrays import ARRAY_READERS
from torchreduce.io.cells import Kind
from torchreduce.io.delimited import read_delimited, read_text
from torchreduce.io.parts import distinct_names
from torchreduce.io.row_names import find_annotations, find_ids
from torchreduce.io.sheet import Sheet, without_missing
from torchreduce.io.side_files import match_side_file
from torchreduce.io.signatures import Known, read_known_format
from torchreduce.io.spreadsheets import WORKBOOKS, read_parquet, read_workbook
from torchreduce.io.table import Table
from torchreduce.io.tenx import read_tenx_folder
from torchreduce.io.variables import Variables
from torchreduce.runtime.waiting import shown_if_slow

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "pipe": "|"}
DECIMALS = {"point": ".", "comma": ","}


@dataclasses.dataclass(eq=False)
class FileReader:
    """`configs/data/file.yaml` describes the fields."""

    path: Any
    labels: Any = None
    label_column: Any = None
    columns: Any = ()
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
    as_features: bool = False
    # Set by the task, which knows what the data is for.
    is_pair_matrix: bool = False
    wanted_columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.path is None:
            raise ValueError("data=file needs data.path=FILE.")
        FLAG.check("data.transpose", self.transpose)
        FLAG.check("data.as_features", self.as_features)
        (AUTO | FLAG).check("data.header", self.header)
        one_of("auto", *DELIMITERS).check("data.delimiter", self.delimiter)
        one_of("auto", *DECIMALS).check("data.decimal", self.decimal)
        self.labels = None if self.labels is None else str(self.labels)
        self.columns, self.drop, self.categorical, shown = map(
            _names, (self.columns, self.drop, self.categorical, self.metadata)
        )
        self._side_files = [name for name in shown if Path(name).suffix and Path(name).expanduser().is_file()]
        self._shown = [name for name in shown if name not in self._side_files and self.metadata != "all"]
        if used := [name for name in self.drop if name in (self.labels, self.label_column, self.ids, *shown)]:
            raise ValueError(f"data.drop leaves out {listing(used)}, so no other setting can use it.")

    @shown_if_slow("Reading the data")
    def read(self) -> Table:
        path = Path(self.path).expanduser()
        if not path.exists():
            raise FileNotFoundError(f"data.path: there is no file {path}.")
        self._known: list[str] = []  # every column that a setting may name
        self._notes: list[str] = []
        try:
            found = self._open(path)
            table = self._select(found) if isinstance(found, Table) else self._interpret(found)
            self._add_annotations(table)
        except (OSError, EOFError, LookupError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"Cannot read {path}: {error}") from error
        self._notes += [f"Left out, as asked: {listing(self.drop)}."] if self.drop else []
        return dataclasses.replace(
            table,
            notes=list(dict.fromkeys([*table.notes, *self._notes])),
            dropped=self.drop,
            is_features=self.as_features,
        )

    def _open(self, path: Path) -> Table | Known | Sheet:
        if path.is_dir():
            return read_tenx_folder(path)
        if reader := ARRAY_READERS.get(_suffix(path)):
            return reader(path, self.key)
        if _suffix(path) in (".parquet", *WORKBOOKS):
            return self._sheet(path, self.key, self.header, self._notes)
        data = read_text(path, self.encoding)
        known = read_known_format(data, self.key, self._notes)
        delimiter = DELIMITERS.get(self.delimiter)
        return (
            read_delimited(data, delimiter, self.header, self.transpose, self._notes)
            if known is None
            else known
        )

    def _sheet(self, path: Path, key: Any, header: Any, notes: list[str]) -> Sheet:
        if _suffix(path) == ".parquet":
            return read_parquet(path)
        if _suffix(path) in WORKBOOKS:
            return read_workbook(path, key, header, self.transpose, notes)
        return read_delimited(read_text(path, self.encoding), None, header, True, notes)

    def _interpret(self, found: Known | Sheet) -> Table:
        """Give each of a sheet's columns its role."""
        known, sheet = (found, found.sheet) if isinstance(found, Known) else (None, found)
        transposed, notes = known.samples_in_columns if known else self.transpose, self._notes
        # First of all, so that no rule can take a dropped column for the ids.
        distinct = distinct_names(sheet.names, [])
        self._known += distinct
        sheet = sheet.take_columns(
            np.flatnonzero(~(_among(sheet.names, self.drop) | _among(distinct, self.drop)))
        )
        if not sheet.names:
            raise ValueError("data.drop leaves no column.")
        row_ids, is_data = self._row_ids(sheet, known, transposed)
        is_described = _among(sheet.names, known.described_by if known else ())
        is_aside = is_described if transposed else is_described | self._is_annotation(sheet.names)
        extras = pd.DataFrame() if transposed else sheet.as_text_frame(np.flatnonzero(is_aside))
        if self.columns:
            unchosen = is_data & ~is_aside & ~self._matches(sheet.names, self.columns)
            extras = extras.join(
                sheet.as_text_frame(np.flatnonzero(unchosen & (self.metadata == "all") & (not transposed)))
            )
            is_data &= ~unchosen
        elif transposed and not known and (is_described := is_data & find_annotations(sheet)).any():
            named = listing(np.array(sheet.names, object)[is_described], 12)
            notes.append(
                f"Left out {named}, which describe the features. data.columns can choose the samples."
            )
            is_data &= ~is_described
        sheet = sheet.take_columns(np.flatnonzero(is_data & ~is_aside))
        if not sheet.names:
            raise ValueError("No column is left for the data. If the first holds data, set data.ids=false.")
        if transposed:
            notes.append(f"The columns are the samples: {listing(sheet.names, 12)}.")
        features = row_ids or [f"V{row + 1}" for row in range(len(sheet))] if transposed else sheet.names
        variables = Variables(sheet, distinct_names(features, notes), row_ids, transposed)
        ids = (sheet.names if sheet.has_header else None) if transposed else row_ids
        if known and len(known.annotations.columns):
            extras = known.annotations.loc[ids].reset_index(drop=True)
        return self._tabulate(variables, ids, extras)

    def _row_ids(
        self, sheet: Sheet, known: Known | None, transposed: bool
    ) -> tuple[list[str] | None, np.ndarray]:
        """The names of the sheet's rows, and which of its columns do not name or count them."""
        if known:
            name = known.ids if self.ids in ("auto", False) else str(self.ids)
            return sheet.text(sheet.names.index(name)) if name in sheet.names else None, ~_among(
                sheet.names, [name, known.ids]
            )
        spared = set() if transposed else {self.labels, *self._shown}
        spared |= (
            {*self.categorical, *(self.wanted_columns or ())}
            if sheet.has_header and not transposed
            else set()
        )
        spared |= set(self.columns)
        if self.is_pair_matrix and self.ids == "auto" and not self.wanted_columns:
            # Its first column may well count 0, 1, 2: only one column too many can be names.
            extra = max(0, len(sheet.names) - len(sheet) - int(self._is_annotation(sheet.names).sum()))
            spared |= {
                name
                for name, kind in zip(sheet.names[extra:], sheet.kinds[extra:, 0], strict=True)
                if kind != Kind.WORD
            }
        chosen, places = find_ids(sheet, self.ids, spared, transposed, self._notes)
        return None if chosen is None else sheet.text(chosen), ~np.isin(np.arange(len(sheet.names)), places)

    def _tabulate(self, variables: Variables, ids: list[str] | None, extras: pd.DataFrame) -> Table:
        names, has_header = variables.names, variables.sheet.has_header
        self._known += names
        is_aside = self._is_annotation(names)
        if (
            self.wanted_columns
            and has_header
            and (unused := ~is_aside & ~_among(names, [*self.wanted_columns, *self.drop])).any()
        ):
            self._notes.append(f"The model does not use {listing(np.array(names, object)[unused])}.")
            is_aside |= unused
        shown = np.flatnonzero(is_aside & (self._is_annotation(names) | (self.metadata == "all")))
        extras = pd.concat(
            [
                extras,
                pd.DataFrame({names[place]: variables.text(place) for place in shown.tolist()}, dtype=object),
            ],
            axis=1,
        )
        chosen = np.flatnonzero(~is_aside & ~_among(names, self.drop))
        values = variables.frame(chosen, DECIMALS.get(self.decimal), self.categorical)
        values.index = values.index if ids is None else pd.Index(ids, dtype=object)
        if self.is_pair_matrix and set(values.index) == set(values.columns) and values.index.is_unique:
            values = values[values.index]
        self._notes += _describe(values, has_header)
        return Table(values, values.index.to_numpy(), extras=extras)

    def _select(self, table: Table) -> Table:
        """As `_interpret`, for a file that says what its arrays are."""
        if self.transpose and not table.is_oriented:
            values = table.values.T.tocsr() if scipy.sparse.issparse(table.values) else table.values.T
            table = Table(
                values,
                table.features,
                features=list(map(str, table.ids)) if table.ids.dtype.kind in "OU" else None,
            )
        names = table.features or list(map(str, range(table.values.shape[1])))
        self._known += [*names, "ids"]
        if "ids" in self.drop:
            table.ids = np.arange(len(table))
        is_shown = _among(names, [name for name in (self.labels, *self._shown) if name not in table.extras])
        for place in np.flatnonzero(is_shown):
            table.extras[names[place]] = scipy.sparse.csr_array(table.values[:, [place]]).toarray()[:, 0]
        is_kept = (
            ~is_shown
            & ~_among(names, self.drop)
            & (self._matches(names, self.columns) if self.columns else True)
        )
        if not is_kept.all():
            kept = np.flatnonzero(is_kept)
            features = table.features and [names[place] for place in kept]
            table = table.take(kept) if table.is_pair_matrix else table
            table = dataclasses.replace(
                table, values=table.values[:, kept], features=features, image_shape=None
            )
        if self.labels is None:
            self.labels = next(
                (name for name in ("labels", "y") if name in table.extras and name not in self.drop), None
            )
        return table

    def _add_annotations(self, table: Table) -> None:
        """Find the labels, and keep of the other columns those that `metadata` asks for."""
        extras, shown = table.extras, list(self._shown)
        for path in self._side_files:
            extras = pd.concat([extras, frame := self._side_file(path, table)], axis=1)
            shown += list(frame.columns)
        self._known += list(extras.columns)
        extras = extras.loc[:, ~extras.columns.duplicated(keep="last")]
        if (column := self.labels) is not None and column not in extras:
            if not Path(column).expanduser().is_file():
                columns = listing(list(dict.fromkeys([*extras.columns, *self._known])), 12)
                raise ValueError(
                    f"data.labels={column} is neither a file nor a column. The columns are {columns}."
                )
            frame = self._side_file(column, table)
            column = next(iter(frame.columns), "") if self.label_column is None else str(self.label_column)
            _check_known([column], list(frame.columns))
            extras = pd.concat([extras.drop(columns=frame.columns, errors="ignore"), frame], axis=1)
        if column is not None:
            of = "" if column == self.labels else f" of {Path(self.labels).name}"
            self._notes.append(f"Column {column!r}{of} gives the labels.")
            table.label_name = column
            table.labels, extras = without_missing(extras[column]), extras.drop(columns=column)
        _check_known(
            [*self.drop, *self.categorical, *(name for name in self._shown if "*" not in name)], self._known
        )
        is_shown = True if self.metadata == "all" else _fits_any(list(extras.columns), shown)
        table.extras = extras.loc[:, is_shown & ~extras.columns.isin(self.drop)]

    def _side_file(self, name: str, table: Table) -> pd.DataFrame:
        path = Path(name).expanduser()
        frame = match_side_file(path, table.ids, lambda header: self._sheet(path, None, header, []))
        self._known += list(frame.columns)
        return frame.drop(columns=self.drop, errors="ignore")

    def _is_annotation(self, names: list[str]) -> np.ndarray:
        return _among(names, [self.labels]) | _fits_any(names, self._shown)

    def _matches(self, names: list[str], patterns: list[str]) -> np.ndarray:
        _check_known([pattern for pattern in patterns if not _fits_any(names, [pattern]).any()], names)
        return _fits_any(names, patterns)


def _among(names: list[str], wanted: Any) -> np.ndarray:
    wanted = set(wanted)
    return np.array([name in wanted for name in names], bool)


def _fits_any(names: list[str], patterns: list[str]) -> np.ndarray:
    """Only * is special: brackets and question marks are common in names."""
    wild = [
        re.compile(".*".join(map(re.escape, pattern.split("*")))) for pattern in patterns if "*" in pattern
    ]
    return _among(
        names, [*patterns, *(name for pattern in wild for name in names if pattern.fullmatch(str(name)))]
    )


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


def read(path: str | os.PathLike[str], **options: Any) -> Table:
    """A file as the command line reads it, with the options of `data=file`, such as `labels` and `metadata`.

    The table has `values`, `ids`, `features`, `labels` and `metadata`, and goes wherever data does.
    """
    return FileReader(path, **options).read()
