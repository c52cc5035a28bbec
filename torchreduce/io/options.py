"""What the user says of a file, and the state of one reading of it."""

import difflib
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from torchreduce.inputs.rules import AUTO, FLAG, one_of
from torchreduce.inputs.tables import listing
from torchreduce.io.limits import read_text

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "pipe": "|"}
DECIMALS = {"point": ".", "comma": ","}
FILLS = {"zero": 0.0, "missing": np.nan}  # for a feature that a file lacks
BY_FILE = "file"  # as the batch: each file is one


@dataclass(eq=False)
class Options:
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
    value_labels: bool = True
    as_features: bool = False
    on_disk: Any = "auto"
    absent_features: str = "drop"
    batch: Any = None  # only "file" concerns the reading
    # Set by the task, which knows what the data is for.
    is_pair_matrix: bool = False
    wanted_columns: Sequence[str] | None = None
    prefers_disk: bool | None = None  # for a large table. By default, only if it is in shards or a Zarr store

    def __post_init__(self) -> None:
        if self.path is None or (isinstance(self.path, list | tuple) and not self.path):
            raise ValueError("data=file needs data.path=FILE.")
        for name in ("transpose", "value_labels", "as_features"):
            FLAG.check(f"data.{name}", getattr(self, name))
        (AUTO | FLAG).check("data.header", self.header)
        (AUTO | FLAG).check("data.on_disk", self.on_disk)
        one_of("auto", *DELIMITERS).check("data.delimiter", self.delimiter)
        one_of("auto", *DECIMALS).check("data.decimal", self.decimal)
        one_of("drop", *FILLS).check("data.absent_features", self.absent_features)
        self.labels = None if self.labels is None else str(self.labels)
        self.columns = as_names(self.columns)
        self.drop = as_names(self.drop)
        self.categorical = as_names(self.categorical)
        self.shows_all = self.metadata == "all"
        named = [] if self.shows_all else as_names(self.metadata)
        self.side_files = [name for name in named if Path(name).suffix and Path(name).expanduser().is_file()]
        self.shown = [name for name in named if name not in self.side_files]
        if used := [name for name in self.drop if name in (self.labels, self.label_column, self.ids, *named)]:
            raise ValueError(f"data.drop leaves out {listing(used)}, so no other setting can use it.")

    @property
    def paths(self) -> list[Path]:
        """Each is a file, a folder or a pattern."""
        given = self.path if isinstance(self.path, list | tuple) else [self.path]
        return [Path(path).expanduser() for path in given]

    def are_annotations(self, names: Sequence[str]) -> np.ndarray:
        """Which of the columns are named as the labels or as metadata."""
        return among(names, [self.labels]) | fits_any(names, self.shown)

    def are_kept_aside(self, names: Sequence[str]) -> np.ndarray:
        """Which of the columns the table keeps if they are not features."""
        return (self.are_annotations(names) | self.shows_all) & ~among(names, self.drop)

    def are_chosen(self, names: Sequence[str]) -> np.ndarray:
        if not self.columns:
            return np.ones(len(names), bool)
        check_known([pattern for pattern in self.columns if not fits_any(names, [pattern]).any()], names)
        return fits_any(names, self.columns)


@dataclass(eq=False)
class Reading:
    """One file on its way to a table."""

    options: Options
    is_side_file: bool = False  # it holds labels or metadata
    notes: list[str] = field(default_factory=list)
    seen: list[str] = field(default_factory=list)  # every column that a setting may name
    hides_ids: bool = False  # they were dropped, but can still match the rows of a second file
    usual_labels: str | None = None  # the column that holds the labels by the format's custom
    # The columns of a sheet that were taken for its ids, and those of vectors that were taken for its data.
    id_columns: list[str] = field(default_factory=list)
    vector_columns: list[str] = field(default_factory=list)
    has_roles: bool = False  # the options have already chosen the table's columns

    @property
    def path(self) -> Path:
        return self.options.paths[0]

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @functools.cached_property
    def text(self) -> bytes:
        return read_text(self.path, self.options.encoding)


def among(names: Sequence[str], wanted: Iterable[Any]) -> np.ndarray:
    wanted = set(wanted)
    return np.array([name in wanted for name in names], bool) if wanted else np.zeros(len(names), bool)


def fits_any(names: Sequence[str], patterns: Sequence[str]) -> np.ndarray:
    """Only * is special: brackets and question marks are common in names."""
    wild = [
        re.compile(".*".join(map(re.escape, pattern.split("*")))) for pattern in patterns if "*" in pattern
    ]
    return among(
        names, [*patterns, *(name for pattern in wild for name in names if pattern.fullmatch(str(name)))]
    )


def names_at(names: Sequence[str], mask: np.ndarray) -> list[str]:
    return [names[place] for place in np.flatnonzero(mask).tolist()]


def check_known(asked: Iterable[str], columns: Sequence[str]) -> None:
    if unknown := sorted(set(asked) - set(columns)):
        raise ValueError(f"The data has no column {listing(unknown)}. {offer(columns, unknown[0])}")


def offer(columns: Sequence[str], asked: str) -> str:
    """A sentence that lists the columns, with those first that `asked` may have meant."""
    columns = list(dict.fromkeys(map(str, columns)))
    near = difflib.get_close_matches(asked, columns) if len(columns) > 12 else []
    return f"Its columns are {listing(list(dict.fromkeys([*near, *columns])), 12)}."


def as_names(given: Any) -> list[str]:
    given = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return list(map(str, given))
