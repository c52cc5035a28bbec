"""A word and its vector on each line, as word2vec, fastText and GloVe write them. Nothing is quoted."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchreduce.io.options import Reading
from torchreduce.io.sheets.axes import are_monotone
from torchreduce.io.sheets.cells import Kind, is_number, is_word
from torchreduce.io.sheets.sheet import Sheet
from torchreduce.runtime.threads import in_parallel

_NUMBER = rb" -?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
GLOVE = rb"\s*[^ \t\r\n]+(?:%b){3}" % _NUMBER
WORD2VEC = rb"\s*\d+ \d+ *[\r\n]" + GLOVE
SAMPLE_LINES = 100
BATCH_LINES = 1024


def read_word2vec(reading: Reading) -> Sheet:
    """The first line gives the number of words and the length of their vectors."""
    sizes, *lines = _lines(reading.text)
    count, width = map(int, sizes.split())
    if count != len(lines):
        raise ValueError(f"The first line says that the file has {count:,} words, but it has {len(lines):,}.")
    if width >= len(lines[0]):
        raise ValueError(f"The first line says that a vector has {width:,} numbers, but the first has fewer.")
    return _sheet(lines, width)


def read_glove(reading: Reading) -> Sheet | None:
    """None for what may be any other table with spaces between its cells."""
    if reading.options.header is True or reading.options.delimiter not in ("auto", "space"):
        return None
    lines = _lines(reading.text)
    width = lines[0].count(b" ")
    try:
        sample = _sheet(lines[:SAMPLE_LINES], width)
        return _sheet(lines, width) if _is_of_words(sample) else None
    except ValueError:
        return None


def _is_of_words(sample: Sheet) -> bool:
    words, numbers = sample.text(0), sample.values[1:]
    is_quoted = sum(len(word) > 1 and word[0] == word[-1] == '"' for word in words) > len(words) / 2
    is_vocabulary = len(set(words)) == len(words) and any(map(is_word, words)) and not is_quoted
    may_have_header = are_monotone(numbers[:, 0]) or (numbers[:, 0] % 1 == 0).all()
    return is_vocabulary and bool((numbers < 0).any()) and not may_have_header


def _lines(data: bytes) -> list[bytes]:
    return [trimmed for line in data.splitlines() if (trimmed := line.rstrip(b" \t"))]


def _sheet(lines: list[bytes], width: int) -> Sheet:
    values = np.full((1 + width, len(lines)), np.nan)
    starts = range(0, len(lines), BATCH_LINES)
    words: list[pa.Array] = [None] * len(starts)

    def parse(first: int, last: int) -> None:
        for batch, start in enumerate(starts[first:last], first):
            rows = slice(start, start + BATCH_LINES)
            words[batch], values[1:, rows] = _parse(lines[rows], width, start)

    in_parallel(parse, len(starts), 50 * values.size)
    kinds = np.full(values.shape, Kind.NUMBER, np.int8)
    kinds[0] = Kind.WORD
    columns = [pa.chunked_array(words), *(pa.chunked_array([column]) for column in values[1:])]
    names = [f"V{place + 1}" for place in range(1 + width)]
    sheet = Sheet(columns, names, values, kinds, has_header=False)
    return sheet.with_roles(ids=names[:1], samples_in_columns=False)


def _parse(lines: list[bytes], width: int, start: int) -> tuple[pa.Array, np.ndarray]:
    """Split from the right, since a few words hold spaces."""
    cells = pc.split_pattern(pa.array(lines, pa.string()), " ", max_splits=width, reverse=True)
    words = pc.list_element(cells, 0)
    is_short = pc.not_equal(pc.list_value_length(cells), 1 + width)
    is_long = pc.match_substring_regex(words, r" -?\d+\.\d+([eE][-+]?\d+)?$")
    if (row := pc.index(pc.or_(is_short, is_long), True).as_py()) < 0:
        try:
            numbers = pc.list_slice(cells, 1).flatten().cast(pa.float64())
            return words, numbers.to_numpy().reshape(-1, width).T
        except pa.ArrowInvalid:
            row = next((row for row, line in enumerate(cells.to_pylist()) if not _are_numbers(line[1:])), 0)
    raise ValueError(f"Word {start + row + 1:,} of the file is not followed by {width:,} numbers.")


def _are_numbers(cells: list[str]) -> bool:
    return all(is_number(cell) and "," not in cell for cell in cells)
