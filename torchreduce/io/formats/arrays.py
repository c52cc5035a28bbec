"""Files of arrays, each through its usual library."""

import zipfile
from typing import Any

import numpy as np
import pandas as pd
import safetensors
import scipy.io
import scipy.sparse
import torch

from torchreduce.inputs.batches import refuse_unclear_axes
from torchreduce.io.files import read_tensors
from torchreduce.io.formats.tenx import read_tenx_matrix
from torchreduce.io.limits import require_room, require_room_for_archive, require_room_for_matrix_market
from torchreduce.io.options import Reading
from torchreduce.io.parts import choose_part
from torchreduce.io.table import Table


def read_npy(reading: Reading) -> Table:
    return _from_arrays({"x": np.load(reading.path, mmap_mode="r", allow_pickle=False)}, reading, None)


def read_npz(reading: Reading) -> Table:
    path = reading.path
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an .npz archive.")
    require_room_for_archive(path)
    with np.load(path, allow_pickle=False) as arrays:
        if "format" in arrays and "shape" in arrays:
            return Table(scipy.sparse.csr_array(scipy.sparse.load_npz(path)))
        return _from_arrays(dict(arrays), reading, reading.options.key)


def read_pt(reading: Reading) -> Table:
    require_room_for_archive(reading.path)
    saved = read_tensors(reading.path, "a file of tensors")
    if isinstance(saved, list | tuple):
        saved = dict(zip(("x", "y"), saved, strict=False))
    saved = saved if isinstance(saved, dict) else {"x": saved}
    return _from_arrays(
        {str(name): tensor_as_array(value) for name, value in saved.items()}, reading, reading.options.key
    )


def read_safetensors(reading: Reading) -> Table:
    """The file may be a whole model's, so only the chosen matrix is read."""
    try:
        with safetensors.safe_open(reading.path, "pt") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
            key = choose_matrix(
                {name: len(shape) for name, shape in shapes.items()}, reading, reading.options.key
            )
            require_room(reading.path, 4 * np.prod(shapes[key], dtype=float))
            names = [key, *(name for name, shape in shapes.items() if shape == shapes[key][:1])]
            return _from_arrays(
                {name: tensor_as_array(file.get_tensor(name)) for name in names}, reading, key
            )
    except safetensors.SafetensorError as error:
        raise ValueError(f"{reading.path} is damaged, or is not a safetensors file: {error}.") from error


def read_matrix_market(reading: Reading) -> Table:
    if (cells := read_tenx_matrix(reading.path)) is not None:
        return cells
    require_room_for_matrix_market(reading.path)
    matrix = scipy.io.mmread(reading.path, spmatrix=False)
    return Table(scipy.sparse.csr_array(matrix) if scipy.sparse.issparse(matrix) else matrix)


def tensor_as_array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = value.detach().to_dense()
    is_unknown_to_numpy = (
        value.is_floating_point() and value.element_size() < 4 and value.dtype != torch.float16
    )
    return (value.float() if is_unknown_to_numpy else value).numpy()


def choose_matrix(axes: dict[str, int], reading: Reading, key: Any) -> str:
    matrices = {name: name for name, count in axes.items() if count >= 2}
    return choose_part(matrices, key, ("x", "X", "embeddings"), reading.path)


def _from_arrays(arrays: dict[str, np.ndarray], reading: Reading, key: Any) -> Table:
    values = arrays[choose_matrix({name: array.ndim for name, array in arrays.items()}, reading, key)]
    refuse_unclear_axes(values)
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    return table_of_arrays(flat, values.shape[1:], arrays, reading)


def table_of_arrays(
    values: Any, row_shape: tuple[int, ...], arrays: dict[str, Any], reading: Reading
) -> Table:
    """`values` has the matrix or the flattened images. Vectors with an entry for each row can be labels."""
    vectors = {name: array for name, array in arrays.items() if array.shape == values.shape[:1]}
    if "labels" in vectors:
        reading.usual_labels = "labels"
    elif "x" not in vectors:  # else y is the other coordinate of a place
        reading.usual_labels = "y"
    features = arrays.get("features")
    return Table(
        values,
        vectors.pop("ids", None),
        features=None if features is None or features.shape != row_shape else list(map(str, features)),
        image_shape=row_shape if len(row_shape) > 1 else None,
        extras=pd.DataFrame({name: vector for name, vector in vectors.items() if name != "features"}),
    )
