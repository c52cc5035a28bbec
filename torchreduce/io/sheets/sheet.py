"""The body of a table as its file has it, before anything is decided about its columns."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchreduce.inputs.ids import as_text
from torchreduce.io.csv_output import unescaped
from torchreduce.io.sheets.cells import MISSING, Kind, is_list, read_numbers
from torchreduce.runtime.threads import in_parallel

CHUNK_CELLS = 2**16
SAMPLE_ROWS = 100


class Vectors(NamedTuple):
    """A column with a list of numbers in each cell. It is read only if it is chosen."""

    kind: pa.DataType
    width: int
    read: Callable[[], np.ndarray]


@dataclass
class Roles:
    """What a format says of its columns, so that it need not be worked out."""

    ids: Sequence[str] = ()  # the columns that together name the sheet's rows
    described_by: Sequence[str] = ()  # others that describe those rows, and are not data
    samples_in_columns: bool | None = None  # a format that says this has no other ids
    sample_annotations: "Sheet | None" = None  # from outside the table, with the samples' names first


@dataclass
class Sheet:
    """`values` and `kinds` are what `read_numbers` makes of the cells, with a row for each column."""

    columns: list[Any]  # Arrow arrays: text, or the types of a file that has them
    names: list[str]  # "" where the header has none
    values: np.ndarray
    kinds: np.ndarray
    has_header: bool = True
    comma_likely: bool = False  # as the decimal mark
    is_text_file: bool = False  # which may be a CSV file of ours, with its escapes
    vectors: dict[str, Vectors] = field(default_factory=dict)
    roles: Roles = field(default_factory=Roles)

    @classmethod
    def of_text(cls, columns: list[list[str]], names: list[str]) -> "Sheet":
        return cls.of([pa.chunked_array([cells], pa.string()) for cells in columns], names)

    @classmethod
    def of(cls, columns: list[Any], names: list[str], n: int | None = None, **facts: Any) -> "Sheet":
        n = len(columns[0]) if n is None else n
        values = np.empty((len(columns), n))
        kinds = np.empty((len(columns), n), np.int8)

        def read(kind: pa.DataType, places: list[int]) -> None:
            if kind == pa.string() or _is_numeric(kind):
                cells = pa.chunked_array([chunk for place in places for chunk in columns[place].chunks], kind)
                found = read_numbers(cells.combine_chunks()) if kind == pa.string() else _typed_numbers(cells)
                values[places], kinds[places] = (part.reshape(-1, n) for part in found)
            else:
                missing = [columns[place].is_null().to_numpy() for place in places]
                values[places] = np.nan
                kinds[places] = np.where(missing, Kind.MISSING, Kind.WORD)

        of_type = collections.defaultdict(list)
        width = max(1, CHUNK_CELLS // n)
        for place, column in enumerate(columns):
            of_type[column.type].append(place)
        batches = [
            (kind, places[first : first + width])
            for kind, places in of_type.items()
            for first in range(0, len(places), width)
        ]

        def read_batches(start: int, stop: int) -> None:
            for batch in batches[start:stop]:
                read(*batch)

        in_parallel(read_batches, len(batches), 5 * values.size)
        return cls(columns, names, values, kinds, **facts)

    def __len__(self) -> int:
        return self.values.shape[1]

    def text(self, column: int) -> list[str]:
        cells = self.columns[column].cast(pa.string()).fill_null("")
        text = pc.utf8_trim_whitespace(cells).to_numpy().tolist()
        return list(map(unescaped, text)) if self.is_text_file else text

    def joined_text(self, columns: Sequence[int]) -> list[str]:
        texts = [self.text(column) for column in columns]
        return texts[0] if len(texts) == 1 else list(map("_".join, zip(*texts, strict=True)))

    def holds_lists(self) -> np.ndarray:
        """Which columns are of text that spells out vectors."""
        is_word = self.kinds[:, :SAMPLE_ROWS] == Kind.WORD
        found = np.zeros(len(self.names), bool)
        for place in np.flatnonzero(is_word.any(1)).tolist():
            first = self.columns[place][int(is_word[place].argmax())].as_py()
            found[place] = isinstance(first, str) and is_list(first)
        return found

    def with_roles(self, **roles: Any) -> "Sheet":
        return dataclasses.replace(self, roles=Roles(**roles))

    def with_missing(self, is_missing: np.ndarray) -> "Sheet":
        """Empty these cells of text, in place. `is_missing` has a row for each of the leading columns."""
        for place in np.flatnonzero(is_missing.any(1)).tolist():
            cells = is_missing[place]
            self.columns[place] = pc.if_else(cells, "", self.columns[place])
            self.values[place, cells] = np.nan
            self.kinds[place, cells] = Kind.MISSING
        return self

    def row_text(self, row: int, columns: Any = None) -> list[str]:
        cells = (
            self.columns[place][row].as_py()
            for place in (range(len(self.names)) if columns is None else columns)
        )
        return ["" if cell is None else self._plain(as_text(cell)) for cell in cells]

    def _plain(self, cell: str) -> str:
        return unescaped(cell) if self.is_text_file else cell

    def take_rows(self, rows: np.ndarray) -> "Sheet":
        columns = [column.take(rows) for column in self.columns]
        return dataclasses.replace(
            self, columns=columns, values=self.values[:, rows], kinds=self.kinds[:, rows]
        )

    def take_columns(self, places: Any) -> "Sheet":
        if np.array_equal(places, np.arange(len(self.names))):
            return self
        run = as_run(places)
        columns, names = ([part[place] for place in places] for part in (self.columns, self.names))
        return dataclasses.replace(
            self, columns=columns, names=names, values=self.values[run], kinds=self.kinds[run]
        )


def as_run(places: Any) -> Any:
    """A slice if the places follow each other, since that selects without a copy."""
    is_run = len(places) > 0 and (np.diff(places) == 1).all()
    return slice(places[0], places[-1] + 1) if is_run else np.asarray(places, int)


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _typed_numbers(cells: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    if pa.types.is_decimal(cells.type):  # Arrow's direct cast is not always the nearest float
        cells = cells.cast(pa.string())
    values = cells.cast(pa.float64(), safe=False).to_numpy()
    return values, (values == values) * np.int8(Kind.NUMBER)  # noqa: PLR0124  # NaN gives MISSING, which is 0


def without_missing(cells: Any) -> np.ndarray:
    """As text, with None where a cell is missing."""
    which, found = pd.factorize(cells if isinstance(cells, pd.Series) else np.array(cells, object))
    texts = [None if (text := as_text(cell)) in MISSING else text for cell in found]
    return np.array([*texts, None], object)[which]
