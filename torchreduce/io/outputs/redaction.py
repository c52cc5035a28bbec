"""Finding what an AnnData holds of a dropped column besides the column itself.

scanpy copies a column's values into the results that it groups by it, such as ranked genes and dendrograms.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.io.sheets.cells import is_number
from torchreduce.io.sheets.sheet import without_missing

SHORTEST_TELLING = 4  # characters: a shorter value turns up inside other words by chance
COMPARED_ROWS = 1000


class Secrets:
    """The dropped columns' `names`, and their `values` for each row."""

    def __init__(self, names: list[str], values: pd.DataFrame) -> None:
        self.rows = np.unique(np.linspace(0, len(values) - 1, COMPARED_ROWS).astype(int))
        self.n = len(values)
        self.columns = [without_missing(column.iloc[self.rows]) for _, column in values.items()]
        texts = {text for _, column in values.items() for text in without_missing(column.drop_duplicates())}
        texts -= {None}
        self.long = {text for text in texts if len(text) >= SHORTEST_TELLING + is_number(text)}
        self.exact = {*names, *self.long, *(text for text in texts if not is_number(text))}
        self.lengths = sorted({len(text) for text in self.long})
        self.starts = {text[:SHORTEST_TELLING] for text in self.long}
        self.any_name = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, names))})(?![^\W_])")

    def are_in_entry(self, key: Any, value: Any) -> bool:
        """Whether an entry of `uns` or `obsm` names a dropped column, or holds its values."""
        if self.any_name.search(str(key)) or self.are_in_text(str(key)):
            return True
        if isinstance(value, Mapping):
            return any(self.are_in_entry(*entry) for entry in value.items())
        if isinstance(value, pd.DataFrame):
            return self._are_in_cells(value.index) or any(
                self.are_in_entry(*entry) for entry in value.items()
            )
        if getattr(getattr(value, "dtype", None), "names", None):
            return any(self.are_in_entry(name, value[name]) for name in value.dtype.names)
        return self._are_in_cells(value)

    def are_in_text(self, text: str) -> bool:
        return text in self.exact or any(
            text[start : start + length] in self.long
            for start in range(len(text) - SHORTEST_TELLING + 1)
            if text[start : start + SHORTEST_TELLING] in self.starts
            for length in self.lengths
        )

    def are_copied_in(self, column: Any) -> bool:
        """Whether each row's cell is, or contains, that row's value of a dropped column."""
        cells = without_missing(np.asarray(column)[self.rows])
        return any(
            any(secrets)
            and all(
                cell == secret or (secret in self.long and secret in (cell or ""))
                for cell, secret in zip(cells, secrets, strict=True)
                if secret
            )
            for secrets in self.columns
        )

    def _are_in_cells(self, value: Any) -> bool:
        cells = np.asarray(value)
        if cells.dtype.kind in "OUST":
            return any(self.are_in_text(_as_str(cell)) for cell in set(map(_as_str, cells.flat)))
        return any(map(self.are_copied_in, self._columns_of(cells)))

    def _columns_of(self, cells: np.ndarray) -> Iterator[np.ndarray]:
        """Only a column that starts as a dropped one does is worth comparing."""
        if cells.ndim in (1, 2) and len(cells) == self.n:
            columns = cells.reshape(self.n, -1)
            for secrets in filter(any, self.columns):
                first = next(place for place, secret in enumerate(secrets) if secret)
                alike = without_missing(pd.Series(columns[self.rows[first]].astype(float))) == secrets[first]
                yield from (columns[:, place] for place in np.flatnonzero(alike))


def _as_str(cell: Any) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
