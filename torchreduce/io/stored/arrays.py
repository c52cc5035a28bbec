"""Shards of .npy and safetensors files."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from torchreduce.io.formats.arrays import choose_matrix, table_of_arrays, tensor_as_array
from torchreduce.io.options import Reading
from torchreduce.io.stored.paths import naming_file
from torchreduce.io.stored.rows import ArrayRows, StoredRows
from torchreduce.io.table import Table


def open_arrays(paths: list[Path], reading: Reading) -> Table:
    files, vectors = [], []
    for path in paths:
        with naming_file(path):
            file, beside = (
                _open_npy(path) if path.suffix.lower() == ".npy" else _open_safetensors(path, reading)
            )
        files.append(file)
        vectors.append(beside)
        first = files[0]
        if file.row_shape != first.row_shape or beside.keys() != vectors[0].keys():
            theirs, ours = (_described(*pair) for pair in ((first, vectors[0]), (file, beside)))
            raise ValueError(f"{path} has {ours}, but {first.path} has {theirs}.")
    joined = {name: np.concatenate([beside[name] for beside in vectors]) for name in vectors[0]}
    return table_of_arrays(StoredRows(files), files[0].row_shape, joined, reading)


def _described(file: ArrayRows, vectors: dict[str, np.ndarray]) -> str:
    return " and ".join([f"rows of {' × '.join(map(str, file.row_shape))} values", *map(repr, vectors)])


def _open_npy(path: Path) -> tuple[ArrayRows, dict[str, np.ndarray]]:
    if len(shape := np.load(path, mmap_mode="r", allow_pickle=False).shape) < 2:
        raise ValueError("it holds no table of rows and columns.")
    return ArrayRows(path, _Npy(path), shape), {}


def _open_safetensors(path: Path, reading: Reading) -> tuple[ArrayRows, dict[str, np.ndarray]]:
    with safetensors.safe_open(path, "np") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    key = choose_matrix({name: len(shape) for name, shape in shapes.items()}, reading, reading.options.key)
    vectors = {name: _Safetensor(path, name)[:] for name, shape in shapes.items() if shape == shapes[key][:1]}
    return ArrayRows(path, _Safetensor(path, key), shapes[key]), vectors


class _Npy:
    """The file is mapped anew for each reading, so that thousands of shards hold no handles and no pages."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.array(np.load(self.path, mmap_mode="r")[rows])


class _Safetensor:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name

    def __getitem__(self, rows: slice) -> Any:
        with safetensors.safe_open(self.path, "np") as file:
            if not file.get_slice(self.name).get_dtype().startswith(("BF", "F8")):
                return self._read(file, rows)
        # torch knows these types. It maps the file as private memory, so it is not the first choice.
        with safetensors.safe_open(self.path, "pt") as file:
            return tensor_as_array(self._read(file, rows))

    def _read(self, file: Any, rows: slice) -> Any:
        part = file.get_slice(self.name)
        if not (n := part.get_shape()[0]):  # the library refuses a slice of no rows
            return file.get_tensor(self.name)
        return part[rows] if range(n)[rows] else part[:1][:0]
