"""The body of a table as its file has it, before anything is decided about its columns."""

import collections
import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from torchreduce.io.cells import MISSING, Kind, read_numbers
from torchreduce.io.csv_output import unescaped
from torchreduce.io.table import as_text
from torchreduce.runtime.threads import in_parallel

CHUNK_CELLS = 2**16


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

    @classmethod
    def of(cls, columns: list[Any], names: list[str], **facts: bool) -> "Sheet":
        n = len(columns[0])
        values, kinds = np.empty((len(columns), n)), np.empty((len(columns), n), np.int8)

        def read(kind: pa.DataType, places: list[int]) -> None:
            if kind == pa.string() or _is_numeric(kind):
                cells = pa.chunked_array([chunk for place in places for chunk in columns[place].chunks], kind)
                found = read_numbers(cells.combine_chunks()) if kind == pa.string() else _typed_numbers(cells)
                values[places], kinds[places] = (part.reshape(-1, n) for part in found)
            else:
                missing = [columns[place].is_null().to_numpy() for place in places]
                values[places], kinds[places] = np.nan, np.where(missing, Kind.MISSING, Kind.WORD)

        of_type, width = collections.defaultdict(list), max(1, CHUNK_CELLS // n)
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
        text = [cell.strip() for cell in cells.to_pylist()]
        return list(map(unescaped, text)) if self.is_text_file else text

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
        if len(places) == len(self.names):
            return self
        # A run of columns needs no copy.
        run = (
            slice(places[0], places[-1] + 1)
            if len(places) and places[-1] - places[0] + 1 == len(places)
            else places
        )
        columns, names = ([part[place] for place in places] for part in (self.columns, self.names))
        return dataclasses.replace(
            self, columns=columns, names=names, values=self.values[run], kinds=self.kinds[run]
        )

    def as_text_frame(self, places: Any) -> pd.DataFrame:
        return pd.DataFrame(
            {self.names[place]: without_missing(self.text(place)) for place in places},
            range(len(self)),
            dtype=object,
        )


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _typed_numbers(cells: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    values = cells.cast(pa.float64(), safe=False).to_numpy()
    return values, (values == values) * np.int8(Kind.NUMBER)  # noqa: PLR0124  # NaN gives MISSING, which is 0


def without_missing(cells: Any) -> list[str | None]:
    return [None if pd.isna(cell) or as_text(cell) in MISSING else as_text(cell) for cell in cells]
