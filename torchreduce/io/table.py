"""A data set in memory or mapped from disk, with all that is known about its rows and columns."""

import dataclasses
import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from torchreduce.inputs.objects import Named, as_features
from torchreduce.inputs.rules import NONE, integer
from torchreduce.io.cells import ABSENT

MOST_CODES = 12  # more different whole numbers than this are measurements


@dataclass
class Table:
    values: Any  # (n, p): an array, a sparse CSR array or a DataFrame
    ids: Any = None  # the rows' names; by default, their positions from 0
    labels: Any = None  # text or None for each row
    features: list[str] | None = None
    image_shape: tuple[int, ...] | None = None
    extras: pd.DataFrame = field(
        default_factory=pd.DataFrame
    )  # the metadata: other columns that the page may show
    notes: list[str] = field(default_factory=list)  # what reading the data found
    is_oriented: bool = False  # its format says where the samples are
    is_pair_matrix: bool = False  # its format says that it holds dissimilarities
    is_features: bool = False  # the user says that it does not
    label_name: str = "label"
    source: Any = None  # the AnnData that it was read from
    dropped: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ids = np.arange(len(self)) if self.ids is None else np.asarray(self.ids)
        if isinstance(self.values, pd.DataFrame):
            self.features = [str(name) for name in self.values.columns]
        if self.labels is not None:
            which, found = pd.factorize(pd.Series(self.labels))
            self.labels = np.array([*map(as_text, found), None], dtype=object)[which]

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def metadata(self) -> pd.DataFrame:
        """The extras by id, with measurements as numbers. Codes and a few whole numbers stay text."""
        return pd.DataFrame(
            {name: _as_measurements(column).array for name, column in self.extras.items()}, self.ids
        )

    def take(self, rows: np.ndarray) -> "Table":
        return dataclasses.replace(
            self,
            values=rows_at(self.values, rows),
            ids=self.ids[rows],
            labels=None if self.labels is None else self.labels[rows],
            extras=self.extras.iloc[rows] if len(self.extras) else self.extras,
            source=None if self.source is None else self.source[rows],
        )

    def subset(self, size: int | None, seed: int) -> "Table":
        """`size` random rows in their order, with the classes as equal as their sizes allow."""
        (NONE | integer(2)).check("data.subset", size)
        if size is None:
            return self
        if size > len(self):
            raise ValueError(f"data.subset={size} is more than the {len(self)} rows of the data.")
        order = np.random.default_rng(seed).permutation(len(self))
        if self.labels is not None:
            classes = pd.Series(self.labels[order])
            order = order[classes.groupby(classes, dropna=False).cumcount().to_numpy().argsort(kind="stable")]
        return self.take(np.sort(order[:size]))

    def summary(self) -> str:
        if isinstance(self.values, pd.DataFrame):
            missing = int(self.values.isna().to_numpy().sum())
        else:
            missing = sum(int(np.isnan(part).sum()) for part in self._parts() if part.dtype.kind == "f")
        classes = "no labels" if self.labels is None else f"{pd.Series(self.labels).nunique():,} classes"
        n, p = self.values.shape
        return f"Read {n:,} rows and {p:,} columns, with {missing:,} missing cells and {classes}."

    def named(self) -> Any:
        """The values, with the names that errors and models are to use."""
        if isinstance(self.values, pd.DataFrame):
            return as_features(self.values) if self.is_features else self.values
        return Named(
            self.values,
            pd.Index(self.ids),
            None if self.features is None else pd.Index(self.features),
            self.is_pair_matrix,
            self.is_features,
        )

    def fingerprint(self, format_version: int = 2) -> str:
        """A digest of the values, their order and the columns' names."""
        digest = hashlib.sha256(repr((self.values.shape, self.features)).encode())
        is_plain = isinstance(self.values, pd.DataFrame) and (self.values.dtypes == np.float64).all()
        # pandas hashes a column at a time, which is slow for a wide table.
        for part in [self.values.to_numpy().T] if is_plain and format_version > 1 else self._parts():
            digest.update(np.ascontiguousarray(part).data)
        return digest.hexdigest()[:32]

    def _parts(self) -> list[np.ndarray]:
        if isinstance(self.values, pd.DataFrame):
            return [pd.util.hash_pandas_object(self.values, index=False).to_numpy()]
        if scipy.sparse.issparse(self.values):
            return [self.values.indptr, self.values.indices, self.values.data]
        return np.array_split(self.values, 1 + self.values.nbytes // 2**26)


def _as_measurements(column: pd.Series) -> pd.Series:
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    text = pd.Series(column.dropna().unique()).astype(str)
    numbers = pd.to_numeric(text[~text.isin(ABSENT)], errors="coerce")
    is_exact = numbers.abs().lt(2**53).all() and not text.str.match(r"0\d").any()
    is_measured = len(numbers) > MOST_CODES or (numbers % 1 != 0).any()
    return pd.to_numeric(column, errors="coerce") if is_exact and is_measured else column


def rows_at(values: Any, rows: np.ndarray) -> Any:
    return values.iloc[rows] if isinstance(values, pd.DataFrame) else values[rows]


def as_text(cell: Any) -> str:
    """A name as it was typed: a spreadsheet's 7.0 is 7."""
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return str(int(cell)) if is_whole else str(cell).strip()
