"""Files of arrays, each through its usual library."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
import torch

from torchreduce.inputs.batches import refuse_unclear_axes
from torchreduce.io.files import read_tensors
from torchreduce.io.limits import (
    require_room_for_archive,
    require_room_for_hdf5,
    require_room_for_matrix_market,
)
from torchreduce.io.parts import choose_part, optional
from torchreduce.io.table import Table
from torchreduce.io.tenx import read_tenx_h5, read_tenx_matrix


def read_npy(path: Path, key: Any) -> Table:
    return _from_arrays({"x": np.load(path, mmap_mode="r", allow_pickle=False)}, None, path)


def read_npz(path: Path, key: Any) -> Table:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an .npz archive.")
    require_room_for_archive(path)
    with np.load(path, allow_pickle=False) as arrays:
        if "format" in arrays and "shape" in arrays:
            return Table(scipy.sparse.csr_array(scipy.sparse.load_npz(path)))
        return _from_arrays(dict(arrays), key, path)


def read_pt(path: Path, key: Any) -> Table:
    require_room_for_archive(path)
    saved = read_tensors(path, "a file of tensors")
    if isinstance(saved, list | tuple):
        saved = dict(zip(("x", "y"), saved, strict=False))
    saved = saved if isinstance(saved, dict) else {"x": saved}
    return _from_arrays({str(name): _as_array(value) for name, value in saved.items()}, key, path)


def read_matrix_market(path: Path, key: Any) -> Table:
    if (cells := read_tenx_matrix(path)) is not None:
        return cells
    require_room_for_matrix_market(path)
    matrix = scipy.io.mmread(path)
    return Table(scipy.sparse.csr_array(matrix) if scipy.sparse.issparse(matrix) else matrix)


def read_h5ad(path: Path, key: Any) -> Table:
    require_room_for_hdf5(path)
    data = optional("anndata", "h5ad").read_h5ad(path)
    matrices = {"X": data.X, **data.layers, **data.obsm}
    values = choose_part(
        {name: v for name, v in matrices.items() if name and v is not None}, key, ("X",), path
    )
    values = scipy.sparse.csr_array(values) if scipy.sparse.issparse(values) else np.asarray(values)
    features = None if key in data.obsm else list(data.var_names)
    return Table(
        values,
        data.obs_names.to_numpy(object),
        features=features,
        extras=data.obs.reset_index(drop=True),
        source=data,
    )


ARRAY_READERS = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".pt": read_pt,
    ".mtx": read_matrix_market,
    ".h5ad": read_h5ad,
    ".h5": read_tenx_h5,
}


def _as_array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = value.detach().to_dense()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def _from_arrays(arrays: dict[str, np.ndarray], key: Any, path: Path) -> Table:
    """The matrix or the images. Vectors with an entry for each row can be labels."""
    values = choose_part(
        {name: array for name, array in arrays.items() if array.ndim >= 2}, key, ("x", "X"), path
    )
    refuse_unclear_axes(values)
    vectors = {name: array for name, array in arrays.items() if array.shape == values.shape[:1]}
    features = arrays.get("features")
    return Table(
        values.reshape(len(values), int(np.prod(values.shape[1:]))),
        vectors.pop("ids", None),
        features=None if features is None or features.shape != values.shape[1:] else list(map(str, features)),
        image_shape=values.shape[1:] if values.ndim > 2 else None,
        extras=pd.DataFrame({name: vector for name, vector in vectors.items() if name != "features"}),
    )
