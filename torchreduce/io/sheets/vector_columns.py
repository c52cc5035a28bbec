"""Finding the column of a sheet that holds a whole vector in each cell."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchreduce.inputs.tables import listing
from torchreduce.inputs.vectors import likely_embeddings, stacked
from torchreduce.io.options import Reading, fits_any, names_at
from torchreduce.io.sheets.cells import LIST_WRAPPING, MISSING, Kind, is_list
from torchreduce.io.sheets.sheet import Sheet, Vectors
from torchreduce.io.sheets.variables import quoted

BATCH_ROWS = 2048


def split_vectors(sheet: Sheet, reading: Reading) -> tuple[Sheet, dict[str, np.ndarray]]:
    """The sheet without its columns of vectors, and those of them that are the data, if any are."""
    options = reading.options
    spared = {options.labels, *options.shown, *options.categorical, *(options.wanted_columns or ())}
    written = {
        place: _written_vectors(sheet, place)
        for place in np.flatnonzero(sheet.holds_lists()).tolist()
        if sheet.names[place] not in spared
    }
    offered = {name: vectors for name, vectors in sheet.vectors.items() if name not in options.drop}
    offered |= {sheet.names[place]: vectors for place, vectors in written.items()}
    if not offered:
        return sheet, {}
    sheet = sheet.take_columns([place for place in range(len(sheet.names)) if place not in written])
    chosen = {name: offered[name].read() for name in _choose(offered, sheet, reading)}
    reading.vector_columns = list(chosen)
    for name, matrix in chosen.items():
        reading.notes.append(f"Column {name!r} holds the data, as vectors of {matrix.shape[1]:,} numbers.")
    if others := [name for name in offered if name not in chosen]:
        reading.notes.append(f"Left out the vectors in {listing(others)}.")
    return sheet, chosen


def _choose(offered: dict[str, Vectors], sheet: Sheet, reading: Reading) -> list[str]:
    options = reading.options
    names = list(offered)
    if options.columns:
        return names_at(names, fits_any(names, options.columns))
    if options.wanted_columns and set(options.wanted_columns) <= set(sheet.names):
        return []
    if str(options.key) in names:
        return [str(options.key)]
    first, *others = likely_embeddings({name: vectors.kind for name, vectors in offered.items()})
    way = f"data.columns=[{quoted(first)}]"
    if others:
        raise ValueError(f"The columns {listing([first, *others])} hold vectors. Choose one, as in {way}.")
    is_numeric = (sheet.kinds >= Kind.NUMBER).any(1) & ~options.are_annotations(sheet.names)
    if is_numeric.sum() >= max(2, offered[first].width):
        raise ValueError(
            f"The data could be the vectors in column {first!r}, or the {is_numeric.sum()} columns of plain "
            f"numbers. Set {way} or data.drop=[{quoted(first)}]."
        )
    return [first]


def _written_vectors(sheet: Sheet, place: int) -> Vectors:
    """A column of text such as [0.1, 0.2, 0.3], as Python, NumPy, JSON or PostgreSQL writes it."""
    column, name = sheet.columns[place], sheet.names[place]
    first = next(cell for cell in column[:BATCH_ROWS].to_pylist() if is_list(cell))
    read = functools.partial(stacked, _parsed(column, name, is_wrapped="(" in first), len(sheet), name)
    kind = pa.float64() if "." in first else pa.int64()
    return Vectors(pa.list_(kind), len(first.replace(",", " ").split()), read)


def _parsed(column: pa.ChunkedArray, name: str, is_wrapped: bool) -> Iterator[pa.Array]:
    for start in range(0, len(column), BATCH_ROWS):
        text = column[start : start + BATCH_ROWS].combine_chunks()
        text = pc.replace_substring_regex(text, LIST_WRAPPING, "") if is_wrapped else text
        text = pc.ascii_trim(pc.replace_substring(text, ",", " "), "[]{} \t\r\n")
        text = pc.if_else(pc.is_in(text, pa.array(MISSING)), pa.scalar(None, pa.string()), text)
        words = pc.ascii_split_whitespace(text)
        try:
            yield words.cast(pa.list_(pa.float64()))
        except pa.ArrowInvalid as error:
            raise ValueError(_fault(words, name, start)) from error


def _fault(words: pa.Array, name: str, start: int) -> str:
    for row, vector in enumerate(words, start + 1):
        try:
            vector.cast(pa.list_(pa.float64()))
        except pa.ArrowInvalid:
            fault = "holds text that is not a number"
            if "..." in vector.as_py():
                fault = "was cut short with '...' when it was saved. Save the vectors as lists, or as Parquet"
            return f"The vector in column {name!r}, data row {row:,}, {fault}."
    raise AssertionError("the cast of the whole batch failed")
