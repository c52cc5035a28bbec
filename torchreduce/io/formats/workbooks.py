"""Excel's workbooks, through calamine."""

from typing import Any

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from torchreduce.inputs.ids import as_text
from torchreduce.io.limits import require_room_for_workbook
from torchreduce.io.options import Reading
from torchreduce.io.parts import choose_part
from torchreduce.io.sheets.delimited import SAMPLE_LINES
from torchreduce.io.sheets.layout import find_layout, tidied
from torchreduce.io.sheets.sheet import Sheet


def read_workbook(reading: Reading) -> Sheet:
    """The named sheet, or the only one that holds a table."""
    path, options, notes = reading.path, reading.options, reading.notes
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
    key = options.key
    if key is None and len(tables) == 1 < len(filled):  # the others are notes
        notes.append(f"Read the sheet {(key := tables[0])!r}, the only one that holds a table.")
    cells = choose_part(filled, key, (), path).to_numpy()
    sample = [(line, list(map(as_text, row))) for line, row in enumerate(cells[:SAMPLE_LINES], 1)]
    layout = find_layout(sample, options.header, options.transpose, notes)
    if layout.skipped_lines == len(cells):
        raise ValueError("The file has a header but no data.")
    columns = [_as_column(column) for column in cells[layout.skipped_lines :].T]
    return tidied(Sheet.of(columns, layout.names, has_header=layout.has_header), notes)


def _as_column(cells: Any) -> pa.ChunkedArray:
    """As text, True is not 1 and a date is as a CSV file would have it."""
    if all(type(cell) in (int, float) or cell == "" for cell in cells):
        return pa.chunked_array([[None if cell == "" else float(cell) for cell in cells]], pa.float64())
    return pa.chunked_array([list(map(as_text, cells))], pa.string())
