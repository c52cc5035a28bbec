"""The frames and columns of pandas, polars, pyarrow and Hugging Face, which may hold vectors."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from torchreduce.inputs.vectors import as_arrow_lists, holds_vectors, likely_embeddings, stacked


def embedding_in(x: Any) -> np.ndarray | None:
    """The matrix in a column of vectors, or in the only such column of a frame. None if there is none."""
    others: list[str] = []  # columns of plain numbers
    if isinstance(x, pd.Series | pd.DataFrame):
        frame = x.to_frame() if isinstance(x, pd.Series) else x
        places = np.flatnonzero([dtype.kind == "O" for dtype in frame.dtypes])
        columns = [column for place in places if holds_vectors(column := frame.iloc[:, place])]
        if not columns:
            return None
        table = pa.table({str(column.name): as_arrow_lists(column) for column in columns})
        others = list(frame.select_dtypes("number"))
    elif is_from_hugging_face(x):  # its other columns are the labels and the like, never features
        table = hugging_face_table(x)
    elif (table := _arrow_table(x)) is not None:
        kinds = zip(table.column_names, table.schema.types, strict=True)
        others = [name for name, kind in kinds if pa.types.is_integer(kind) or pa.types.is_floating(kind)]
    else:
        return None
    names = likely_embeddings(dict(zip(table.column_names, table.schema.types, strict=True)))
    if not names:
        return None
    if rivals := [*names[1:], *others]:
        raise ValueError(
            f"Column {names[0]!r} holds vectors, and {rivals[0]!r} holds numbers too. Pass the one that is "
            f"the data, as in x[{names[0]!r}]."
        )
    return stacked(table[names[0]].chunks, len(table), names[0])


def is_from_hugging_face(x: Any) -> bool:
    """A `Dataset` of that library, or one of its columns."""
    return hasattr(type(getattr(x, "source", x)), "flatten_indices") if _is_of(x, "datasets") else False


def hugging_face_table(x: Any) -> pa.Table:
    """With its rows as they are now, after any shuffle or filter."""
    dataset = getattr(x, "source", x)
    if dataset.format["type"] == "custom":
        raise ValueError("This Dataset has a transform. Apply it with map, and pass the result.")
    columns = dataset.format["columns"] if dataset is x else [x.column_name]
    return dataset.with_format("arrow", columns=columns)[:]


def _arrow_table(x: Any) -> pa.Table | None:
    x = x.to_arrow() if _is_of(x, "polars") and hasattr(x, "to_arrow") else x
    if isinstance(x, pa.Array | pa.ChunkedArray):
        return pa.table({"vectors": x})
    if not isinstance(x, pa.Table | pa.RecordBatch):
        return None
    index = (x.schema.pandas_metadata or {}).get("index_columns", ())
    return pa.table(x).drop_columns([name for name in index if name in x.column_names])


def _is_of(x: Any, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(x).__mro__)
