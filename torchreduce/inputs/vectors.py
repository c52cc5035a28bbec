"""Columns that hold a whole vector in each cell, as embeddings are usually stored."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_SEQUENCES = (list, tuple, np.ndarray, Tensor)


def number_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in each cell. None unless the cells are lists of numbers."""
    kind = getattr(kind, "storage_type", kind)
    if not isinstance(kind, _LISTS):
        return None
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return kind.value_type if any(test(kind.value_type) for test in tests) else None


def likely_embeddings(kinds: Mapping[str, pa.DataType]) -> list[str]:
    """The columns of lists. Beside lists of fractions, lists of whole numbers are tokens or masks."""
    numbers = {name: found for name, kind in kinds.items() if (found := number_type(kind))}
    return [name for name, kind in numbers.items() if pa.types.is_floating(kind)] or list(numbers)


def vector_width(cells: pa.Array) -> int:
    """The usual length of the first vectors."""
    lengths = pc.list_value_length(getattr(cells, "storage", cells)[:100])
    return pc.mode(lengths)[0]["mode"].as_py() if lengths.null_count < len(lengths) else 0


def as_block(cells: pa.Array, width: int, name: str, first_row: int = 0) -> np.ndarray:
    """The vectors as rows, without a copy where Arrow's memory allows it."""
    cells = getattr(cells, "storage", cells)
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    if len(wrong := np.flatnonzero((lengths != width) | (lengths == 0))):
        length = lengths[wrong[0]]
        fault = f"has {length:,} numbers, but the others have {width:,}" if length else "is empty"
        raise ValueError(f"The vector in column {name!r}, data row {first_row + wrong[0] + 1:,}, {fault}.")
    numbers = cells.flatten()
    if not pa.types.is_floating(numbers.type):  # so that a missing number can be NaN
        is_small = numbers.type.bit_width <= 16
        numbers = numbers.cast(pa.float32() if is_small else pa.float64(), safe=False)
    return numbers.to_numpy(zero_copy_only=False).reshape(len(cells), width)


def fill_rows(matrix: np.ndarray, start: int, parts: Iterable[pa.Array], name: str) -> None:
    for part in parts:
        matrix[start : start + len(part)] = as_block(part, matrix.shape[1], name, start)
        start += len(part)


def stacked(parts: Iterable[pa.Array], n: int, name: str) -> np.ndarray:
    """The `n` vectors in `parts` as one matrix. Only one part at a time need be in memory."""
    parts = (part for part in parts if len(part))
    if (first := next(parts, None)) is None:
        return np.empty((0, 0))
    block = as_block(first, vector_width(first), name)
    if len(block) == n:
        return block
    matrix = np.empty((n, block.shape[1]), block.dtype)
    matrix[: len(block)] = block
    fill_rows(matrix, len(block), parts, name)
    return matrix


def holds_vectors(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.ArrowDtype):
        return number_type(column.dtype.pyarrow_dtype) is not None
    if column.dtype != object:
        return False
    first = next((cell for cell in column.array[:100] if isinstance(cell, _SEQUENCES)), None)
    if isinstance(first, list | tuple):
        return bool(first) and isinstance(first[0], float | int | np.number)
    return first is not None and first.ndim == 1 and first.dtype != object


def as_arrow_lists(column: pd.Series) -> Any:
    """A column for which `holds_vectors` is true."""
    if column.dtype == object:
        column = column.map(_as_array)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise ValueError(f"Column {column.name!r} holds vectors, but not all are of one type.") from error


def _as_array(cell: Any) -> Any:
    if not isinstance(cell, Tensor):
        return cell
    return (cell if cell.element_size() > 2 else cell.float()).detach().cpu().numpy()
