"""Finding the table in a sample of a file's rows: past titles and empty rows, under its header if it has one.

Notes and errors give a line's number and never its cells, which may be in a column that is to be dropped.
"""

import collections
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchreduce.io.csv_output import unescaped
from torchreduce.io.sheets.axes import are_monotone, is_evenly_spaced, is_in_other_units, looks_like_axis
from torchreduce.io.sheets.cells import Kind, is_list, is_number, is_word, read_numbers
from torchreduce.io.sheets.row_names import is_called_id
from torchreduce.io.sheets.sheet import Sheet

SAMPLE_COLUMNS = 200
Row = tuple[int, list[str]]  # the number of the line that it ends on, and its trimmed cells
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)
_IMPORT_ID = re.compile(r"""\{["']?ImportId""")
_COMMENTED_CORNER = re.compile(r"# ?(clade_name|Gene Family|Pathway)\b.*")  # of MetaPhlAn and HUMAnN
_UNIT = re.compile(r"[(\[].*[)\]]|")


class Layout(NamedTuple):
    names: list[str]
    has_header: bool
    skipped_lines: int  # before the body
    fullest: int  # the most cells that a row fills


def find_layout(sample: list[Row], header: Any, transposed: bool, notes: list[str]) -> Layout:
    head = [(line, row) for line, row in sample if any(row)]
    if not head:
        raise ValueError("The file holds no data.")
    counts = collections.Counter(
        len(row) for _, row in head if not row[0].startswith("#") or row is head[-1][1]
    )
    width = max(counts, key=lambda length: (counts[length], length))
    fullest = max(len(row) - row.count("") for _, row in head if len(row) == width)
    skipped = 0
    while len(head) > 1 and is_remark(head[0][1], fullest):
        notes.append(f"Skipped line {(skipped := head.pop(0)[0])} as a title.")
    body = [row[:SAMPLE_COLUMNS] for _, row in head[1:] if len(row) == width]
    if header == "auto":
        header = len(head[0][1]) != width or _is_header(head[0][1][:SAMPLE_COLUMNS], body)
    if not header:
        return Layout([f"V{column + 1}" for column in range(width)], False, skipped, fullest)
    names = _names(head[0], width, [row for _, row in head[1:] if len(row) == width])
    header_rows = 1 + _further_header_rows(head, names, body, transposed, notes)
    return Layout(names, True, head[header_rows - 1][0], fullest)


def _further_header_rows(
    head: list[Row], names: list[str], body: list[list[str]], transposed: bool, notes: list[str]
) -> int:
    """How many rows under the names say more of the columns: questions, units or a second axis."""
    if count := _survey_header_rows([row for _, row in head[:3]]):
        notes.append("Skipped the rows under the header in which Qualtrics describes the questions.")
        return count
    if len(body) < 2 or (second := head[1][1])[:SAMPLE_COLUMNS] != body[0]:
        return 0
    line = head[1][0]
    if _is_words_over_numbers(body):
        above = [names[place] for place in _numeric_columns(body[1:])]
        is_unnamed = not second[0] and all(row[0] for row in body[1:])
        if (
            all(above)
            and len(set(above)) == len(above)
            and (is_unnamed or all(map(_UNIT.fullmatch, second[1:])))
        ):
            notes.append(f"Skipped line {line} as a row of units.")
            return 1
        # In a transposed table, that line may instead describe the samples, as their group does.
        is_header = not transposed or not second[0]
    else:
        values = _as_numbers(
            [names, *body], [place for place, cell in enumerate(body[0]) if place and is_number(cell)]
        )
        is_header = not transposed and _stands_apart(values[1:]) and looks_like_axis(values[1], values[2:])
        if _has_two_axes(values):
            notes.append(f"Skipped line {line}, which gives the header's numbers in other units.")
            return 1
    if is_header:
        raise ValueError(f"The header has two rows, on lines {head[0][0]} and {line}. Join them into one.")
    return 0


def _survey_header_rows(rows: list[list[str]]) -> int:
    """Qualtrics writes the questions under the names and then, except in a workbook, its own ids."""
    if len(rows) > 2 and any(map(_IMPORT_ID.match, rows[2])):
        return 2
    return int(len(rows) > 1 and ("ResponseId", "Response ID") in zip(*rows[:2], strict=False))


def _as_numbers(rows: list[list[str]], places: list[int]) -> np.ndarray:
    cells = pa.array([row[place] for row in rows for place in places], pa.string())
    return read_numbers(cells)[0].reshape(len(rows), -1)


def _stands_apart(values: np.ndarray) -> bool:
    """Whether, in every column, the first row is above all the others or below them all."""
    first, rest = values[0], values[1:]
    return bool((((first > rest) | np.isnan(rest)).all(0) | (first < rest).all(0)).all())


def _has_two_axes(values: np.ndarray) -> bool:
    """Whether the first two rows give one axis in two units."""
    if len(values) < 3 or not is_in_other_units(values[1], values[0]):
        return False
    return _stands_apart(values[1:]) and are_monotone(values[2:]).mean() < 0.5


def is_remark(row: list[str], fullest: int) -> bool:
    """A title, comment or footnote: words that fill far fewer cells than the table's rows do."""
    filled = [cell for cell in row if cell]
    if len(filled) > 1 and _COMMENTED_CORNER.fullmatch(filled[0]):
        return False
    if not is_word(filled[0]) or (len(filled) == fullest and not filled[0].startswith("# ")):
        return False
    if filled[0].startswith("#"):
        return len(filled) != fullest or not is_called_id(filled[0])
    is_name_of_second_column = fullest == 2 and not row[0]
    return (len(filled) == 1 and not is_name_of_second_column) or len(row) < fullest - 1


def tidied(sheet: Sheet, notes: list[str]) -> Sheet:
    """Without empty rows, repeats of the header, or empty columns that have no name."""
    idle = np.flatnonzero((sheet.kinds == Kind.MISSING).all(0)).tolist()
    idle = [row for row in idle if not any(sheet.row_text(row))]
    if sheet.has_header and sheet.names[-1] and any(map(is_word, sheet.names[1:])):
        alike = np.flatnonzero(
            pc.equal(sheet.columns[-1].cast(pa.string()), sheet.names[-1]).fill_null(False)
        )
        if repeats := [row for row in alike.tolist() if sheet.row_text(row) == sheet.names]:
            notes.append(f"Skipped {len(repeats)} row(s) that repeat the header.")
            idle += repeats
    sheet = sheet.take_rows(np.delete(np.arange(len(sheet)), idle)) if idle else sheet
    if len(sheet) == 0:
        raise ValueError("The file has a header but no data.")
    empty = np.flatnonzero((sheet.kinds == Kind.MISSING).all(1))
    if blank := [
        p for p in empty.tolist() if not (sheet.has_header and sheet.names[p]) and not any(sheet.text(p))
    ]:
        notes.append(f"Skipped {len(blank)} empty column(s) with no name.")
        names, sheet = sheet.names, sheet.take_columns(np.delete(np.arange(len(sheet.names)), blank))
        sheet.names = sheet.names if sheet.has_header else names[: len(sheet.names)]
    first = int((sheet.kinds[:, -1] != Kind.MISSING).argmax())
    if (
        _SUMMARY.fullmatch(word := sheet.row_text(len(sheet) - 1, [first])[0])
        and sheet.text(first).count(word) == 1
    ):
        raise ValueError(
            f"The last row, {word!r}, looks like a summary of the others. Delete it, or rename it."
        )
    return sheet


def _numeric_columns(body: list[list[str]]) -> list[int]:
    columns = enumerate(zip(*body[:20], strict=True))
    return [place for place, cells in columns if _is_mostly_numbers(cells)]


def _is_mostly_numbers(cells: tuple[str, ...]) -> bool:
    others = [cell for cell in cells if not is_number(cell)]
    return len(cells) - len(others) > sum(map(is_word, others))


def _is_words_over_numbers(body: list[list[str]]) -> bool:
    if any(map(is_number, body[0])):
        return False
    cells = [body[0][place] for place in _numeric_columns(body[1:])]
    return sum(map(is_word, cells)) > len(cells) / 2 if body[0][0] else any(cells)


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    if any(map(is_list, first)):
        return False
    if not body:
        return not any(map(is_number, first))
    columns = list(zip(*body, strict=True))
    numeric = _numeric_columns(body)
    if any(is_word(first[place]) for place in numeric):
        return True
    if not numeric:  # all text: a header's names do not come again in their own columns
        return not any(name and name in cells for name, cells in zip(first, columns, strict=True))
    names_rows = all(columns[0]) and len(set(columns[0])) == len(body)
    corner, rest = first[0], first[1:]
    if names_rows and (is_called_id(corner) or rest[: len(body)] == list(columns[0][: len(rest)])):
        return True
    # Numbers can be names too: pandas' 0, 1, 2, or years, or wavelengths.
    numeric = [place for place in numeric if place or corner]
    values = _as_numbers([first, *body], numeric)
    steps = np.diff(values, axis=1)
    counts_up = len(numeric) > 1 and values[0, 0] in (0, 1) and (steps[0] == 1).all()
    if not corner and names_rows and (counts_up or is_word(columns[0][0])):
        return True
    if _has_two_axes(values):
        return True
    if counts_up and values[0, 0] == 0 and (values[1:] % 1 > 0).any(0).all():
        return True
    in_order = len(numeric) > 2 and (steps[0] > 0).all() and (steps[1:] > 0).all(1).mean() < 0.5
    is_axis = in_order and (is_evenly_spaced(values[0]) or _stands_apart(values))
    if counts_up or is_axis or (not corner and names_rows):
        raise ValueError(
            "The first row could be data or the columns' names. Set data.header=true or data.header=false."
        )
    return False


def _names(header: Row, width: int, body: list[list[str]]) -> list[str]:
    line = header[0]
    names = list(map(unescaped, header[1]))
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1:
        ends_with_delimiter = not any(row[-1] for row in body)
        return [*names, ""] if ends_with_delimiter else ["", *names]  # R's write.table leaves out the corner
    if len(names) != width:
        raise ValueError(
            f"The header, on line {line}, has {len(names)} names, but the rows have {width} cells."
        )
    return names
