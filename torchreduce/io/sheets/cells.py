"""What the text of a cell means: a number in either convention, a missing value, or a word."""

import enum
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "NA", "N/A", "#N/A", "NaN", "nan", "<NA>", "NULL")
# These mean a missing value in a column of numbers, but not in a column of words.
ABSENT = (
    "na",
    "n/a",
    "NAN",
    "null",
    "None",
    "-",
    "–",
    "—",
    "?",
    ".",
)


class Kind(enum.IntEnum):
    MISSING = 0
    ABSENT = 1
    WORD = 2
    NUMBER = 3  # with no mark in it. All that follow are numbers too
    POINT = 4  # it is one only if the decimal mark is a point
    COMMA = 5
    POINT_OR_THOUSANDS = 6  # as 1.250
    COMMA_OR_THOUSANDS = 7


def _grouped(marks: str, decimal: str) -> str:
    groups = "|".join(rf"(?:[{mark}]\d{{3}})+" for mark in marks)
    return rf"^[-+]?[1-9]\d{{0,2}}(?:{groups})(?:[{decimal}]\d*)?$"


_SIMPLE = r"^[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity|nan))$"
_SPACES = " '’\u00a0\u202f"
_GROUPED = {Kind.POINT: _grouped("," + _SPACES, "."), Kind.COMMA: _grouped("." + _SPACES, ",")}
_ANY_NUMBER = re.compile("|".join([_SIMPLE, *_GROUPED.values()]))
LIST_WRAPPING = r"(?:np\.\w+|array|tensor)\(|,\s*(?:dtype|device)=[^,)]*|\)"  # what Python prints around it
_LIST = re.compile(r"\s*(?:\[{1,2}|\{)\s*(?:[-+]?\.?\d[\d.eE+-]*[,\s]+){2}[-+]?\.?\d")


def is_number(cell: str) -> bool:
    return bool(_ANY_NUMBER.match(cell.replace("−", "-"))) and cell.lower() != "nan"


def is_word(cell: str) -> bool:
    return cell not in MISSING and cell not in ABSENT and not is_number(cell)


def is_list(cell: str) -> bool:
    """Whether it starts as a vector does. Two numbers are more often the ends of an interval."""
    return bool(_LIST.match(re.sub(LIST_WRAPPING, "", cell[:200])))


def read_numbers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's value, or NaN, and its `Kind`. A mark that could group thousands is taken as decimal."""
    try:  # nearly always, and ten times quicker than the patterns below
        cells[:8].cast(pa.float64())  # Arrow would write an error for every word before it gave up
        values = _array(cells.cast(pa.float64()))
        return values, _kinds(cells, values, ".")
    except pa.ArrowInvalid:
        text = pc.utf8_trim_whitespace(cells)
    is_simple = pc.match_substring_regex(text, _SIMPLE)
    simple = text.filter(is_simple)
    places = _array(is_simple)
    values, kinds = np.full(len(text), np.nan), np.empty(len(text), np.int8)
    values[places] = found = _array(pc.replace_substring(simple, ",", ".").cast(pa.float64()))
    kinds[places] = np.maximum(_kinds(simple, found, "."), _kinds(simple, found, ","))
    others = text.filter(pc.invert(is_simple)).dictionary_encode()
    found, found_kinds = _read_others(others.dictionary)
    values[~places], kinds[~places] = found[_array(others.indices)], found_kinds[_array(others.indices)]
    return values, kinds


def _kinds(numbers: pa.Array, values: np.ndarray, mark: str) -> np.ndarray:
    decimal = Kind.POINT if mark == "." else Kind.COMMA
    at = _array(pc.find_substring(numbers, mark))
    kinds = np.where(at < 0, np.int8(Kind.NUMBER), np.int8(decimal))
    doubtful = np.flatnonzero((at > 0) & (_array(pc.binary_length(numbers)) - at == 4))
    doubtful = doubtful[(np.abs(values[doubtful]) >= 1) & (np.abs(values[doubtful]) < 1000)]
    kinds[doubtful[_array(pc.ascii_is_decimal(pc.utf8_slice_codeunits(numbers.take(doubtful), -3)))]] += 2
    kinds[np.isnan(values)] = Kind.MISSING
    return kinds


def _read_others(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Words, missing values, and numbers with thousands marks or a typographic minus."""
    values = np.full(len(text), np.nan)
    kinds = np.full(len(text), Kind.WORD, np.int8)
    for kind, spellings in ((Kind.MISSING, MISSING), (Kind.ABSENT, ABSENT)):
        kinds[_array(pc.is_in(text, pa.array(spellings, text.type)))] = kind
    if (signed := pc.starts_with(text, "−")).true_count:
        plain = pc.replace_substring(text.filter(signed), "−", "-")
        values[_array(signed)], kinds[_array(signed)] = read_numbers(plain)
    for kind, (decimal, other) in ((Kind.POINT, ".,"), (Kind.COMMA, ",.")):
        matches = pc.match_substring_regex(text, _GROUPED[kind])
        numbers = text.filter(matches)
        places = _array(matches)
        digits = pc.replace_substring_regex(numbers, f"[{other}{_SPACES}]", "")
        values[places] = _array(pc.replace_substring(digits, decimal, ".").cast(pa.float64()))
        kinds[places] = np.where(_array(pc.match_substring_regex(numbers, "[.,]")), kind, Kind.NUMBER)
    return values, kinds


def _array(values: Any) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)
