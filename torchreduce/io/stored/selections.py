"""Some of the rows of a table that stays on disk, or its columns in another order."""

from typing import Any

import numpy as np
import scipy.sparse

from torchreduce.inputs.tables import like_input
from torchreduce.io.stored.rows import FileRows, StoredRows


class _Selection(FileRows):
    def __init__(
        self, source: StoredRows, rows: np.ndarray | None, places: np.ndarray | None, fill: float
    ) -> None:
        self.source, self.rows, self.places, self.fill = source, rows, places, fill
        self.path = source.files[0].path
        self.shape = len(source if rows is None else rows), source.shape[1] if places is None else len(places)

    def between(self, start: int, stop: int) -> Any:
        if self.rows is None or start == stop:
            values = like_input(self.source.take(slice(start, stop)), None)
        else:
            rows = self.rows[start:stop]
            values = like_input(self.source.take(slice(int(rows[0]), int(rows[-1]) + 1)), None)[
                rows - rows[0]
            ]
        return values if self.places is None else columns_at(values, self.places, self.fill)

    @property
    def stored_cells(self) -> int:
        return self.source.stored_cells * len(self) // max(1, len(self.source))


def stored_rows_at(source: StoredRows, rows: np.ndarray) -> StoredRows:
    """`rows` must be in order. Nothing is read yet."""
    return StoredRows([_Selection(source, rows, None, 0)])


def columns_at(values: Any, places: np.ndarray, fill: float) -> Any:
    """Of an array, a sparse array or stored rows. Where a place is -1, the column holds `fill`."""
    if isinstance(values, StoredRows):
        return StoredRows([_Selection(values, None, places, fill)])
    if np.array_equal(places, np.arange(values.shape[1])):
        return values
    present = np.flatnonzero(places >= 0)
    if not scipy.sparse.issparse(values):
        chosen = values[:, places]
        return chosen if len(present) == len(places) else np.where(places >= 0, chosen, np.float32(fill))
    if fill != 0 and len(present) < len(places):
        raise ValueError(
            "A sparse table cannot hold whole columns of missing cells. Set data.absent_features=zero."
        )
    chosen = values[:, places[present]]
    parts = chosen.data, present.astype(chosen.indices.dtype)[chosen.indices], chosen.indptr
    chosen = scipy.sparse.csr_array(parts, (values.shape[0], len(places)))
    chosen.sort_indices()
    return chosen
