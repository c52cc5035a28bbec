"""Delimited text to a `Sheet`. The layout comes from a sample of the lines, and Arrow parses the rest."""

import collections
import csv
import io
import re
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchreduce.io.files import arrow_copy
from torchreduce.io.limits import block_for
from torchreduce.io.sheets.cells import is_number
from torchreduce.io.sheets.layout import Layout, Row, find_layout, is_remark, tidied
from torchreduce.io.sheets.sheet import Sheet

SAMPLE_LINES = 100
FEWEST_SAMPLE_LINES = 6
SAMPLE_BYTES = 2**17
MOST_SAMPLE_BYTES = 2**22
# Arrow would build a matcher of these spellings for every column.
_AS_IT_STANDS = {"check_utf8": False, "null_values": [], "true_values": [], "false_values": []}
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_WHOLE_CELL = re.compile(
    r"""(?<![^\t;|, \r\n])"(?=(?:[^"\r\n]|"")*+[\r\n])(?:[^"]|"")*+"(?![^\t;|, \r\n])|\[[-+.,\w\s()]*\]"""
)


def first_lines(data: bytes) -> list[str]:
    """Enough of the lines to show the layout, beside any comments. Each keeps its ending."""
    lines = []
    count = 0
    is_in_quotes = False
    for line in _LINE.finditer(data):
        lines.append(line[0].decode())
        # A quoted cell may hold line breaks. A stray mark must not make the whole file the sample.
        is_in_quotes ^= line[0].count(b'"') % 2 == 1
        if is_in_quotes and line.end() < MOST_SAMPLE_BYTES:
            continue
        count += bool(line[0].strip()) and not line[0].startswith(b"#")
        if count >= SAMPLE_LINES or (count >= FEWEST_SAMPLE_LINES and line.end() > SAMPLE_BYTES):
            break
    return lines


def read_tabbed(data: bytes, notes: list[str], delimiter: str = "\t") -> Sheet:
    """For a format that is known to have a header."""
    return read_delimited(data, delimiter, True, True, notes)


def read_delimited(
    data: bytes, delimiter: str | None, header: Any, transposed: bool, notes: list[str]
) -> Sheet:
    lines = first_lines(data)
    if hint := re.match(rb"(?i)sep=(.)(?=[\r\n])", data):  # Excel's
        return read_delimited(data[hint.end() :], delimiter or hint[1].decode(), header, transposed, notes)
    delimiter = delimiter or _find_delimiter(lines)
    layout = find_layout(split_lines(lines, delimiter), header, transposed, notes)
    start = sum(len(line.encode()) for line in lines[: layout.skipped_lines])
    columns = parse_body(data, start, delimiter, layout, notes)
    sheet = Sheet.of(
        columns, layout.names, has_header=layout.has_header, comma_likely=delimiter == ";", is_text_file=True
    )
    return tidied(sheet, notes)


def split_lines(lines: Iterable[str], delimiter: str, strict: bool = False) -> list[Row]:
    lines = (line.strip() + "\n" for line in lines) if delimiter == " " else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows = []
    limit = csv.field_size_limit(2**31 - 1)
    try:
        for row in reader:
            rows.append((reader.line_num, list(map(str.strip, row))))
    except csv.Error as error:
        raise ValueError(f"Line {rows[-1][0] + 1 if rows else 1} has an unmatched quotation mark.") from error
    finally:
        csv.field_size_limit(limit)
    return rows


def parse_body(
    data: bytes, start: int, delimiter: str, layout: Layout, notes: list[str]
) -> list[pa.ChunkedArray]:
    """The columns of text, from the byte `start` on."""
    width = len(layout.names)
    mark = delimiter.encode()
    is_quoted = b'"' in data
    if is_quoted or delimiter == " ":
        data = data[:start] + _without_padding(data[start:], mark)
    least = block_for(data)
    table, irregular = _parse(arrow_copy(data)[start:], delimiter, width, is_quoted, least)
    has_line_breaks = is_quoted and any(
        pc.any(pc.match_substring(cells, "\n")).as_py() for cells in table.columns
    )
    if has_line_breaks or any('"' in text for text in irregular):  # Arrow lets an open quotation run on
        split_lines(io.StringIO(data.decode(), newline=""), delimiter, strict=True)
    overlong = {}
    for text in irregular:
        row = split_lines([text], delimiter)[0][1]
        if len(row) > width and not any(row[width:]):
            overlong[text.encode()] = mark.join(text.encode().split(mark)[: width - len(row)])
        elif any(row):
            at = re.search(rb"(?<![^\r\n])%b(?![^\r\n])" % re.escape(text.encode()), data)
            line = len(_LINE.findall(data, 0, at.start() if at else 0)) + 1
            if not (is_remark(row, layout.fullest) and (len(row) == 1 or row[0].startswith("#"))):
                raise ValueError(f"Line {line} has {len(row)} cells, but the other rows have {width}.")
            notes.append(f"Skipped line {line} as a remark.")
    if overlong:
        trimmed = b"\n".join(overlong.get(line, line) for line in data[start:].splitlines())
        table = _parse(arrow_copy(trimmed), delimiter, width, is_quoted, least)[0]
    if table.num_rows == 0:
        raise ValueError("The file has a header but no data.")
    return table.columns


def _parse(
    body: pa.Buffer, delimiter: str, width: int, is_quoted: bool, least_block: int
) -> tuple[pa.Table, list[str]]:
    """All as text; and the lines of another length."""
    names = list(map(str, range(width)))
    irregular = list[str]()
    if body.size == 0:
        return pa.table({}), irregular

    def set_aside(row: Any) -> str:
        irregular.append(row.text)
        return "skip"

    block = min(max(least_block, body.size // pa.cpu_count() + 1), 2**28)  # each costs time for every column

    def parse(handler: Callable[[Any], str] | None) -> pa.Table:
        return pyarrow.csv.read_csv(
            body,
            # Arrow's threads must not hold the handler, for the reason that `arrow_copy` gives.
            pyarrow.csv.ReadOptions(column_names=names, block_size=block, use_threads=handler is None),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=is_quoted, invalid_row_handler=handler
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), **_AS_IT_STANDS),
        )

    try:
        return parse(None), []
    except pa.ArrowInvalid:
        return parse(set_aside), irregular


def _without_padding(body: bytes, mark: bytes) -> bytes:
    """Arrow takes every space for a part of a cell, or for a delimiter of its own."""
    if mark != b" ":
        return re.sub(rb'%b +"' % re.escape(mark), mark + b'"', body) if b' "' in body else body
    if not any(run in body for run in (b"  ", b"\n ", b" \n", b" \r")) and body == body.strip(b" "):
        return body
    return re.sub(rb'("[^"]*")|(?<![^\r\n]) +| +(?![^\r\n])|( ) +', rb"\1\2", body)


def _find_delimiter(lines: list[str]) -> str:
    """The mark that cuts most lines into equally many cells."""
    # Lists, and cells of several lines, hold marks of their own.
    lines = _WHOLE_CELL.sub("[]", "".join(lines)).splitlines(keepends=True)
    scores = {}
    lines = [line for line in lines if not line.startswith("# ")] or lines
    for delimiter in (mark for mark in "\t;|, " if any(mark in line for line in lines)):
        rows = [row for _, row in split_lines(lines, delimiter) if any(row)]
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        if sum(widths.values()) >= len(rows) / 2 > 0:
            width, count = widths.most_common(1)[0]
            regular = count + widths[width - 1] > len(rows) / 2
            if regular and delimiter in "\t;":  # commas and spaces may then be parts of numbers
                return delimiter
            scores[delimiter] = regular, sum(is_number(cell) for row in rows[-10:] for cell in row[:200])
    return max(scores, key=scores.__getitem__, default=",")
