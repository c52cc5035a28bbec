"""Workbooks and Parquet files to a `Sheet`. Their cells come with types."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError

from torchreduce.io.delimited import SAMPLE_LINES
from torchreduce.io.layout import find_layout, tidied
from torchreduce.io.limits import require_room, require_room_for_workbook
from torchreduce.io.parts import choose_part
from torchreduce.io.sheet import Sheet
from torchreduce.io.table import as_text

WORKBOOKS = (".xlsx", ".xlsm", ".xls")


def read_workbook(path: Path, key: Any, header: Any, transposed: bool, notes: list[str]) -> Sheet:
    """The named sheet, or the only one that holds a table."""
    require_room_for_workbook(path)
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(f"{path} is damaged, has a password, or is not a workbook: {error}.") from error
    if not (filled := {name: cells for name, cells in sheets.items() if cells.size}):
        raise ValueError(f"The workbook {path} is empty.")
    tables = [name for name, cells in filled.items() if min(cells.shape) > 1]
    if key is None and len(tables) == 1 < len(filled):  # the others are notes
        notes.append(f"Read the sheet {(key := tables[0])!r}, the only one that holds a table.")
    cells = choose_part(filled, key, (), path).to_numpy()
    sample = [(line, list(map(as_text, row))) for line, row in enumerate(cells[:SAMPLE_LINES], 1)]
    layout = find_layout(sample, header, transposed, notes)
    if layout.skipped_lines == len(cells):
        raise ValueError("The file has a header but no data.")
    columns = [_as_column(column) for column in cells[layout.skipped_lines :].T]
    return tidied(Sheet.of(columns, layout.names, has_header=layout.has_header), notes)


def _as_column(cells: Any) -> pa.ChunkedArray:
    """As text, True is not 1 and a date is as a CSV file would have it."""
    if all(type(cell) in (int, float) or cell == "" for cell in cells):
        return pa.chunked_array([[None if cell == "" else float(cell) for cell in cells]], pa.float64())
    return pa.chunked_array([list(map(as_text, cells))], pa.string())


def read_parquet(path: Path) -> Sheet:
    """A DataFrame's index comes first, as in a CSV file."""
    file = pyarrow.parquet.ParquetFile(path)
    require_room(path, 8 * file.metadata.num_rows * file.metadata.num_columns)
    table = file.read()
    saved = table.schema.pandas_metadata or {}
    index = [name for name in saved.get("index_columns", ()) if isinstance(name, str)]
    if table.num_rows == 0 or table.num_columns == len(index):
        raise ValueError("The file holds no data.")
    fields, columns = table.column_names, table.columns
    order = [*map(fields.index, index), *(place for place, name in enumerate(fields) if name not in index)]
    shown = {
        c["field_name"]: str(c["name"] or "") for c in saved.get("columns", ()) if c["field_name"] in index
    }
    texts = (pa.string(), pa.large_string(), pa.string_view())
    return Sheet.of(
        [c.cast(pa.string()).fill_null("") if (c := columns[place]).type in texts else c for place in order],
        [shown.get(fields[place], fields[place]) for place in order],
    )
