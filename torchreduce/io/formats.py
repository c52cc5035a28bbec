"""Each kind of file, through its usual library."""

import importlib
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
import torch

from torchreduce.inputs.tables import listing
from torchreduce.io.files import read_tensors
from torchreduce.io.table import Table

WORKBOOKS = (".xlsx", ".xlsm", ".xls")


def read_workbook(path: Path, sheet: Any) -> list[list[Any]]:
    """The cells of the named sheet, or of the only one with anything on it."""
    if path.suffix.lower() == ".xls":
        optional("xlrd", "xls")
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    chosen = _choose({name: cells for name, cells in sheets.items() if cells.size}, sheet, (), path)
    # As text, True is not 1 and a date is as a CSV file would have it.
    return [[cell if type(cell) in (int, float) else str(cell) for cell in row] for row in chosen.to_numpy()]


def read_parquet(path: Path) -> pd.DataFrame:
    optional("pyarrow", "parquet")
    frame = pd.read_parquet(path).rename(columns=str)
    return (
        frame
        if isinstance(frame.index, pd.RangeIndex)
        else frame.reset_index(names=[name or "" for name in frame.index.names])
    )


def read_npy(path: Path, key: Any) -> Table:
    return _from_arrays({"x": np.load(path, mmap_mode="r", allow_pickle=False)}, None, path)


def read_npz(path: Path, key: Any) -> Table:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an .npz archive.")
    with np.load(path, allow_pickle=False) as arrays:
        if "format" in arrays and "shape" in arrays:
            return Table(scipy.sparse.csr_array(scipy.sparse.load_npz(path)))
        return _from_arrays(dict(arrays), key, path)


def read_pt(path: Path, key: Any) -> Table:
    saved = read_tensors(path, "a file of tensors")
    if isinstance(saved, list | tuple):
        saved = dict(zip(("x", "y"), saved, strict=False))
    saved = saved if isinstance(saved, dict) else {"x": saved}
    return _from_arrays({str(name): _as_array(value) for name, value in saved.items()}, key, path)


def read_matrix_market(path: Path, key: Any) -> Table:
    matrix = scipy.io.mmread(path)
    return Table(scipy.sparse.csr_array(matrix) if scipy.sparse.issparse(matrix) else matrix)


def read_h5ad(path: Path, key: Any) -> Table:
    data = optional("anndata", "h5ad").read_h5ad(path)
    matrices = {"X": data.X, **data.layers, **data.obsm}
    values = _choose({name: v for name, v in matrices.items() if name and v is not None}, key, ("X",), path)
    values = scipy.sparse.csr_array(values) if scipy.sparse.issparse(values) else np.asarray(values)
    features = None if key in data.obsm else list(data.var_names)
    return Table(
        values, data.obs_names.to_numpy(object), features=features, extras=data.obs.reset_index(drop=True)
    )


ARRAY_READERS = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".pt": read_pt,
    ".mtx": read_matrix_market,
    ".h5ad": read_h5ad,
}


def optional(package: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ValueError(
            f"This needs the package {package} (the '{extra}' extra): pip install {package}"
        ) from error


def _as_array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = value.detach().to_dense()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def _from_arrays(arrays: dict[str, np.ndarray], key: Any, path: Path) -> Table:
    """The matrix or the images. Vectors with an entry for each row can be labels."""
    values = _choose(
        {name: array for name, array in arrays.items() if array.ndim >= 2}, key, ("x", "X"), path
    )
    vectors = {name: array for name, array in arrays.items() if array.shape == values.shape[:1]}
    features = arrays.get("features")
    return Table(
        values.reshape(len(values), int(np.prod(values.shape[1:]))),
        vectors.pop("ids", None),
        features=None if features is None or features.shape != values.shape[1:] else list(map(str, features)),
        image_shape=values.shape[1:] if values.ndim > 2 else None,
        extras=pd.DataFrame({name: vector for name, vector in vectors.items() if name != "features"}),
    )


def _choose(parts: dict[str, Any], key: Any, usual: tuple[str, ...], path: Path) -> Any:
    if not parts:
        raise ValueError(f"{path} holds no table of rows and columns.")
    wanted = [str(key)] if key is not None else list(parts) if len(parts) == 1 else usual
    for name in wanted:
        if name in parts:
            return parts[name]
    raise ValueError(f"{path} holds {listing(list(parts))}. Choose one with data.key=NAME.")
