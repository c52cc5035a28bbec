"""Delimited text to rows of cells."""

import collections
import csv
import gzip
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from torchreduce.io.cells import is_number

SAMPLE_LINES = 100


def read_rows(path: Path, delimiter: str | None, encoding: str) -> tuple[Iterator[list[str]], str]:
    """The file's rows, read as they are asked for, and its delimiter."""
    lines = _lines(path, encoding)
    head = list(itertools.islice(lines, SAMPLE_LINES))
    if head and head[0].lower().startswith("sep=") and len(head[0].rstrip("\r\n")) == 5:  # Excel's hint
        delimiter, head[0] = delimiter or head[0][4], ""
    delimiter = delimiter or _find_delimiter(head)
    return _checked(_split(itertools.chain(head, lines), delimiter, strict=True), path), delimiter


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "rt", encoding=encoding, newline=""
        ) as file:
            yield from file
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or name its encoding, "
            "as in data.encoding=cp1252 or data.encoding=utf-16."
        ) from error


def _split(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _checked(rows: Iterator[list[str]], path: Path) -> Iterator[list[str]]:
    count = 0
    try:
        for count, row in enumerate(rows, 1):  # noqa: B007
            yield row
    except csv.Error as error:
        raise ValueError(f"Line {count + 1} of {path} has an unmatched quotation mark ({error}).") from error


def _find_delimiter(lines: list[str]) -> str:
    """The mark that cuts most lines into equally many cells."""
    scores = {}
    for delimiter in "\t;|, ":
        try:
            rows = [row for row in _split(lines, delimiter) if row]
        except csv.Error:  # a wide line that this mark does not cut is one oversized cell
            continue
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        if sum(widths.values()) >= len(rows) / 2 > 0:
            width, count = widths.most_common(1)[0]
            regular = count + widths[width - 1] > len(rows) / 2
            if regular and delimiter in "\t;":  # commas and spaces may then be parts of numbers
                return delimiter
            scores[delimiter] = regular, sum(is_number(cell) for row in rows[-10:] for cell in row[:200])
    return max(scores, key=scores.__getitem__, default=",")
