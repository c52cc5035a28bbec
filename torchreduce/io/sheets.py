"""Finding the table among rows of cells: past titles and empty rows, under its header if it has one.

Notes and errors give a line's number and never its cells, which may be in a column that is to be dropped.
"""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.io.cells import is_number, is_word, number
from torchreduce.io.table import as_text

SAMPLE_ROWS = 100
CHUNK_CELLS = 2**21
Row = tuple[int, list[Any]]  # its line number, and its cells

ID_NAME = re.compile(
    r"(.*[ _.-])?(id|index)|(sample|subject|row|cell|obs)[ _.]?(id|no|names?)?|name|no\.?|#", re.IGNORECASE
)
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")


def find_table(cells: Iterable[list[Any]], header: Any, notes: list[str]) -> tuple[pd.DataFrame, bool]:
    """The body as raw cells under its column names, and whether it had a header. "" is an empty name."""
    rows = ((line, row) for line, row in enumerate(cells, 1) if any(map(_is_filled, row)))
    head = list(itertools.islice(rows, SAMPLE_ROWS))
    if not head:
        raise ValueError("The file holds no data.")
    counts = collections.Counter(len(row) for _, row in head)
    width = max(counts, key=lambda length: (counts[length], length))
    fullest = max(sum(map(_is_filled, row)) for _, row in head)
    while len(head) > 1 and _is_remark(head[0][1], fullest):
        notes.append(f"Skipped line {head.pop(0)[0]} as a title.")
    first, sample = head[0][1], [row for _, row in head[1:] if len(row) == width]
    if header == "auto":
        header = len(first) != width or _is_header(first, sample)
    names = [f"V{column + 1}" for column in range(width)]
    if header:
        names = _names(head.pop(0), width, sample)
        if head and _is_units(head[0][1], sample[1:]):
            notes.append(f"Skipped line {head.pop(0)[0]} as a row of units.")
    body = _body(
        _regular(itertools.chain(head, rows), width, fullest, names if header else None, notes), width
    )
    if len(body) == 0:
        raise ValueError("The file has a header but no data.")
    body.columns = names
    blank = [
        place
        for place, name in enumerate(names)
        if not (header and name) and not any(map(_is_filled, body.iloc[:, place]))
    ]
    if blank:
        notes.append(f"Skipped {len(blank)} empty column(s) with no name.")
        body = body.iloc[:, np.delete(np.arange(width), blank)]
        body.columns = body.columns if header else names[: body.shape[1]]
    _refuse_summary_row(body)
    return body, header


def _is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else not pd.isna(cell)


def _is_remark(row: list[Any], fullest: int) -> bool:
    """A title, comment or footnote: words that fill far fewer cells than the table's rows do."""
    filled = [cell for cell in row if _is_filled(cell)]
    if not is_word(filled[0]) or len(filled) == fullest:
        return False
    is_name_of_second_column = fullest == 2 and not _is_filled(row[0])
    return (
        filled[0].startswith("#")
        or (len(filled) == 1 and not is_name_of_second_column)
        or (len(row) < fullest - 1)
    )


def _is_header(first: list[Any], body: list[list[Any]]) -> bool:
    if not body:
        return not any(map(is_number, first))
    columns = list(zip(*body, strict=True))
    numeric = [
        place
        for place, cells in enumerate(columns)
        if sum(map(is_number, cells[:20])) > sum(map(is_word, cells[:20]))
    ]
    if any(is_word(first[place]) for place in numeric):
        return True
    if not numeric:  # all text: a header's names do not come again in their own columns
        return not any(_is_filled(name) and name in cells for name, cells in zip(first, columns, strict=True))
    names_rows = all(map(_is_filled, columns[0])) and len(set(columns[0])) == len(body)
    corner, rest = as_text(first[0]), [as_text(cell) for cell in first[1:]]
    if names_rows and (
        ID_NAME.fullmatch(corner) or rest[: len(body)] == [as_text(cell) for cell in columns[0]]
    ):
        return True
    # Numbers can be names too: pandas' 0, 1, 2, or years, or wavelengths.
    numeric = [place for place in numeric if place or corner]
    values = np.array([[number(row[place], ".") for place in numeric] for row in (first, *body)])
    steps = np.diff(values, axis=1)
    counts_up = len(numeric) > 1 and values[0, 0] in (0, 1) and (steps[0] == 1).all()
    if not corner and names_rows and (counts_up or is_word(columns[0][0])):
        return True
    if counts_up and values[0, 0] == 0 and (values[1:] % 1 > 0).any(0).all():
        return True
    in_order = len(numeric) > 2 and (steps[0] > 0).all() and (steps[1:] > 0).all(1).mean() < 0.5
    apart = ((values[0] > values[1:]) | np.isnan(values[1:])).all(0) | (values[0] < values[1:]).all(0)
    if (
        counts_up
        or (in_order and (np.allclose(steps[0], steps[0, 0]) or apart.all()))
        or (not corner and names_rows)
    ):
        raise ValueError(
            "The first row could be data or the columns' names. Set data.header=true or data.header=false."
        )
    return False


def _is_units(row: list[Any], body: list[list[Any]]) -> bool:
    """Under the header: no number, and no name in a table whose other rows have both."""
    unnamed = not _is_filled(row[0]) and all(_is_filled(other[0]) for other in body)
    return unnamed and not any(map(is_number, row)) and bool(body) and any(map(is_number, body[0]))


def _names(header: Row, width: int, body: list[list[Any]]) -> list[str]:
    line, cells = header
    names = [as_text(cell) if _is_filled(cell) else "" for cell in cells]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1:
        ends_with_delimiter = not any(_is_filled(row[-1]) for row in body)
        return [*names, ""] if ends_with_delimiter else ["", *names]  # R's write.table leaves out the corner
    if len(names) != width:
        raise ValueError(
            f"The header, on line {line}, has {len(names)} names, but the rows have {width} cells."
        )
    return names


def _regular(
    rows: Iterator[Row], width: int, fullest: int, names: list[str] | None, notes: list[str]
) -> Iterator[list[Any]]:
    for line, row in rows:
        if len(row) != width and _is_remark(row, fullest) and (len(row) == 1 or row[0].startswith("#")):
            notes.append(f"Skipped line {line} as a remark.")
        elif len(row) < width or any(map(_is_filled, row[width:])):
            raise ValueError(f"Line {line} has {len(row)} cells, but the other rows have {width}.")
        elif names and row[-1] == names[-1] and row == names and any(map(is_word, row[1:])):
            notes.append(f"Skipped line {line}, which repeats the header.")
        else:
            yield row[:width]


def _body(rows: Iterator[list[Any]], width: int) -> pd.DataFrame:
    """In a large file, plain numbers are converted as they come, so that it is never all held as text."""
    height, plain = max(SAMPLE_ROWS, CHUNK_CELLS // width), np.zeros(width, bool)
    chunks: list[pd.DataFrame] = []
    while chunk := list(itertools.islice(rows, height)):
        cells = np.array(chunk, dtype=object)
        if not chunks and len(chunk) == height:
            plain[1:] = [
                all(_PLAIN_NUMBER.fullmatch(str(cell)) for cell in column) for column in cells[:20, 1:].T
            ]
        try:
            numbers = pd.DataFrame(cells[:, plain].astype(float), columns=np.flatnonzero(plain))
            text = pd.DataFrame(cells[:, ~plain], columns=np.flatnonzero(~plain), dtype=object)
            chunks.append(pd.concat([text, numbers], axis=1).sort_index(axis=1))
        except (ValueError, TypeError):
            chunks.append(pd.DataFrame(cells, dtype=object))
    return pd.concat(chunks, ignore_index=True) if chunks else pd.DataFrame()


def _refuse_summary_row(body: pd.DataFrame) -> None:
    last = body.iloc[-1].tolist()
    word = next((cell for cell in last if _is_filled(cell)), "")
    if (
        isinstance(word, str)
        and _SUMMARY.fullmatch(word.strip())
        and (body.iloc[:-1, last.index(word)] != word).all()
    ):
        raise ValueError(
            f"The last row, {word.strip()!r}, looks like a summary of the others. Delete it, or rename it."
        )
