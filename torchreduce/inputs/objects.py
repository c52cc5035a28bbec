"""The kinds of object that users pass as data. Each is understood, or refused by its type's name."""

import contextlib
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from torchreduce.inputs.batches import Batches
from torchreduce.inputs.frames import embedding_in, hugging_face_table, is_from_hugging_face
from torchreduce.ops.rows import Rows
from torchreduce.runtime.naming import naming


@dataclass
class Named:
    """An array or a sparse matrix, with names for its rows and columns as a DataFrame has them."""

    values: Any
    index: pd.Index
    columns: pd.Index | None
    is_pair_matrix: bool = False
    is_features: bool = False  # the user says that it is not a matrix of pairs, though it looks like one

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)


def coerce_input(x: Any) -> Any:
    """`x` as a tensor, an array, a sparse matrix, a pandas frame or series, `Named`, `Batches` or lists."""
    if isinstance(x, np.ndarray):
        return pd.DataFrame(x) if x.dtype.names and x.ndim == 1 else x
    if isinstance(x, Tensor | Named | Batches | Rows) or scipy.sparse.issparse(x):
        return x
    if (matrix := embedding_in(x)) is not None:
        return Named(
            matrix, x.index if isinstance(x, pd.DataFrame | pd.Series) else pd.RangeIndex(len(matrix)), None
        )
    if isinstance(x, pd.DataFrame | pd.Series):
        return x
    if is_from_hugging_face(x):
        return hugging_face_table(x).to_pandas()
    if isinstance(x, list | tuple):
        return _checked_rows(x)
    if all(hasattr(type(x), name) for name in ("X", "obs_names", "var_names")):
        return _from_anndata(x)
    if hasattr(type(x), "named") and hasattr(x, "ids"):  # the table that `read` gives
        return x.named()
    if isinstance(x, Dataset | DataLoader):
        return Batches(x)
    if hasattr(type(x), "condensed_form"):  # scikit-bio's DistanceMatrix
        return Named(x.redundant_form(), pd.Index(x.ids), pd.Index(x.ids), is_pair_matrix=True)
    if hasattr(type(x), "to_pandas") and getattr(x, "ndim", 2) <= 2:  # pyarrow, polars, xarray
        return x.to_pandas()
    if hasattr(x, "__array__"):
        return np.asarray(x)
    raise TypeError(f"Cannot use a {type(x).__name__} as data. {_ADVICE}")


_ADVICE = "Pass an array, a tensor, a sparse matrix, a data frame, an AnnData or a torch Dataset."


def as_features(x: Any) -> Named:
    """Mark a square, symmetric table with a zero diagonal as one whose columns are features.

    Anything that takes a metric would otherwise stop, since the table may hold dissimilarities.
    """
    if isinstance(x := coerce_input(x), Named):
        return replace(x, is_pair_matrix=False, is_features=True)
    if isinstance(x, pd.DataFrame):
        return Named(x.to_numpy(), x.index, x.columns, is_features=True)
    values = x.detach().cpu().numpy() if isinstance(x, Tensor) else x
    values = values if scipy.sparse.issparse(values) else np.asarray(values)
    return Named(values, pd.RangeIndex(values.shape[0]), None, is_features=True)


def names_of(x: Any) -> Any:
    """A context in which messages name the rows and columns of `x`."""
    return naming(x.index, x.columns) if isinstance(x, pd.DataFrame | Named) else contextlib.nullcontext()


def is_from_torch(x: Any) -> bool:
    return isinstance(x, Tensor | Batches)


def is_pair_matrix(x: Any) -> bool:
    """Whether its type says that it holds dissimilarities."""
    return isinstance(x, Named) and x.is_pair_matrix


def column_names(x: Any) -> list[str] | None:
    has_names = isinstance(x, pd.DataFrame | Named) and x.columns is not None
    return [str(name) for name in x.columns] if has_names else None


def _checked_rows(rows: list[Any] | tuple[Any, ...]) -> Any:
    """numpy would treat any object that can be indexed as further rows, however long that takes."""
    first: Any = rows
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, np.ma.MaskedArray):
        return np.ma.array(rows)
    is_cell = isinstance(first, numbers.Number | str) or pd.api.types.is_scalar(first)
    if not (is_cell or isinstance(first, list | tuple) or hasattr(first, "__array__")):
        raise TypeError(f"Cannot use a {type(rows).__name__} of {type(first).__name__} as data. {_ADVICE}")
    return rows


def _from_anndata(data: Any) -> Named:
    if (values := data.X) is None:
        raise ValueError(f"This {type(data).__name__} has no X. Pass one of its layers or obsm instead.")
    values = values.to_memory() if hasattr(values, "to_memory") else values  # sparse, and still on disk
    values = scipy.sparse.csr_array(values) if scipy.sparse.issparse(values) else np.asarray(values)
    return Named(values, data.obs_names, data.var_names)
