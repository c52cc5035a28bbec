"""Turning what users pass as data into checked float tensors, and results back into their kind."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import Tensor

from torchreduce.inputs.batches import Batches, refuse_unclear_axes
from torchreduce.inputs.objects import Named, coerce_input, column_names, is_pair_matrix, names_of
from torchreduce.ops.algebra.matrices import csr, is_sparse, stored_values
from torchreduce.ops.rows import Rows, as_rows
from torchreduce.runtime.devices import fetched, within_reach
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.naming import column_name, row_name
from torchreduce.runtime.tiles import joined, shared_tensor, tiles_of

MOST_CELLS_MADE_DENSE = 2**22
# Within these magnitudes sums fit the data's own type, and variances fit float64.
LARGEST = {torch.float32: 1e30, torch.float64: 1e140}


def as_matrix(
    x: Any, *, sparse: bool = False, missing: bool = False, non_negative_for: str | None = None
) -> Tensor:
    """A contiguous float32 or float64 matrix, which may share memory with `x`: never write to it.

    With `sparse`, sparse input stays so, as CSR. With `missing`, NaN is allowed.
    `non_negative_for` names whatever cannot take negative values.
    """
    if is_pair_matrix(x := coerce_input(x)):
        raise ValueError(
            "This is a matrix of dissimilarities, not a table. Give it to an MDS or to a graph method."
        )
    if isinstance(x, Batches):
        refuse_unclear_axes(x.rows)
        x = flat_rows(x.rows)
    matrix = as_tensor(x)
    check_shape(matrix.shape)
    if is_sparse(matrix) and not sparse:
        needed = matrix.shape[0] * matrix.shape[1] * matrix.element_size()
        require_memory(needed, matrix.device, "Making the sparse input dense", "Reduce it with PCA first.")
        matrix = matrix.to_dense()
    check_values(matrix.detach(), x, missing, non_negative_for)
    return matrix


def as_tensor(x: Any) -> Tensor:
    """As `as_matrix`, for a 2-D table whose values are not checked. Sparse input stays so."""
    return _from_tensor(x) if isinstance(x, Tensor) else _from_array(x)


def is_large_and_sparse(x: Any) -> bool:
    """Whether a dense copy would be larger than a few tiles."""
    values = x.values if isinstance(x, Named) else x
    is_stored_sparse = is_sparse(values) if isinstance(values, Tensor) else scipy.sparse.issparse(values)
    return is_stored_sparse and math.prod(values.shape) > MOST_CELLS_MADE_DENSE


def flat_rows(rows: Tensor) -> Tensor:
    return rows.flatten(1) if rows.ndim > 2 else rows


def like_input(result: Tensor, given: Any) -> Any:
    """A tensor on the device of a tensor, and an array for anything else."""
    if isinstance(given, Tensor):
        lacks_float64 = given.is_mps and result.dtype == torch.float64
        return (result.float() if lacks_float64 else result).to(given.device)
    result = result.detach().cpu()
    if isinstance(given, Batches):
        return result
    if is_sparse(result):
        parts = result.values(), result.col_indices(), result.crow_indices()
        return scipy.sparse.csr_array(tuple(part.numpy() for part in parts), shape=result.shape)
    return result.numpy()


def float_type(dtype: torch.dtype) -> torch.dtype:
    """The narrower float that holds every value of `dtype`."""
    return torch.float32 if dtype == torch.float32 or dtype.itemsize < 4 else torch.float64


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2-D table with a row for each sample; got shape {tuple(shape)}. Reshape your "
            "data: x.reshape(len(x), -1) for many samples, or x.reshape(1, -1) for one."
        )
    if 0 in shape:
        what = "0 sample(s)" if shape[0] == 0 else "0 feature(s)"
        raise ValueError(
            f"The data is empty: found {what} (shape={tuple(shape)}) while a minimum of 1 is required."
        )


def check_fittable(rows: Rows) -> None:
    """What a fit needs beyond what `as_matrix` checks."""
    if len(rows) < 2:
        raise ValueError("The data has 1 sample, and a fit needs at least 2 rows.")
    smallest = 1 / LARGEST[rows.dtype]
    largest = 0.0
    for values in map(stored_values, rows.blocks()):
        if values.numel() == 0 or (values[:8].abs() >= smallest).any():
            return
        low, high = torch.aminmax(values)
        if (largest := max(largest, -float(low), float(high))) >= smallest:
            return
    if largest > 0:
        raise ValueError(f"Every value is below {smallest:g} in size. Rescale the data.")


def check_columns(x: Any, width: int | None, names: list[str] | None, fitted: int, owner: str) -> None:
    """Refuse columns that differ from those of the fit: by name where both have names."""
    given = column_names(x)
    if given is not None and names is not None and given != names:
        given_set, known = set(given), set(names)
        faults = {
            "missing": [name for name in names if name not in given_set],
            "not seen in fit": [name for name in given if name not in known],
        }
        if not any(faults.values()):
            faults = {"in another order": [a for a, b in zip(given, names, strict=False) if a != b]}
        listed = "; ".join(f"{fault}: {listing(found)}" for fault, found in faults.items() if found)
        raise ValueError(f"The columns differ from those that {owner} was fitted on ({listed}).")
    if width is not None and width != fitted:
        raise ValueError(f"X has {width} features, but {owner} is expecting {fitted} features as input.")


def listing(names: Sequence[Any], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + rest


def name_cell(given: Any, row: int, column: int) -> str:
    """A cell's position, counted from 0, with its names where the table has them."""
    with names_of(given):
        return f"row {row_name(row)}, column {column_name(column)}"


def check_values(matrix: Tensor, given: Any, missing: bool, non_negative_for: str | None) -> None:
    values = stored_values(matrix)
    limit = LARGEST[matrix.dtype]
    if values.numel() == 0:
        return
    low, high = fetched(*values.aminmax())
    if low >= (0 if non_negative_for else -limit) and high <= limit:
        return
    faults: list[tuple[Callable[[Tensor], Tensor], str]] = [
        (torch.isinf, "The data has {value} at {cell}. Replace it or drop the row."),
        (
            lambda tile: tile.abs() > limit,
            f"The data has {{value:g}} at {{cell}}, past the limit of {limit:g}. Rescale the data.",
        ),
    ]
    if not missing:
        faults.append(
            (torch.isnan, "The data has NaN at {cell}. Drop the row, or impute it (preprocess.impute=mean).")
        )
    if non_negative_for:
        message = f"Negative values in data cannot be used by {non_negative_for}: "
        faults.append((lambda tile: tile < 0, message + "found {value:g} at {cell}."))
    for test, message in faults:
        for tile in tiles_of(values):
            if (wrong := test(values[tile])).any():
                row, column = wrong.nonzero()[0].tolist()
                row += tile.start
                value = float(values[row, column])
                if is_sparse(matrix):
                    column = int(matrix.col_indices()[row])
                    row = int((matrix.crow_indices() <= row).sum()) - 1
                raise ValueError(message.format(value=value, cell=name_cell(given, row, column)))


def first_non_finite_row(matrix: Tensor) -> int | None:
    if matrix.numel() == 0 or all(map(math.isfinite, fetched(*matrix.detach().aminmax()))):
        return None
    return int((~matrix.isfinite()).any(1).nonzero()[0])


def refuse_empty(matrix: Tensor | Rows, kind: str) -> None:
    """Refuse a "row" or a "column" in which every value is missing."""
    rows = as_rows(matrix)
    if not any(stored_values(block).sum().isnan() for block in rows.blocks()):
        return
    gaps = (tile.to_dense().isnan().all(int(kind == "row")) for tile in rows.tiles(rows.shape[1]))
    empty = joined(gaps, len(rows)) if kind == "row" else functools.reduce(torch.logical_and, gaps)
    if empty.any():
        name = (row_name if kind == "row" else column_name)(empty.nonzero()[0])
        raise ValueError(f"Every value of {kind} {name} is missing (NaN). Drop the {kind}.")


def _from_tensor(x: Tensor) -> Tensor:
    if x.is_complex():
        raise ValueError("Complex data not supported.")
    check_shape(x.shape)
    x = within_reach(x).to(float_type(x.dtype))
    if not is_sparse(x):
        return x.contiguous()
    if x.is_cpu and x.layout == torch.sparse_csr:  # SciPy sees at once whether it is in order
        return _from_array(like_input(x, None))
    entries = x.detach().to_sparse_coo().coalesce()
    rows, columns = entries.indices()
    starts = torch.searchsorted(rows, torch.arange(x.shape[0] + 1, device=x.device))
    return csr(starts, columns, entries.values(), x.shape)


def _from_array(x: Any) -> Tensor:
    if isinstance(x, pd.DataFrame):
        x = _frame_values(x)
    x = x.values if isinstance(x, Named) else x
    if isinstance(x, Rows):
        return x.whole()
    if isinstance(x, np.ma.MaskedArray):
        x = np.ma.filled(x.astype(np.result_type(x.dtype, np.float32)), np.nan)
    x = x if scipy.sparse.issparse(x) else np.asarray(x)
    if x.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if x.ndim != 2:
        check_shape(x.shape)
    dtype = np.result_type(x.dtype, np.float32) if x.dtype.kind in "biuf" else np.dtype(np.float64)
    dtype = np.dtype(np.float32 if dtype.itemsize == 4 else np.float64)
    if scipy.sparse.issparse(x):
        if x.format != "csr" or x.dtype != dtype or not x.has_canonical_format:
            advice = "Store it as a float32 CSR matrix with sorted indices, which is used in place."
            require_memory(
                (1 + (x.format != "csr")) * x.nnz * (dtype.itemsize + 4),
                torch.device("cpu"),
                "Converting the data",
                advice,
            )
            x = x.tocsr().astype(dtype, copy=True)
            x.sum_duplicates()
        starts, columns, values = map(shared_tensor, (x.indptr, x.indices, x.data))
        return csr(starts, columns, values, x.shape)
    if x.dtype != dtype or not x.flags.c_contiguous or min(x.strides) < 0:
        advice = "Store it as float32 in C order, which is used in place."
        require_memory(x.size * dtype.itemsize, torch.device("cpu"), "Converting the data", advice)
        x = _to_float(x, dtype)
    return shared_tensor(x)


def _to_float(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    try:
        return np.array(x, dtype=dtype, order="C")
    except ValueError as error:
        raise ValueError(f"The data must be numbers ({error}). {_TEXT_ADVICE}") from None


_TEXT_ADVICE = (
    "Drop such columns, or use an MDS or t-SNE with metric='gower'. On the command line: data.labels=COLUMN, "
    "data.drop=[COLUMN] or method.metric=gower."
)


def _frame_values(frame: Any) -> Any:
    frame = frame.infer_objects()
    text = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biufc"]
    if text:
        raise ValueError(f"These columns do not hold numbers: {listing(text)}. {_TEXT_ADVICE}")
    kinds = {getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for dtype in frame.dtypes}
    return frame.to_numpy(dtype=np.result_type(np.float32, *kinds), na_value=np.nan)
