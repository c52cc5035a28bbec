"""A data set in memory or on disk, with all that is known about its rows and columns."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from torchreduce.inputs.ids import as_text
from torchreduce.inputs.objects import Named, as_features
from torchreduce.inputs.rules import NONE, integer
from torchreduce.ops.rows import Rows


@dataclass
class Table:
    values: Any  # (n, p): an array, a sparse CSR array, a DataFrame, or `Rows` that stay on disk
    ids: Any = None  # the rows' names; by default, their positions from 0
    labels: Any = None  # text or None for each row
    features: list[str] | None = None
    image_shape: tuple[int, ...] | None = None
    # The metadata: other columns that the page may show.
    extras: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: list[str] = field(default_factory=list)  # what reading the data found
    is_oriented: bool = False  # its format says where the samples are
    is_pair_matrix: bool = False  # its format says that it holds dissimilarities
    is_features: bool = False  # the user says that it does not
    label_name: str = "label"
    source: Any = None  # the AnnData that it was read from
    side: dict[str, pd.DataFrame] = field(default_factory=dict)  # the columns that are a method's side inputs
    dropped: list[str] = field(default_factory=list)
    batch_column: str | None = None  # of the metadata: each row's file, if the files are a study's samples

    def __post_init__(self) -> None:
        if not (self.is_on_disk and isinstance(self.ids, pd.api.extensions.ExtensionArray)):
            self.ids = np.arange(len(self)) if self.ids is None else np.asarray(self.ids)
        if isinstance(self.values, pd.DataFrame):
            self.features = [str(name) for name in self.values.columns]
        if self.labels is not None:
            which, found = pd.factorize(pd.Series(self.labels))
            self.labels = np.array([*map(as_text, found), None], dtype=object)[which]

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def is_on_disk(self) -> bool:
        return isinstance(self.values, Rows)

    @property
    def metadata(self) -> pd.DataFrame:
        """The extras by id."""
        return self.extras.set_axis(self.ids) if len(self.extras.columns) else pd.DataFrame(index=self.ids)

    def take(self, rows: np.ndarray, values: Any = None) -> "Table":
        """`values` are those of the rows, if they have been read already."""
        return dataclasses.replace(
            self,
            values=rows_at(self.values, rows) if values is None else values,
            side={name: frame.iloc[rows].reset_index(drop=True) for name, frame in self.side.items()},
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

    def missing_cells(self) -> int:
        if self.is_on_disk:
            return sum(int(tile.isnan().sum()) for tile in self.values.stored_values())
        if isinstance(self.values, pd.DataFrame):
            return int(self.values.isna().to_numpy().sum())
        return sum(int(np.isnan(part).sum()) for part in stored_parts(self.values) if part.dtype.kind == "f")

    def summary(self, missing: int | None = None) -> str:
        missing = self.missing_cells() if missing is None else missing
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


def stored_parts(values: Any) -> list[np.ndarray]:
    """The arrays that hold a matrix. One that is mapped from the disk comes in pieces."""
    if scipy.sparse.issparse(values):
        return [values.indptr, values.indices, values.data]
    return np.array_split(values, 1 + values.nbytes // 2**26)


def rows_at(values: Any, rows: np.ndarray) -> Any:
    return values.iloc[rows] if isinstance(values, pd.DataFrame) else values[rows]
