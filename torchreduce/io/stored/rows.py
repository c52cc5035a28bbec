"""The values of a table that stays on disk."""

import abc
import itertools
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from torchreduce.inputs.batches import refuse_unclear_axes
from torchreduce.inputs.tables import as_tensor, float_type, like_input
from torchreduce.io.stored.paths import naming_file
from torchreduce.ops.algebra.matrices import pick_rows, stacked_rows
from torchreduce.ops.rows import JoinedRows, Rows, Selection
from torchreduce.runtime.devices import CPU
from torchreduce.runtime.tiles import row_tiles, shared_tensor


class FileRows(Rows):
    """The rows of one file. A format defines `between`. Half precision is not widened here."""

    path: Path

    @abc.abstractmethod
    def between(self, start: int, stop: int) -> Any:
        """Those rows, as an array or a sparse array."""

    def take(self, rows: Selection) -> Tensor:
        """Rows that are chosen by number must be in order. They are found in one pass."""
        if isinstance(rows, Tensor):
            tiles = row_tiles(len(self), self.cells_per_row, CPU)
            groups = rows.tensor_split(
                torch.searchsorted(rows, rows.new_tensor([t.start for t in tiles][1:]))
            )
            picked = (
                pick_rows(self.take(slice(int(own[0]), int(own[-1]) + 1)), own - own[0])
                for own in groups
                if len(own)
            )
            return stacked_rows(picked, len(rows))
        with naming_file(self.path):
            values = self.between(*rows.indices(len(self))[:2])
        is_half = isinstance(values, np.ndarray) and values.dtype == np.float16
        return shared_tensor(np.ascontiguousarray(values)) if is_half else as_tensor(values)


class ArrayRows(FileRows):
    """Anything that gives a range of its rows when it is sliced. Images are flattened."""

    def __init__(self, path: Path, array: Any, shape: Sequence[int]) -> None:
        refuse_unclear_axes(np.broadcast_to(0, shape))
        self.path = path
        self.array = array
        self.row_shape = tuple(shape[1:])
        self.shape = shape[0], math.prod(shape[1:])

    def between(self, start: int, stop: int) -> np.ndarray:
        return np.asarray(self.array[start:stop]).reshape(stop - start, self.shape[1])


class StoredRows(Rows):
    """The rows of some files, one after another, with only `columns` if those are given.

    Indexing with rows reads them, as an array or a sparse array. `values[:, columns]` reads nothing.
    """

    is_on_disk = True
    ndim = 2

    def __init__(self, files: Sequence[FileRows], columns: np.ndarray | None = None) -> None:
        self.files = files
        self.columns = columns
        self._joined = JoinedRows([file for file in files if len(file)] or files)
        first = self._joined.sources[0]
        for file in files:
            if len(file) and file.dtype != first.dtype:
                ours, theirs = (str(rows.dtype).removeprefix("torch.") for rows in (file, first))
                raise ValueError(f"{file.path} holds {ours} values, and the shards before it {theirs}.")
        self._lock = threading.Lock()  # a file keeps its place between readings
        self.shape = len(self._joined), self._joined.shape[1] if columns is None else len(columns)

    def take(self, rows: Selection) -> Tensor:
        return self._as_floats(self._as_stored(rows))

    def read(self, selections: Iterable[Selection]) -> Iterator[Tensor]:
        """Each is read while the one before it is worked on."""
        with ThreadPoolExecutor(1, "torchreduce-reader") as reader:
            coming = (reader.submit(self._as_stored, rows) for rows in selections)
            for present, _ in itertools.pairwise(itertools.chain(coming, [None])):
                assert present
                yield self._as_floats(present.result())

    @property
    def stored_cells(self) -> int:
        if not self.is_sparse:
            return self.shape[0] * self.shape[1]
        return self._joined.stored_cells * self.shape[1] // self._joined.shape[1]

    @property
    def loaded_bytes(self) -> int:
        return self.stored_cells * (self.dtype.itemsize + 4 * self.is_sparse)

    def __getitem__(self, key: Any) -> Any:
        rows, columns = key if isinstance(key, tuple) else (key, None)
        if columns is not None:
            places = (np.arange(self.shape[1]) if self.columns is None else self.columns)[columns]
            narrowed = StoredRows(self.files, places.reshape(-1))
            return narrowed if isinstance(rows, slice) and rows == slice(None) else narrowed[rows]
        if isinstance(rows, slice) and rows.step in (None, 1):
            return like_input(self.subset(rows).whole(), None)
        numbers = torch.arange(len(self), device=CPU).numpy()[rows]
        values = like_input(self.take(torch.from_numpy(np.array(numbers, ndmin=1))), None)
        return values if np.ndim(numbers) else values[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        values = self[:]
        return np.asarray(values.toarray() if scipy.sparse.issparse(values) else values, dtype)

    def __repr__(self) -> str:
        return f"<{self.shape[0]:,} × {self.shape[1]:,} values on disk, in {len(self.files):,} file(s)>"

    def _as_stored(self, rows: Selection) -> Tensor:
        with self._lock:
            return self._joined.take(rows)

    def _as_floats(self, tile: Tensor) -> Tensor:
        tile = tile.to(float_type(tile.dtype))
        return tile if self.columns is None else as_tensor(like_input(tile, None)[:, self.columns])
