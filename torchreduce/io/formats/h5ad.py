"""AnnData's files, as scanpy writes them."""

import warnings

import numpy as np
import pandas as pd
import scipy.sparse

from torchreduce.io.limits import require_room_for_hdf5
from torchreduce.io.options import Reading
from torchreduce.io.parts import choose_part, optional
from torchreduce.io.table import Table


def read_h5ad(reading: Reading) -> Table:
    """Or a Zarr store of the same layout."""
    anndata, is_store = optional("anndata", "h5ad"), reading.path.is_dir()
    if not is_store:
        require_room_for_hdf5(reading.path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* names are not unique")  # its advice is for Python
        data = (anndata.read_zarr if is_store else anndata.read_h5ad)(reading.path)
    # Each matrix, with the names of its columns.
    parts = {name: (matrix, data.var_names) for name, matrix in {"X": data.X, **data.layers}.items() if name}
    parts |= {name: (matrix, getattr(matrix, "columns", None)) for name, matrix in data.obsm.items()}
    if data.raw is not None:
        parts.setdefault("raw", (data.raw.X, data.raw.var_names))
    parts = {name: part for name, part in parts.items() if part[0] is not None}
    values, features = choose_part(parts, reading.options.key, ("X",), reading.path)
    if isinstance(values, pd.DataFrame):
        reading.seen += list(values.columns)
        values = values.drop(columns=reading.options.drop, errors="ignore").rename(columns=str)
        features = values.columns
    reading.usual_labels = "labels"
    return Table(
        scipy.sparse.csr_array(values) if scipy.sparse.issparse(values) else np.asarray(values),
        data.obs_names.to_numpy(object),
        features=None if features is None else list(features),
        extras=data.obs.reset_index(drop=True),
        source=data,
    )
