"""Matrices in .h5ad files and Zarr stores. h5py and zarr give their groups and arrays in the same way."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse

from torchreduce.io.formats.arrays import choose_matrix, table_of_arrays
from torchreduce.io.options import Reading
from torchreduce.io.parts import choose_part, optional
from torchreduce.io.stored.rows import ArrayRows, FileRows, StoredRows
from torchreduce.io.table import Table


def open_store(path: Path, reading: Reading) -> Table | None:
    """None if the matrix cannot be read by rows."""
    store = optional("zarr", "zarr").open(path, mode="r") if path.is_dir() else h5py.File(path)
    if is_anndata(store):
        return _open_anndata(path, store, reading)
    if not path.is_dir():
        return None
    arrays = {"x": store} if hasattr(store, "shape") else dict(store.arrays())
    key = reading.options.key
    matrix = arrays[choose_matrix({name: array.ndim for name, array in arrays.items()}, reading, key)]
    vectors = {name: array[:] for name, array in arrays.items() if array.ndim == 1}
    return table_of_arrays(
        StoredRows([ArrayRows(path, matrix, matrix.shape)]), matrix.shape[1:], vectors, reading
    )


def is_anndata(store: Any) -> bool:
    return store.attrs.get("encoding-type") == "anndata"


def _open_anndata(path: Path, store: Any, reading: Reading) -> Table | None:
    read = optional("anndata", "h5ad").io.read_elem
    # Where each matrix is, and where the names of its columns are.
    places = {"X": ("X", "var")} | {name: (f"layers/{name}", "var") for name in store.get("layers", ())}
    places |= {name: (f"obsm/{name}", "") for name in store.get("obsm", ())}
    places.setdefault("raw", ("raw/X", "raw/var"))
    present = {name: pair for name, pair in places.items() if _holds(store, pair[0])}
    place, names = choose_part(present, reading.options.key, ("X",), path)
    matrix = store[place]
    if matrix.attrs.get("encoding-type") == "csr_matrix":
        file: FileRows = _SparseRows(path, matrix)
    elif len(getattr(matrix, "shape", ())) == 2:
        file = ArrayRows(path, matrix, matrix.shape)
    else:
        return None
    obs = read(store["obs"])
    reading.usual_labels = "labels"
    features = list(read(store[names]).index) if names else None
    return Table(
        StoredRows([file]), obs.index.to_numpy(object), features=features, extras=obs.reset_index(drop=True)
    )


def _holds(store: Any, place: str) -> bool:
    group, _, name = place.rpartition("/")
    if group and (group not in store or hasattr(store[group], "shape")):
        return False
    return name in (store[group] if group else store) and store[place].attrs.get("encoding-type") != "null"


class _SparseRows(FileRows):
    def __init__(self, path: Path, group: Any) -> None:
        self.path = path
        self.values, self.columns = group["data"], group["indices"]
        self.starts = group["indptr"][:].astype(np.int64)
        n, width = map(int, group.attrs["shape"])
        self.shape = n, width

    def between(self, start: int, stop: int) -> scipy.sparse.csr_array:
        starts = self.starts[start : stop + 1]
        entries = slice(int(starts[0]), int(starts[-1]))
        columns = self.columns[entries]
        if len(columns) and not 0 <= columns.min() <= columns.max() < self.shape[1]:
            raise ValueError("it is damaged, since an entry lies outside the matrix.")
        kind = np.int32 if len(columns) < 2**31 else np.int64
        parts = self.values[entries], columns.astype(kind, copy=False), (starts - starts[0]).astype(kind)
        if (np.diff(starts) < 0).any():
            raise ValueError("it is damaged, since its rows overlap.")
        return scipy.sparse.csr_array(parts, (stop - start, self.shape[1]))

    @property
    def stored_cells(self) -> int:
        return int(self.starts[-1])
